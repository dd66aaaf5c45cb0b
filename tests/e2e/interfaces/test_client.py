"""`ax.Client` against a real daemon."""

import subprocess
import sys

import pytest

import ax
from ax.client import _BATCH
from ax.protocol import limits
from tests.support.machines import eventually


def test_a_conversation_gives_what_the_commands_give(desk, me):
    desk.agent("helper")
    with ax.Client(workspace=me.cwd, home=desk.home) as mine, desk.client("helper") as theirs:
        sent = mine.send("helper", "question", subject="Parser")
        assert [one["id"] for one in theirs.inbox()["items"]] == [sent["id"]]
        assert theirs.fetch(sent["id"])["body"] == "question"
        assert theirs.inbox()["items"] == []
        theirs.reply(sent["id"], "answer")
        reply = mine.wait(timeout=30)
        assert (reply["body"], reply["subject"], reply["parent"]) == ("answer", "Re: Parser", sent["id"])
        assert mine.status(sent["id"]) == me.ax("messages", "status", sent["id"])


def test_a_failure_has_the_errors_fields_and_leaves_the_client_usable(desk, me):
    with desk.client(me.name) as client:
        with pytest.raises(ax.AxError) as refused:
            client.send("nobody", "hello")
        assert refused.value.as_dict() == me.fails("send", "nobody", "hello", "--agent", me.name)
        for code, attempt in [
            ("timeout", lambda: client.wait(timeout=0.01)),
            ("too_large", lambda: client.send(me.name, "x" * (limits.BODY_BYTES + 1))),
            ("too_large", lambda: client.send(me.name, "x" * (limits.REQUEST_BYTES + 1))),
            ("invalid_text", lambda: client.send(me.name, "\udce9")),
        ]:
            with pytest.raises(ax.AxError) as refused:
                attempt()
            assert refused.value.code == code
        assert client.send(me.name, "hello")["state"] == "delivered"


def test_a_programs_equal_sends_are_not_taken_for_duplicates(desk, me):
    with desk.client(me.name) as client:
        assert client.send(me.name, "tick")["id"] != client.send(me.name, "tick")["id"]


def test_send_many_keeps_order_across_batches(desk, me):
    count = _BATCH + 10
    with desk.client(me.name) as client:
        sent = client.send_many((me.name, str(n)) for n in range(count))
        assert [one["id"] for one in client.inbox(limit=count + 1)["items"]] == [one["id"] for one in sent]
        assert client.fetch(sent[-1]["id"])["body"] == str(count - 1)


def test_a_batch_has_ids_that_lie_together_and_are_told_apart_by_a_short_prefix(desk, me):
    with desk.client(me.name) as client:
        ids = [one["id"] for one in client.send_many([(me.name, "text")] * 20)]
        assert len({one[:4] for one in ids}) == 1
        assert [client.status(one[:12])["id"] for one in ids] == ids


def test_a_refused_send_many_says_what_was_stored(desk, me):
    with desk.client(me.name) as client:
        with pytest.raises(ax.AxError) as refused:
            client.send_many([(me.name, "good")] * (_BATCH + 1) + [("nobody", "bad")])
        stored = [one["id"] for one in client.inbox(limit=limits.LARGEST_PAGE)["items"]]
    assert (refused.value.code, refused.value.stored) == ("unknown_recipient", True)
    assert [one["id"] for one in refused.value.details["sent"]] == stored


def test_a_client_outlasts_a_restart(machines):
    a = machines.running("a")
    a.agent("ann")
    with a.client("ann") as client:
        first, second = client.send("ann", "first"), client.send("ann", "second")
        client.fetch(first["id"])
        a.ax("daemon", "restart")
        assert client.wait(timeout=30)["id"] == second["id"]


def test_a_script_starts_the_daemon_and_a_fetch_just_before_its_exit_counts(machines):
    a = machines.new("a")
    (workspace := a.cwd / "project").mkdir()
    script = """if True:
        import ax
        with ax.Client() as client:
            client.setup("ann")
            print(client.fetch(client.send("ann", "hello")["id"])["body"])
    """
    assert subprocess.check_output([sys.executable, "-c", script], env=a.env, cwd=workspace) == b"hello\n"
    assert a.ax("messages", "inbox", "--agent", "ann")["items"] == []


def test_a_fetch_that_could_not_be_saved_is_not_confirmed_by_the_next(desk, me):
    (me.cwd / "notes").write_text("only in this test")
    with desk.client(me.name) as client:
        lost, other = client.send(me.name, "first", attach=me.cwd / "notes"), client.send(me.name, "second")
        [blob] = (path for path in desk.home.glob("files/*/*") if path.read_bytes() == b"only in this test")
        blob.unlink()
        with pytest.raises(ax.AxError, match="damaged_store"):
            client.fetch(lost["id"], save_to=me.cwd / "saved")
        client.fetch(other["id"])
        assert [one["id"] for one in eventually(lambda: client.inbox()["items"])] == [lost["id"]]
