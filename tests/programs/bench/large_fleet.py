"""The setting of the row `web`: eight hosts, a hundred sessions, and a million messages on the first host."""

import concurrent.futures
import itertools
from typing import NamedTuple

from ax import Client
from ax.protocol.requests import Paging, owner, remote
from tests.programs.bench import members, store
from tests.programs.bench.stage import await_links, catch_up_index, prose
from tests.support.machines import Machine, eventually
from tests.support.prompts import Dialogs
from tests.support.standins.agents import Agent

_BODY = 200
_PROMPTS, _QUESTIONS = 3, 7
THREAD_LENGTH = 50


class LargeFleet(NamedTuple):
    title: str
    hosts: list[Machine]
    cards: list[str]
    """Each item of the feed has one of these texts."""
    thread: str
    """This is the ID of a thread of real messages."""


class _Mailbox(NamedTuple):
    host: Machine
    name: str
    client: Client

    @property
    def address(self):
        return f"{self.host.name}/{self.name}"


def build(stage):
    agents, stored = stage.size(100, 4), stage.size(1_000_000, 2000)
    first, *others = hosts = [stage.host(f"host{number}") for number in range(stage.size(8, 2))]
    members.enrol(first, others, worker=False)
    await_links(hosts)
    news_of_joins = first.call(owner.Feed(Paging()))["items"]
    first.call(owner.ClearFeed([(one["host"], one["id"]) for one in news_of_joins]))
    mailboxes = [
        _Mailbox(host, f"agent{number}", stage.client(host, f"agent{number}"))
        for number, host in zip(range(agents), itertools.cycle(hosts))
    ]
    _fill_store(first, mailboxes, stored)
    await_links(hosts)
    thread = _converse(*mailboxes[:2])
    for host in hosts:
        host.call(remote.AllowControl())
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        sessions = list(executor.map(lambda one: _attach_session(stage, one), mailboxes))
    title = f"{len(hosts)} hosts, {agents} agents and {stored:,} stored"
    return LargeFleet(title, hosts, _fill_feed(first, sessions), thread)


def _fill_store(first, mailboxes, total):
    """Each agent exchanges mail with one on the first host, whose store then gets copies of that mail."""
    local, bodies = [one for one in mailboxes if one.host is first], {}
    for pair in zip(mailboxes, itertools.cycle(local[::-1])):
        for sender, recipient in (pair, pair[::-1]):
            sent = sender.client.send(recipient.address, text := prose(_BODY))["id"]
            recipient.client.wait(60)
            sender.host.reaches(sent, "fetched")
            bodies[sent] = text
    catch_up_index(local[0].client)
    first.ax("daemon", "stop")
    store.multiply(first.home / "store.db", bodies, total - THREAD_LENGTH)
    first.ax("daemon", "start")


def _converse(one, other):
    thread = one.client.send(other.address, prose(_BODY))["id"]
    for client in itertools.islice(itertools.cycle((other.client, one.client)), THREAD_LENGTH - 1):
        client.reply(client.wait(60)["id"], prose(_BODY))
    one.client.wait(60)
    return thread


def _attach_session(stage, mailbox):
    session = stage.enter_context(Agent(mailbox.host, mailbox.host.cwd / mailbox.name))
    session.set_up(mailbox.name)
    return session


def _fill_feed(first, sessions):
    cards = []
    for number, session in enumerate(sessions[: _PROMPTS + _QUESTIONS]):
        cards.append(text := prose(_BODY))
        if number < _PROMPTS:
            Dialogs(session).open("Bash", command=text)
        else:
            session.ax("ask", text)

    def listed():
        return [one for one in first.call(owner.Feed(Paging()))["items"] if one["id"]]

    eventually(lambda: len(listed()) == len(cards))
    return cards
