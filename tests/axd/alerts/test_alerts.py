"""When the person is told, and how often. The daemons are real, and only the last step of sending is not."""

from typing import NamedTuple

import pytest
import trio

from ax.daemon import console_address
from ax.protocol.ids import new_id
from ax.protocol.requests import alerts, hosts, mail, remote
from axd.alerts import sending
from axd.alerts.ledger import Ledger
from axd.owner.feed import Item
from axd.owner.host_overview import HostOverview
from registry.harnesses import Prompt, Session
from tests.support import fleets
from tests.support.cluster import Host, refused


class Sent(NamedTuple):
    at: float
    target: str
    title: str
    lines: list


class Services:
    """Stands for every service. A URL's scheme is its name."""

    def __init__(self):
        self.sent, self.attempts, self.dead = [], [], set()

    async def service_of(self, url, env):
        return url.partition(":")[0]

    async def send(self, target, alert, env):
        self.attempts.append(trio.current_time())
        if target.name in self.dead:
            await trio.sleep(30)
            raise sending.NotSent("it did not answer in 30 s")
        self.sent.append(Sent(trio.current_time(), target.name, alert.title, alert.body.split("\n")))

    async def during(self, seconds):
        """The lines of each alert that is sent in so long."""
        before = len(self.sent)
        await trio.sleep(seconds)
        return [one.lines for one in self.sent[before:]]


@pytest.fixture
def services(monkeypatch):
    made = Services()
    monkeypatch.setattr(sending, "service_of", made.service_of)
    monkeypatch.setattr(sending, "send", made.send)
    return made


@pytest.fixture
def sessions(monkeypatch):
    """Each host's sessions by its name, as the status of each by its ID. `looks` counts their readings."""

    class Sessions(dict):
        looks = 0
        error = None

    running, start = Sessions(), Host.start

    async def start_with_sessions(host):
        async def discover(configs):
            running.looks += host.name == "b"
            if running.error:
                return [], {"claude": running.error}
            return [session(*one) for one in running.get(host.name, {}).items()], {}

        await start(host)
        host.parts.tracker.harnesses.discover = discover

    monkeypatch.setattr(Host, "start", start_with_sessions)
    return running


@pytest.fixture
async def pair(sessions, services, cluster, autojump_clock):
    """`a` notifies, and `b` has a session at work."""
    sessions["b"] = {"s1": "busy"}
    a, b = await cluster.paired("a", "b")
    await add(a)
    await trio.sleep(2)
    return a, b


def session(name, status="waiting"):
    return Session("claude", name, "/project", pid=1, started=0, config="/config", status=status)


def prompt(key, command="make"):
    return Prompt(key=key, kind="permission", tool="Bash", input={"command": command}, folder="/project")


async def add(host, url="ntfy://secret", delay=30, details=False):
    return await host.call(alerts.AddAlertTarget(url, delay, details, {}))


async def ask(agent, text="May I?"):
    return (await agent.send(None, text, to_owner=True))["id"]


PROMPT = ["b/claude:s1 waits at a prompt."]
VANISHED = ["b has stopped answering, and had agents running."]


@pytest.mark.parametrize("skew", [-86400, 86400])
async def test_an_item_is_told_after_the_delay_whatever_its_hosts_clock_says(
    pair, autojump_clock, services, skew
):
    _, b = pair
    b.skew = skew
    await ask(await b.agent("bob"), "a secret")
    assert await services.during(29.9) == []
    assert await services.during(3) == [["b/bob has a question for you."]]


async def test_an_alert_links_to_its_card_only_while_a_console_runs(pair, autojump_clock, services):
    a, b = pair
    with console_address.announced(a.home, "https://a.example"):
        asked = await ask(await b.agent("bob"))
        link = f"https://a.example/#/needs/{asked}"
        assert await services.during(60) == [["b/bob has a question for you.", link]]
    await ask(await b.agent("eve"))
    assert await services.during(600) == [["b/eve has a question for you."]]


