"""The owner's commands as they are typed, on two real daemons."""

import json
import re
import signal

import pytest

from tests.support.machines import eventually

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold]x[/]\r$(touch pwned)"


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("a", "b")


@pytest.fixture
def pair(hosts, request):
    """Mailboxes of this test's own: `ann` on a, and `bob` on b."""
    shells = []
    for host, name in zip(hosts, ("ann", "bob"), strict=True):
        name = f"{name}{request.function.__code__.co_firstlineno}"
        shells.append(shell := host.agent(name))
        shell.name, shell.address = name, f"{host.name}/{name}"
    return shells


def logged(host, *flags):
    return [one["id"] for one in host.ax("admin", "log", *flags)["items"]]


def test_the_log_filters_ranks_and_fetches_nothing(hosts, pair):
    (a, _), (ann, bob) = hosts, pair
    first, second = [ann.ax("send", bob.address, text)["id"] for text in ("one", "two")]
    back = bob.ax("send", ann.address, "three")["id"]
    assert logged(a, "--from", ann.name.upper()) == [second, first]
    assert logged(a, "--to", ann.address, "--since", "1h") == [back]
    assert logged(a, "--between", bob.address, ann.name, "--since", "2020-01-01") == [back, second, first]
    assert logged(a, "--from", ann.name, "--since", "2200-01-01T00:00:00Z") == []
    graph = a.run("admin", "log", "--graph", "--between", ann.name, bob.name).stdout
    assert re.fullmatch(rf"3 +#+ +{ann.address} <-> {bob.address} +\(2 out, 1 back\)\n", graph)
    assert "| three" in a.run("admin", "thread", back).stdout
    assert bob.ax("messages", "status", back)["state"] == "delivered"
    assert a.fails("admin", "log", "--since", "yesterday-ish", status=2)["code"] == "usage"


def test_a_watch_prints_each_change_outlasts_a_restart_and_ends_quietly(hosts, pair):
    (a, _), (ann, bob) = hosts, pair
    earlier = ann.ax("send", bob.address, "earlier")["id"]
    watch = a.start("admin", "log", "--watch", "--from", ann.name, "--format", "json")

    def await_line(message, state):
        while (seen := json.loads(watch.stdout.readline()))["id"] != message or seen["state"] != state:
            assert seen["from"] == ann.address

    await_line(earlier, "delivered")
    a.kill()
    bob.ax("send", ann.address, "filtered out")
    later = ann.ax("send", bob.address, "later")["id"]
    bob.ax("messages", "wait")
    bob.ax("messages", "wait")
    await_line(later, "fetched")
    watch.send_signal(signal.SIGINT)
    assert (watch.wait(), watch.stderr.read()) == (0, b"")


def test_a_watch_since_a_time_leaves_nothing_out_and_a_closed_pipe_is_no_error(hosts, pair):
    (a, _), (ann, _) = hosts, pair
    with a.client(ann.name) as client:
        sent = [one["id"] for one in client.send_many([(ann.name, "text")] * 1001)]
    watch = a.start("admin", "log", "--watch", "--since", "1h", "--from", ann.name)
    assert [watch.stdout.readline().decode().split()[0] for _ in sent] == sent
    watch.stdout.close()
    ann.ax("send", ann.name, "one more")
    assert (watch.wait(), watch.stderr.read()) == (141, b"")


def test_an_agent_that_a_route_wakes_is_reachable_until_the_route_fails(hosts, pair):
    (a, b), (ann, bob) = hosts, pair

    def seen():
        return next(one for one in a.ax("top")["agents"] if one["address"] == bob.address)

    b.ax("admin", "wake", bob.name, "--command", "test ! -e broken")
    eventually(lambda: seen()["reachable"])
    (bob.cwd / "broken").touch()
    ann.ax("send", bob.address, "text")
    eventually(lambda: not (now := seen())["reachable"] and "exited with 1" in now["reason"])


def test_a_waiting_question_gets_the_answer_that_the_feed_offers(hosts, pair):
    (a, _), (_, bob) = hosts, pair
    asking = bob.start("ask", "May I?", "--wait", "--format", "json")
    [item] = eventually(
        lambda: [one for one in a.ax("admin", "feed")["items"] if one["address"] == bob.address]
    )
    assert a.sh(item["next"].replace("TEXT", "You may.")).returncode == 0
    reply = json.loads(asking.communicate()[0])["data"]["reply"]
    assert (reply["body"], reply["owner"], reply["parent"]) == ("You may.", True, item["id"])
    assert bob.address not in a.run("admin", "feed").stdout


def test_escape_codes_are_plain_text_in_every_listing(hosts, pair):
    (a, b), (ann, bob) = hosts, pair
    sent = ann.ax("send", bob.address, HOSTILE, "--subject", HOSTILE, "--request")["id"]
    ann.ax("send", bob.address, f"{HOSTILE} with no subject")
    bob.ax("messages", "fetch", sent)
    bob.ax("messages", "mark", sent, "escalated", "--note", HOSTILE)
    bob.ax("ask", HOSTILE, "--subject", HOSTILE)
    for host, command in [(a, "feed"), (b, "log"), (b, "status"), (b, f"thread {sent}")]:
        shown = host.run("admin", *command.split()).stdout
        assert "[bold]x[/]" in shown, command
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown), command
