"""A program that was started from a release keeps working when an upgrade replaces the files under it."""

import pytest

from ax.protocol import VERSION
from tests.released.installations import COMMITS
from tests.released.programs import McpServer, Python

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("release", COMMITS)]


def test_an_old_daemon_client_and_mcp_server_carry_on_and_then_meet_the_new_daemon(
    install, machines, release
):
    installation = install(release)
    host = machines.new("host", fresh=True, bin=installation.bin)
    ann, bob = host.agent("ann"), host.agent("bob")
    program, server = Python(ann), McpServer(bob, host.bin / "ax", "mcp")
    program.execute("import ax; client = ax.Client()")

    def converse(text):
        asked = program.evaluate("client.send('bob', text, request=True)", text=text)["id"]
        assert server.call("fetch", ids=[asked])["items"][0]["body"] == text
        server.call("send", reply_to=asked, text=f"Re: {text}")
        assert program.evaluate("client.wait(30, reply_to=asked)", asked=asked)["body"] == f"Re: {text}"
        return asked

    converse("before")
    old_daemon = host.pid
    installation.upgrade()
    asked = converse("with the old daemon")
    assert host.pid == old_daemon

    # A new command replaces a daemon of an older version, and is served by one of its own version.
    assert ann.ax("messages", "status", asked)["state"] == "fetched"
    assert (host.pid == old_daemon) == (f"{release}.0" == VERSION)
    if host.pid == old_daemon:
        host.ax("daemon", "restart")
    assert host.pid not in (None, old_daemon)
    converse("with the new daemon")

    (ann.cwd / "notes.txt").write_text("content")
    sent = program.evaluate("client.send('bob', 'text', attach='notes.txt')")["id"]
    server.call("fetch", ids=[sent], save_to="saved")
    assert [path.read_text() for path in (bob.cwd / "saved").rglob("notes.txt")] == ["content"]


def test_an_old_client_starts_the_new_daemon_and_saves_a_file(install, machines, release):
    """The releases import `ax.launch` and `ax.saving` only when they need them, and so meet the new files."""
    installation = install(release)
    host = machines.new("host", bin=installation.bin)
    program = Python(host)
    program.execute("import ax; client = ax.Client()")
    installation.upgrade()
    assert host.pid is None
    assert program.evaluate("client.setup('ann')")["address"] == "host/ann"
    assert host.ax("daemon", "status")["version"] == VERSION

    (host.cwd / "notes.txt").write_text("content")
    program.execute("client.fetch(client.send('ann', 'text', attach='notes.txt')['id'], save_to='saved')")
    assert [path.read_text() for path in (host.cwd / "saved").rglob("notes.txt")] == ["content"]
