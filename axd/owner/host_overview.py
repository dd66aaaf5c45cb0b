"""Builds the overview of this host's agents, and keeps hosts' overviews current while somebody watches.

A peer is asked for an overview other than the last one, and delays its answer until it has one. So news
crosses at once, and nothing has to be subscribed to or undone. On the wire, that query is called "outlook".
"""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import trio
from msgspec import Struct
from msgspec.structs import replace

from axd.agents import local_agents
from axd.agents.local_agents import Presence, Running
from axd.base import background
from axd.base.task_signals import Topic
from axd.delivery.core import Core, Waiters
from axd.delivery.reach import ANSWER_SECONDS, Unanswered
from axd.owner import feed, feed_prompts
from axd.owner.feed import Item
from axd.peers.exchange import queries
from axd.peers.exchange.frames import Query
from axd.prompts.desk import PromptDesk
from axd.sessions import placement
from axd.sessions.attaching import SessionTracker
from axd.store import facts
from axd.store.hosts import automatic_mailboxes, consent, mailboxes, pauses, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import deliveries, tallies
from axd.store.writer import Transaction
from axd.waking import fallbacks
from crypto.codec import encode
from crypto.keys import Name
from crypto.records import Counter, Line, Text, Time

LONG_POLL_SECONDS = 20
_LINGER_SECONDS = LONG_POLL_SECONDS + 10
# Few harnesses say that a session has become busy or has met a prompt, so while watched they are read again.
_SESSIONS_SECONDS = 1
# A calm watch may last all day. While no session is at work or at a prompt, it makes do with this pace.
_CALM_SECONDS = 10
_CALM = "calm"
_REST_SECONDS = 0.25  # Under a flood of mail, this bounds the cost of being watched.
_PROMPT_REST_SECONDS = 0.005  # News of a prompt is rare and somebody waits for it, so it hardly rests.
_AGENTS = 1000
_CHANGES: tuple[Topic, ...] = (("message", ""), ("mailbox", ""), ("attachment", ""), ("notice", ""))


class Agent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """This describes a mailbox, a running session, or both."""

    harness: Line
    workspace: Text
    mailbox: Name | None = None
    session: Presence | None = None
    waiting_for: Line | None = None
    pane: Line | None = None
    paused: bool = False
    unfetched: Counter = 0
    unfetched_since: Time | None = None
    owes: Counter = 0
    due_since: Time | None = None  # This dates the oldest unfetched mail that is meant to wake it.
    # This is the kind of its fallback, if that may work. The wire keeps the older name.
    route: Line | None = None
    route_error: Text | None = None
    awaits: Line | None = None


class HostOverview(Struct, frozen=True, kw_only=True):
    """This says how all of one host's agents stand. Its `digest` changes whenever the rest does."""

    paused: bool
    agents: tuple[Agent, ...]
    left_out_from: Line | None = None  # This is the harness of the first agent that there was no room for.
    feed: tuple[Item, ...]
    prompts: tuple[Item, ...] = ()
    """These are given only to a host that may control this one."""
    more: bool = False  # More may wait than the feed has room for.
    errors: dict[str, Text]  # This says, by harness, why its sessions could not be read.
    digest: Line

    @property
    def waiting(self) -> list[Item]:
        return feed_prompts.merged(self.feed, self.prompts)


async def _look(core: Core, tracker: SessionTracker, desk: PromptDesk) -> HostOverview:
    survey = await placement.survey_sessions(tracker)
    found = await local_agents.described(core.store, tracker, survey)
    control = await core.store.insist(facts.CONTROL.get)
    prompts = feed_prompts.items(await desk.open_prompts(survey.sessions), found.running) if control else ()
    named = {  # No harness knows of a session that was named with `--session`, so these are read apart.
        listed.entry.id: listed.session
        for mailbox in await core.store.insist(_with_named_sessions)
        for listed in await local_agents.listed(core.store, tracker, only=mailbox)
    }

    waiters = Waiters(dict(core.waiters.general), reserved=core.waiters.reserved.copy())

    def build(tx: Transaction) -> HostOverview:
        paused = pauses.is_paused(tx)
        bare = [_without_mailbox(one, paused) for one in found.running if not one.mailboxes]
        everyone = itertools.chain(_with_mailboxes(tx, found.running, named, waiters), bare)
        agents, left_out = tuple(itertools.islice(everyone, _AGENTS)), next(everyone, None)
        left_out_from = left_out.harness if left_out else None
        items, more = feed.gather(tx, found.running)
        digest = hashlib.sha256(
            encode([paused, agents, left_out_from, items, more, found.errors, prompts, control])
        ).hexdigest()
        return HostOverview(
            paused=paused,
            agents=agents,
            left_out_from=left_out_from,
            feed=items,
            prompts=prompts,
            more=more,
            errors=found.errors,
            digest=digest,
        )

    return await core.read(build)


