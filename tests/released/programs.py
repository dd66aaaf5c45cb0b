"""Programs that keep running while a test talks to them. Each ends when its machine is closed."""

import json
import subprocess

_EVALUATOR = """
import json, sys, traceback
names = {}
for line in sys.stdin:
    mode, code, given = json.loads(line)
    names.update(given)
    try:
        answer = {"result": eval(compile(code, "<test>", mode), names)}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), flush=True)
"""


class Program:
    """A process in a shell's folder that reads and writes lines of JSON."""

    def __init__(self, shell, *command):
        self._process = subprocess.Popen(
            command, env=shell.machine.env, cwd=shell.cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        shell.machine.started.append(self._process)
        self.pid = self._process.pid

    def write(self, value):
        self._process.stdin.write(json.dumps(value).encode() + b"\n")
        self._process.stdin.flush()

    def read(self):
        line = self._process.stdout.readline()
        assert line, f"{self._process.args[0]} ended with status {self._process.wait()}"
        return json.loads(line)

    def close(self):
        self._process.stdin.close()
        self._process.wait()


class Python(Program):
    """An interpreter of the machine's installation. Keyword arguments become its variables."""

    def __init__(self, shell):
        super().__init__(shell, shell.machine.bin / "python", "-I", "-c", _EVALUATOR)

    def execute(self, statements, **variables):
        self._ask("exec", statements, variables)

    def evaluate(self, expression, **variables):
        return self._ask("eval", expression, variables)

    def _ask(self, *request):
        self.write(request)
        answer = self.read()
        assert "error" not in answer, answer["error"]
        return answer["result"]


class McpServer(Program):
    def __init__(self, shell, *command):
        super().__init__(shell, *command)
        self._requests = 0
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.write({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def request(self, method, **params):
        self._requests += 1
        self.write({"jsonrpc": "2.0", "id": self._requests, "method": method, "params": params})
        return self.read()["result"]

    def call(self, tool, **arguments):
        """Return the `data` of a tool call that must succeed."""
        result = self.request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result["content"]
        return result["_meta"]["ax"]["data"]