@pytest.mark.slow
async def test_an_item_is_told_once_across_restarts_and_a_lost_link(
    pair, autojump_clock, sessions, services, cluster
):
    a, b = pair
    sessions["b"]["s1"] = "waiting"
    await ask(await b.agent("bob"))
    assert [sorted(one) for one in await services.during(60)] == [["b/bob has a question for you.", *PROMPT]]

    async def fail_to_read():
        sessions.error = "it is suspended"
        await trio.sleep(30)
        sessions.error = None

    async def cut():
        cluster.net.cut(a.ip, b.ip)

    for upset in (a.restart, b.restart, cut, fail_to_read):
        await upset()
        await trio.sleep(60)
        assert len(services.sent) == 1, upset


async def test_what_is_answered_in_time_is_not_told_even_if_the_news_is_late(
    pair, autojump_clock, sessions, services
):
    a, _ = pair
    await add(a, delay=3)
    sessions["b"]["s1"] = "waiting"

    def waits():
        return any(one.feed for one in a.parts.watcher.known.values())

    while not waits():
        await trio.sleep(0.01)
    await trio.sleep(2.95)
    sessions["b"]["s1"] = "busy"
    assert waits()
    assert await services.during(60) == []


async def test_two_prompts_of_a_session_are_two_items(pair, autojump_clock, sessions, services):
    for _ in range(2):
        sessions["b"]["s1"] = "waiting"
        assert await services.during(60) == [PROMPT]
        sessions["b"]["s1"] = "busy"
        await trio.sleep(2)


@pytest.mark.slow
async def test_a_prompt_that_gains_or_loses_details_is_one_item_and_the_next_is_another(
    pair, autojump_clock, sessions, services
):
    a, b = pair
    await b.call(remote.AllowControl(None, []))
    await add(a, details=True)
    sessions["b"]["s1"] = "waiting"
    await trio.sleep(20)
    with b.parts.prompts.hold(session("s1"), prompt("first")):
        assert await services.during(15) == [['b/claude:s1 waits at a prompt: Bash: {"command":"make"}']]
    assert await services.during(60) == []
    with b.parts.prompts.hold(session("s1"), prompt("first")):
        assert await services.during(60) == []
    with b.parts.prompts.hold(session("s1"), prompt("second")):
        assert await services.during(29) == []
        assert len(await services.during(60)) == 1


def test_agents_that_have_no_session_yet_are_told_apart():
    items = tuple(Item(cause="prompt", harness="claude", workspace="/", mailbox=name) for name in "xy")
    ledger = Ledger()
    ledger.observe("id", None, HostOverview(paused=False, agents=(), feed=items, errors={}, digest=""), 0)
    assert tuple(one.item for one in ledger.untold("ntfy")) == items


async def test_a_burst_is_one_alert_and_only_details_have_what_was_written(pair, autojump_clock, services):
    a, b = pair
    await add(a, "slack://secret", details=True)
    bob = await b.agent("bob")
    for _ in range(8):
        await ask(bob, "one\ntwo" + "!" * 5000)
        await trio.sleep(0.5)
    await trio.sleep(120)
    plain, detailed = sorted(services.sent, key=lambda one: one.target)
    assert plain.title == detailed.title == "ax: 8 things need you"
    assert plain.lines == ["b/bob has a question for you."] * 5 + ["And 3 more. See: ax admin feed"]
    assert detailed.lines[0] == f"b/bob has a question for you: one\\ntwo{'!' * 192}… (cut short)"


@pytest.mark.slow
async def test_a_host_that_vanishes_with_agents_is_told_once_but_not_for_a_blip(
    pair, autojump_clock, services, cluster
):
    a, b = pair
    await b.stop()
    await trio.sleep(15)
    await b.start()
    assert await services.during(60) == []
    cluster.net.partition(a.ip, b.ip)
    assert await services.during(600) == [VANISHED]