def _with_named_sessions(tx: Transaction) -> list[Mailbox]:
    attached = (mailboxes.get(tx, row.mailbox) for row in mailboxes.all_attachments(tx) if row.pid is None)
    return [one for one in attached if one and not one.removed]


def _with_mailboxes(
    tx: Transaction, running: tuple[Running, ...], named: dict[str, Presence | None], waiters: Waiters
) -> Iterator[Agent]:
    sessions = {entry.id: one for one in running for entry in one.mailboxes}
    kinds = waking.fallback_kinds(tx)
    for mailbox in (one for one in automatic_mailboxes.listed(tx) if not one.is_queue):
        one, tally = sessions.get(mailbox.id), tallies.of(tx, mailbox.id)
        oldest = deliveries.unread(tx, mailbox.id, limit=1)
        due = deliveries.with_notice(tx, mailbox.id, deliveries.NOTICE_STATES, 1)
        failures = (row.reason.text for row in due if row.reason and row.reason.code == "route_failed")
        yield Agent(
            harness=mailbox.harness,
            workspace=mailbox.workspace,
            mailbox=mailbox.name,
            session=one.session if one else named.get(mailbox.id),
            waiting_for=one.waiting_for if one else None,
            pane=one.pane if one else None,
            paused=pauses.is_paused(tx, mailbox.id),
            unfetched=tally.unread,
            unfetched_since=oldest[0].changed_at if oldest else None,
            owes=tally.open,
            due_since=min((row.changed_at for row in due), default=None),
            route=kinds[mailbox.id] if fallbacks.description(tx, mailbox.id) else None,
            route_error=next(failures, None),
            awaits=waiters.awaits(mailbox.id),
        )


def _without_mailbox(one: Running, paused: bool) -> Agent:
    return Agent(
        harness=one.harness,
        workspace=one.workspace,
        session=one.session,
        waiting_for=one.waiting_for,
        pane=one.pane,
        paused=paused,
    )


@dataclass
class _Watched:
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    step: trio.CancelScope = field(default_factory=trio.CancelScope)
    eager_until: float = -math.inf

    @property
    def is_calm(self) -> bool:
        return trio.current_time() >= self.eager_until


