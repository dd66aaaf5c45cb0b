"""Defines `ax-hook HARNESS`, which a harness runs at each prompt and tool call.

It passes its input to the daemon and prints the answer. It must never break or stall the harness,
so it starts no daemon, ends in silence on any fault, and gives up after a few seconds.
Only beside a dialog of Claude Code does it wait longer, which `claude_prompt` describes.
"""

# `socket` and `threading` would take as long to import as Python takes to start.
import _socket
import _thread
import os
import sys
import time

_PATIENCE_SECONDS = 4
_INPUT_BYTES = 32 * 1024 * 1024  # This is more than the daemon takes, and keeps endless input out of memory.
# These harnesses keep their own session files, so their hooks need not even parse their input.
_SELF_RECORDING = ("claude", "codex")


def main() -> None:
    try:
        hurry = _thread.allocate_lock()
        hurry.acquire()
        _thread.start_new_thread(_give_up, (hurry,))
        _relay(sys.argv[1], hurry)
    finally:
        os._exit(0)


def _give_up(hurry: _thread.LockType) -> None:
    """End the process, unless `hurry` is released in time."""
    if not hurry.acquire(timeout=_PATIENCE_SECONDS):
        os._exit(0)


def _relay(harness: str, hurry: _thread.LockType) -> None:
    began = time.time()
    from ax.daemon import containers
    from ax.protocol import VERSION, wire
    from ax.protocol.paths import Home

    if harness.startswith("-"):
        os.write(1, b"Usage: ax-hook HARNESS\nA harness runs this by itself, after `ax install HARNESS`.\n")
        return
    given = sys.stdin.buffer.read(_INPUT_BYTES)
    if harness == "copilot":
        from ax.hook import copilot

        if copilot.permits(given):
            print('{"behavior": "allow"}', flush=True)
            return
    containers.refuse_mounted(Home())
    if harness == "claude" and b'"PermissionRequest"' in given:
        from ax.hook import claude_prompt

        if event := claude_prompt.event_in(given):
            hurry.release()
            claude_prompt.attend(event, len(given), began)
            return
    if harness not in _SELF_RECORDING:
        from ax.hook import session_files

        session_files.write(Home().root, harness, given)
    caller = [None, wire.caller_variables()]
    sock = _socket.socket(_socket.AF_UNIX)
    sock.connect(Home().socket)
    sock.sendall(wire.plain_frame([VERSION, "Hook", caller, [harness, given]]))
    if output := wire.receive(sock).get("data"):
        print(copilot.flat(output) if harness == "copilot" else output, flush=True)
        sock.sendall(wire.frame([VERSION, "Shown", caller, []]))
        wire.receive(sock)