@pytest.mark.parametrize("why", ["it had no agents", "this host restarted", "this host slept"])
async def test_a_host_is_not_missed(pair, autojump_clock, sessions, services, why):
    a, b = pair
    if why == "it had no agents":
        sessions.clear()
        await trio.sleep(2)
    a.skew += 3600 * (why == "this host slept")
    await b.stop()
    if why == "this host restarted":
        await a.restart()
    assert await services.during(300) == []


async def test_a_host_that_outlasts_this_ones_sleep_is_missed_later(pair, autojump_clock, services):
    a, b = pair
    a.skew += 3600
    await trio.sleep(90)
    await b.stop()
    assert await services.during(60) == [VANISHED]


async def test_workers_neither_flood_the_person_nor_hold_back_own_hosts(services, cluster, autojump_clock):
    a, w = await fleets.founded(cluster, "a", "w", workers=["w"])
    ann, flooder = await a.agent("ann"), await w.agent("flooder")
    await add(a, delay=1)
    assert await services.during(10) == [["a/ax left you a note."]]  # It says that the worker has joined.
    services.sent.clear()
    for _ in range(20):
        await ask(flooder)
        await trio.sleep(15)
    assert len(services.sent) == 5
    await ask(ann)
    [lines] = await services.during(5)
    assert (lines[0], lines[-1]) == ("a/ann has a question for you.", "And 11 more. See: ax admin feed")


async def test_a_dead_service_delays_no_other_and_is_tried_while_the_item_waits(
    sessions, pair, autojump_clock, services
):
    a, b = pair
    sessions.clear()
    await add(a, "slack://secret")
    services.dead.add("ntfy")
    bob = await b.agent("bob")
    first = await ask(bob)
    assert len(await services.during(33)) == 1
    await trio.sleep(320)
    pauses = [later - one for one, later in zip(services.attempts[1:], services.attempts[2:], strict=False)]
    assert pauses == sorted(pauses)
    assert pauses[-1] > 2 * pauses[0]
    checks = [one for one in await a.call(hosts.CheckHealth()) if one["name"] == "notify"]
    assert [one["state"] for one in checks] == ["warning", "ok"]
    assert "ntfy did not take the last notification: it did not answer" in checks[0]["detail"]

    await a.call(mail.Send([mail.Draft(new_id("m"), "Yes.", "b/bob", answers=first)], owner=True))
    await trio.sleep(1)
    services.attempts.clear()
    await trio.sleep(310)
    assert services.attempts == []

    await ask(bob)
    await trio.sleep(40)
    services.dead.clear()
    assert len(await services.during(400)) == 1
    assert services.sent[-1].target == "ntfy"


async def test_idle_hosts_are_read_seldom_and_with_no_target_never(pair, autojump_clock, sessions):
    a, b = pair

    async def looks_in_a_minute():
        await trio.sleep(60)
        sessions.looks = 0
        await trio.sleep(60)
        return sessions.looks

    assert await looks_in_a_minute() >= 50
    sessions["b"]["s1"] = "idle"
    assert 0 < await looks_in_a_minute() <= 10

    a.parts.watcher.watch([b.id])  # This is how `ax top` watches, which must not inherit the slow pace.
    sessions.looks = 0
    await trio.sleep(5)
    assert sessions.looks >= 4

    await a.call(alerts.RemoveAlertTarget("ntfy"))
    await trio.sleep(30)
    assert await looks_in_a_minute() == 0
    assert a.parts.watcher.known == b.parts.watcher.known == {}


async def test_a_damaged_file_of_targets_stops_no_daemon_and_is_kept(pair, autojump_clock):
    a, _ = pair
    file = a.folder / "ax/notify.json"
    whole = file.read_bytes()
    file.write_bytes(whole[:-5])
    await a.restart()
    assert "secret" not in (await refused("invalid_config", add(a))).message
    assert [one["state"] for one in await a.call(hosts.CheckHealth()) if one["name"] == "notify"] == ["fault"]
    assert file.read_bytes() == whole[:-5]
    file.write_bytes(b"\xef\xbb\xbf" + whole + b"\r\n")
    assert [one["name"] for one in (await a.call(alerts.ListAlertTargets()))["items"]] == ["ntfy"]
