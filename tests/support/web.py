"""A real `ax web` for one machine, and a small HTTP client for it.

with Web(machine) as web:
    web.request("GET", "/api/v1/inbox", token=web.token("ci")).data
"""

import http.client
import json as json_module
from typing import NamedTuple
from urllib.parse import urlsplit

from ax.calls.connection import Connection
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, access


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def data(self):
        """The `data` of an answer that must be a success."""
        assert self.status < 300, self.body
        return json_module.loads(self.body)["data"]

    @property
    def error(self):
        assert self.status >= 400, self.body
        return json_module.loads(self.body)["error"]


class Web:
    """It listens on a free port of loopback, unless the flags name one."""

    def __init__(self, machine, *flags, tls=None):
        """`tls` is the context with which `request` connects to a server that has a certificate."""
        self.machine = machine
        self._flags = flags if "--listen" in flags else ("--listen", "127.0.0.1:0", *flags)
        self._tls = tls
        self.log = machine.cwd / f"web-{len(machine.started)}.log"

    def __enter__(self):
        self.machine.ensure_running()
        with self.log.open("wb") as log:
            self.process = self.machine.start("web", *self._flags, "--format", "json", stderr=log)
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        served = json_module.loads(line)["data"]
        self.url, self.login_url = served["url"], served["login_url"]
        listen = self._flags[self._flags.index("--listen") + 1]
        self.address = urlsplit(self.url).netloc if listen.endswith(":0") else listen
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(60)
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def connect(self):
        if self._tls:
            return http.client.HTTPSConnection(self.address, timeout=120, context=self._tls)
        return http.client.HTTPConnection(self.address, timeout=120)

    def request(self, method, path, *, token=None, json=None, body=None, headers=None):
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        if json is not None:
            body, sent["Content-Type"] = json_module.dumps(json), "application/json"
        connection = self.connect()
        try:
            connection.request(method, path, body, sent | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def token(self, *arguments):
        """The secret of a new token, made with these arguments of `ax token create`."""
        return self.machine.ax("token", "create", *arguments)["token"]

    def sign_in(self, name="browser"):
        """A new device's `id`, `name` and `secret`, got from the daemon as a page gets them through here."""
        link = self.machine.call(access.MakeLink())["secret"]
        connection = Connection(Home(self.machine.home), Caller(None, {}, secret=link))
        try:
            return connection.call(access.SignIn(name))
        finally:
            connection.close()