class OverviewWatcher:
    """This follows each host's overview in the background, until nobody has asked for it for a while."""

    def __init__(self, core: Core, tracker: SessionTracker, desk: PromptDesk) -> None:
        self.known: dict[str, HostOverview | Unanswered] = {}
        """This has each watched host's latest answer, by its ID. One that has yet to answer is absent."""
        self._core = core
        self._tracker = tracker
        self._desk = desk
        self._watched: dict[str, _Watched] = {}

    def watch(self, hosts: Iterable[str], *, calm: bool = False) -> None:
        """Keep these hosts' overviews current for a while. The topic `overview` fires when one changes.

        A `calm` watch costs the hosts less, and may hear of a change some seconds late.
        """
        for host in hosts:
            if host not in self._watched:
                self._watched[host] = _Watched()
                self._core.tasks.start_soon(self._keep_current, host)
            watched = self._watched[host]
            watched.scope.deadline = trio.current_time() + _LINGER_SECONDS
            if not calm:
                if watched.is_calm:
                    watched.step.cancel()
                watched.eager_until = watched.scope.deadline

    async def refresh(self, hosts: Iterable[str]) -> None:
        """Return once what is known of these watched hosts is from this moment."""

        async def ask(host: str) -> None:
            try:
                self._publish(host, await self._core.reach.ask(host, "outlook", HostOverview))
            except Unanswered as error:
                self._publish(host, error)

        async with trio.open_nursery() as nursery:
            for host in sorted(hosts):
                nursery.start_soon(self.look if host == self._core.local.id else partial(ask, host))

    async def look(self) -> HostOverview:
        """Build this host's overview afresh."""
        found = await _look(self._core, self._tracker, self._desk)
        self._publish(self._core.local.id, found)
        return found

    async def answer(self, peer: Peer, query: Query) -> HostOverview:
        """Answer a peer's query. If it names the digest that it has, wait for an overview that differs."""
        store, calm = self._core.store, query.value == _CALM
        found = await (self.look() if query.subject is None else self._other_than(query.subject, calm))
        peer = await queries.entitled(store, peer.id, query.topic)  # Its role may have changed meanwhile.
        if found.prompts and not await store.insist(lambda tx: consent.allows(tx, peer)):
            return replace(found, prompts=())
        return found

    async def _other_than(self, digest: str, calm: bool) -> HostOverview:
        """Return this host's overview once its digest differs, or else after `LONG_POLL_SECONDS`."""
        here = self._core.local.id
        with trio.move_on_after(LONG_POLL_SECONDS), self._core.signals.watch(("overview", here)) as watch:
            while True:
                self.watch([here], calm=calm)
                if isinstance(found := self.known.get(here), HostOverview) and found.digest != digest:
                    return found
                await watch.wait()
        return await self.look()

    async def _keep_current(self, host: str) -> None:
        watched = self._watched[host]

        async def step() -> None:
            with trio.CancelScope() as watched.step:
                calm = watched.is_calm
                await (self._look_here(calm) if host == self._core.local.id else self._ask(host, calm))

        try:
            with watched.scope:
                async with trio.open_nursery() as nursery:
                    if host == self._core.local.id:
                        nursery.start_soon(background.until_done, "watching for prompts", self._hear_prompts)
                    await background.forever("watching an overview", step)
        finally:
            del self._watched[host]
            self.known.pop(host, None)
            self._core.signals.fire([("overview", host)])

    async def _hear_prompts(self) -> None:
        await self._tracker.harnesses.watch_prompts(lambda: self._core.signals.fire([("prompt", "")]))

    async def _look_here(self, calm: bool) -> None:
        signals = self._core.signals
        with signals.watch(*_CHANGES, ("prompt", "")) as watch, signals.watch(("prompt", "")) as prompts:
            statuses = {one.session.status for one in (await self.look()).agents if one.session}
            pace = _CALM_SECONDS if calm and not statuses & {"busy", "waiting"} else _SESSIONS_SECONDS
            rest = _SESSIONS_SECONDS if calm else _REST_SECONDS
            await trio.sleep(_PROMPT_REST_SECONDS)
            with trio.move_on_after(rest):
                await prompts.wait()
            with trio.move_on_after(pace - rest):
                await watch.wait()

    async def _ask(self, host: str, calm: bool) -> None:
        last = self.known.get(host)
        digest = last.digest if isinstance(last, HostOverview) else ""
        # The rest counts from the asking, so that only a peer which answers at once is made to wait.
        rested = trio.current_time() + _REST_SECONDS
        with self._core.signals.watch(("peers", "")) as watch:
            try:
                patience = ANSWER_SECONDS + (LONG_POLL_SECONDS if digest else 0)
                found = await self._core.reach.ask(
                    host, "outlook", HostOverview, digest, patience, _CALM if calm else None
                )
            except Unanswered as error:
                self._publish(host, error)
                with trio.move_on_after(LONG_POLL_SECONDS):
                    await watch.wait()
            else:
                self._publish(host, found)
                if found.prompts != (last.prompts if isinstance(last, HostOverview) else ()):
                    rested = trio.current_time() + _PROMPT_REST_SECONDS
        await trio.sleep_until(rested)

    def _publish(self, host: str, found: HostOverview | Unanswered) -> None:
        """Keep even an answer that equals the last, by which a watcher can tell that it is a new one."""
        if host in self._watched:
            last, self.known[host] = self.known.get(host), found
            if found != last:
                self._core.signals.fire([("overview", host)])
