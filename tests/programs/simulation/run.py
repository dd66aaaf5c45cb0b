"""One seeded run: three to five real daemons, days of mail and faults, then calm, then the checker."""

import collections
import contextlib
import hashlib
import logging
import random
from typing import NamedTuple

import trio

from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, agents, conversations, hosts, mail
from crypto import records
from tests.programs.checker import Checker
from tests.programs.simulation import world
from tests.programs.simulation.routes import Routes
from tests.programs.simulation.world import AGENTS, NAMES, Dead

HOUR = 3600
DAY = 24 * HOUR

_STEPS = {
    "send": 22,
    "burst": 3,
    "fetch": 14,
    "wait": 3,
    "look": 10,
    "reply": 5,
    "cancel": 7,
    "retry": 3,
    "remove_mailbox": 1,
    "remove_peer": 1,
    "crash": 4,
    "partition": 3,
    "heal": 3,
    "cut": 2,
    "lose_frames": 2,
    "repeat_frame": 4,
    "jump_clock": 4,
    "fail_commits": 3,
}
_WITH_MAIL = "SELECT DISTINCT name FROM mailboxes JOIN deliveries ON mailbox = id WHERE unread"


class Result(NamedTuple):
    violations: list
    tally: collections.Counter
    digest: str  # of all that happened, to show that a seed repeats


class _Errors(logging.Handler):
    """A logged exception is a fault in ax that an error boundary hid."""

    def __init__(self, violations):
        super().__init__()
        self._violations = violations

    def emit(self, record):
        if record.exc_info:
            self._violations.append(
                ("crash", record.getMessage(), logging.Formatter().formatException(record.exc_info))
            )


def simulate(seed, templates, trace=lambda line: None):
    count = random.Random(f"size {seed}").choice([3, 3, 3, 3, 4, 5])
    templates.make(count)

    async def main():
        async with trio.open_nursery() as nursery:
            run = Run(seed, nursery, templates, count, trace)
            errors = _Errors(run.checker.violations)
            logging.getLogger().addHandler(errors)
            try:
                with run.cluster.tapped(), run.routes.tapped(), contextlib.closing(run.checker):
                    await run.play()
            finally:
                logging.getLogger().removeHandler(errors)
            nursery.cancel_scope.cancel()
        return Result(run.checker.violations, run.tally, run.digest.hexdigest())

    return world.run(main, seed)


class Run:
    def __init__(self, seed, nursery, templates, count, trace):
        self.tally = collections.Counter()
        self.cluster = world.Cluster(nursery, templates.folder, seed, self.tally)
        self.rng = random.Random(f"steps {seed}")
        self.cluster.net.latency = self.rng.choice([0.001, 0.02, 0.2])
        # A small quota makes deferrals common.
        self.hosts = [
            self.cluster.add(name, quota_messages=self.rng.choice([2, 5, 1000])) for name in NAMES[:count]
        ]
        for host in self.hosts:
            templates.lay(count, host)
        self.checker = Checker({host.name: host.home.store for host in self.hosts})
        self.checker.absent.update((host.name, "nobody") for host in self.hosts)
        self.checker.secrets.update(word.encode() for word in (*AGENTS, "nobody", "body of", "subject of"))
        self.digest = hashlib.sha256()
        self._trace = trace
        self._senders = {}  # by message: (host, mailbox name or None, that mailbox's generation)
        self._generations = collections.Counter()
        self._read = []  # (host, mailbox name, message)
        self._cards = {}
        self._files = {}  # by message
        self.routes = Routes(seed, self.cluster, self.checker, self.note)

    def note(self, *words):
        line = f"{trio.current_time():9.3f} {' '.join(map(str, words))}"
        self.digest.update(line.encode())
        self._trace(line)

    async def play(self):
        for host in self.hosts:
            await host.start()
            self._cards[host] = (await host.call(hosts.OwnCard()))["card"]
        await self.routes.set_up()
        # Each run leaves out some kinds of step, so that the rest meet more often.
        kinds = [kind for kind in _STEPS if kind == "send" or self.rng.random() < 0.8]
        # Most mail goes between two hosts, for the same reason.
        self._favourites = self.hosts[:2] * 3 + self.hosts
        async with trio.open_nursery() as nursery:
            for kind in self.rng.choices(kinds, [_STEPS[kind] for kind in kinds], k=self.rng.randint(20, 60)):
                nursery.start_soon(self._step, kind, self.rng.choice(self._favourites))
                await trio.sleep(self.rng.choice([0, 0, 0.001, 0.02, 0.2, 0.5, 3, 20]))
        await self._settle()
        await self._judge()  # now too, since what turns up next could make good a loss
        await self._bring_back()
        statuses = await self._judge()
        self.tally.update(messages=len(statuses), claims=self.checker.claims)
        self.tally["deliveries checked for order"] += self.checker.ordered
        self.tally.update(
            f"ended {one['state']}"
            for status in filter(None, statuses.values())
            for one in status["recipients"]
        )

    async def _step(self, kind, host):
        try:
            await getattr(self, f"_{kind}")(host)
        except Dead:
            self.note(kind, host.name, "found no daemon")
        except AxError as error:
            self.note(kind, host.name, error.code)
            if error.code == "internal_error":
                self.checker.violations.append(("crash", kind, error.message))

    # What agents and owners do

    async def _send(self, host):
        places = [
            (self.rng.choice(self._favourites).name, self.rng.choice(AGENTS * 12 + ("nobody",)))
            for _ in range(3)
        ]
        to = list(dict.fromkeys(places[: self.rng.choice([1, 1, 1, 2, 3])]))
        addresses = [f"{name}/{agent}" for name, agent in to]
        await self._submit(host, self.rng.choice(AGENTS * 5 + (None,)), to, to=addresses[0], cc=addresses[1:])

    async def _burst(self, host):
        """One pair's messages in a row, so that their order can go wrong."""
        agent, to = self.rng.choice(AGENTS), (self._other(host).name, self.rng.choice(AGENTS))
        for _ in range(4):
            await self._submit(host, agent, [to], to="/".join(to))

    async def _reply(self, _):
        if self._read:
            host, agent, message = self.rng.choice(self._read)
            if message["can_reply"]:
                await self._submit(host, agent, [tuple(message["from"].split("/"))], reply_to=message["id"])

    async def _submit(self, host, agent, recipients, /, **fields):
        message_id, ttl = new_id("m"), self.rng.choice([None, None, None, 5, HOUR])
        files = []
        if self.rng.random() < 0.15:  # the larger goes in three pieces
            content = self._files[message_id] = self.rng.randbytes(self.rng.choice([100] * 5 + [600_000]))
            self.checker.secrets.add(content[:16])
            files.append(("file", content))
        draft = mail.Draft(
            message_id,
            f"body of {message_id}",
            subject=f"subject of {message_id}",
            ttl=ttl,
            request=self.rng.random() < 0.3,
            files=files,
            **fields,
        )
        request = mail.Send([draft], settle=self.rng.random() < 0.5, owner=agent is None)
        self.checker.sending(
            message_id, host.name, recipients, draft.text, host.now() + 1000 * (ttl or 3 * DAY)
        )
        self._senders[message_id] = (host, agent, self._generations[host, agent])
        entry, unknown = self.checker.mail[message_id], False
        for _ in range(3):  # as a client does that loses its daemon
            try:
                [sent] = await host.call(request, agent=agent)
            except Dead:
                unknown = entry.told = True  # its client is told that the message may be stored
                await trio.sleep(2)
                continue
            except AxError as error:
                self.note("send", message_id, host.name, agent, recipients, error.code)
                if error.stored:
                    entry.told = True
                    self.checker.accepted(message_id)
                elif error.stored is False and not unknown:
                    self.checker.refused(message_id)
                raise
            self.note("send", message_id, host.name, agent, recipients, sent["state"])
            self.checker.accepted(message_id)
            self.checker.claimed(sent, clock=host.latest, at_rest=True)
            return

    async def _fetch(self, host):
        agent = self.rng.choice(AGENTS)
        listed = (await host.call(mail.Inbox(self.rng.random() < 0.2, Paging()), agent=agent))["items"]
        if listed:
            chosen = self.rng.choice(listed)["id"]
            await trio.sleep(self.rng.choice([0, 0.02, 1]))  # time for a cancellation to come between
            await self._take(host, agent, mail.Fetch([chosen]), confirm=self.rng.random() < 0.9)

    async def _wait(self, host):
        await self._take(host, self.rng.choice(AGENTS), mail.Wait(10))

    async def _take(self, host, agent, request, confirm=True):
        def show(result):
            """What was shown counts, even if the host then dies before the call returns."""
            for message in result.get("items", [result]):
                if host.up and message["kind"] == "report":
                    for message_id in message["body"].split("\n")[0].split():
                        self.checker.mail[message_id].told = True
                elif host.up and confirm:
                    self.checker.shown(host.name, agent, message["id"])

        failed = host.failed_commits
        result = await host.call(request, agent=agent, confirm=confirm, show=show)
        sound = host.failed_commits == failed  # else the confirmation itself may be lost
        for message in result.get("items", [result]):
            self.note("fetch", message["id"], host.name, agent, message["repeat"])
            if message["kind"] != "report":
                self.checker.fetched(host.name, agent, message, confirmed=confirm and sound)
                self._read.append((host, agent, message))
        for message in result.get("items", [result]):
            if content := self._files.get(message["id"]):
                await self._open_file(host, agent, message["id"], content)

    async def _open_file(self, host, agent, message_id, content):
        try:
            got = await host.call(conversations.ReadAttachment(message_id, 0), agent=agent)
        except AxError as error:
            if error.code not in ("damaged_store", "ambiguous_id"):  # its mailbox may be gone by now
                raise
            got = None
        self.checker.attached(message_id, content, got)
        self.tally["files opened"] += 1

    async def _look(self, _):
        await self._about_some_message(mail.Status)

    async def _cancel(self, _):
        await self._about_some_message(mail.Cancel, "cancel_asked")

    async def _retry(self, _):
        expired = [
            one for one, entry in self.checker.mail.items() if entry.deadline <= self._senders[one][0].latest
        ]
        await self._about_some_message(mail.Retry, "unordered", expired)

    async def _about_some_message(self, kind, flag=None, among=None):
        if not (among := list(self._senders) if among is None else among):
            return
        message_id = self.rng.choice(among[self.rng.choice([0, -3, -1]) :])
        host = self._senders[message_id][0]
        if flag:
            setattr(self.checker.mail[message_id], flag, True)
        status = await host.call(kind(f"{host.name}/{message_id}", owner=True))
        self.note(
            kind.__name__.lower(),
            message_id,
            [(one["state"], one["uncertain"]) for one in status["recipients"]],
        )
        self.checker.claimed(status, clock=host.latest, at_rest=True)

    async def _remove_mailbox(self, host):
        agent = self.rng.choice(AGENTS)
        self._generations[host, agent] += 1
        self.checker.absent.add((host.name, agent))
        await host.call(agents.RemoveAgent(agent))
        self.note("removed", host.name, agent)
        self.tally["removals"] += 1
        await trio.sleep(self.rng.choice([0, 5]))
        self._generations[host, agent] += 1
        await host.agent(agent)

    async def _remove_peer(self, host):
        other = self._other(host)
        self.checker.severed.add((host.name, other.name))
        self.routes.removing(host, other)
        await host.call(hosts.RemovePeer(other.name))
        self.note("unpaired", host.name, other.name)
        self.tally["removals"] += 1
        await trio.sleep(self.rng.choice([0, 5, 60]))
        await host.call(hosts.AddPeer(self._cards[other], hosts.Terms()))
        await self.routes.set_terms(host)

    # What goes wrong

    async def _crash(self, host):
        """Now, or around one of its next commits."""
        self.note("crash", host.name)
        if self.rng.random() < 0.7:
            host.fates += [None] * self.rng.randint(0, 3) + [self.rng.choice(["die before", "die after"])]
        elif host.up:
            host.die()

    async def _fail_commits(self, host):
        self.note("fail commits", host.name)
        if self.rng.random() < 0.6:
            host.fates += self.rng.choices([None, "fail"], k=4)
            return
        host.disk_full = True
        await trio.sleep(self.rng.choice([0.5, 10, 60]))
        host.disk_full = False

    async def _partition(self, host):
        other = self._other(host)
        self.note("partition", host.name, other.name)
        self.tally["partitions"] += 1
        self.rng.choice([self.cluster.net.partition] * 3 + [self.cluster.net.block_dials])(host.ip, other.ip)

    async def _heal(self, host):
        for other in self.hosts:
            if not self.routes.keeps_apart(host, other):
                self.cluster.net.heal(host.ip, other.ip)

    async def _cut(self, host):
        self.cluster.net.cut(host.ip, self._other(host).ip)

    async def _lose_frames(self, _):
        self.cluster.losing = 0.2
        await trio.sleep(self.rng.choice([1, 10]))
        self.cluster.losing = 0

    async def _repeat_frame(self, _):
        """Any frame ever sent comes again, out of its turn, even if it was lost the first time."""
        if self.cluster.frames:
            await self._stray(*self.rng.choice(self.cluster.frames[self.rng.choice([0, -10]) :]))

    async def _stray(self, source, target, signed):
        if target.up and source.id in target.node.hosts:
            for message_id in self._missing(target, signed):
                self.checker.mail[message_id].unordered = True
            self.note("repeat", source.name, target.name, len(signed))
            self.tally["repeated frames"] += 1
            with contextlib.suppress(records.ProtocolError), target.serving():
                await source.offer(target, *signed)

    def _missing(self, host, signed):
        mail = [record for record in map(records.read, signed) if isinstance(record, records.Message)]
        return [one.id for one in mail if not self.checker.has_arrived(one.id, host.name)]

    async def _jump_clock(self, host):
        """One host sleeps or has its clock set, or time passes for all."""
        seconds = self.rng.choice([-HOUR, 60, HOUR, DAY, 71 * HOUR, 4 * DAY])
        self.note("jump", host.name, seconds)
        self.tally["clock jumps"] += 1
        for one in [host] if self.rng.random() < 0.5 else self.hosts:
            one.now()
            one.skew += seconds
            for message_id, (origin, *_) in self._senders.items():
                if origin is one and seconds < 0 and self.checker.mail[message_id].ended is None:
                    self.checker.mail[message_id].deadline += 1000 * seconds

    def _other(self, host):
        return self.rng.choice([one for one in self._favourites if one is not host])

    # Calm

    async def _settle(self):
        self.note("calm")
        self.routes.calm_down()
        self.cluster.losing = 0
        for host in self.hosts:
            host.fates.clear()
            await self._heal(host)
        while not all(host.up for host in self.hosts):
            await trio.sleep(5)
        for host in self.hosts:
            present = {one["name"] for one in (await host.call(agents.ListAgents()))["items"]}
            for agent in (agent for agent in AGENTS if agent not in present):
                await host.agent(agent)
            for other in self.hosts:
                if other is not host and other.id not in host.node.hosts:
                    await host.call(hosts.AddPeer(self._cards[other], hosts.Terms()))
            await self.routes.set_terms(host)
        await self._come_to_rest()

    async def _bring_back(self):
        """What never arrived turns up: after its mail has expired, or was cancelled."""
        await self.routes.bring_back()
        for source, target, signed in list(self.cluster.frames):
            if self._missing(target, signed):
                await self._stray(source, target, signed)
        await self._come_to_rest()

    async def _come_to_rest(self):
        # Nothing is nudged: backoff alone has to bring every link and deferred record back.
        deadline = trio.current_time() + 6 * HOUR
        pause = 2
        while not await self._is_at_rest() and trio.current_time() < deadline:
            await trio.sleep(pause)
            pause = min(2 * pause, 300)
            self.tally["rounds to settle"] += 1
            if self.checker.violations:
                break
        for host in self.hosts:
            if owed := self.checker.owed(host.name):
                self.checker.violations.append(("unsettled", host.name, f"{owed} records are unconfirmed"))
        for route, count in (await self.routes.holding()).items():
            self.checker.violations.append(("unsettled", route, f"{count} parcels are uncollected"))

    async def _is_at_rest(self):
        resting = not await self.routes.holding()
        for host in self.hosts:
            for (agent,) in await host.sql(_WITH_MAIL):
                await self._take(host, agent, mail.Fetch([]))
                resting = False
            moving = await host.sql("SELECT 1 FROM deliveries WHERE state IN ('waiting', 'cancel_pending')")
            resting = resting and not moving and not self.checker.owed(host.name)
        return resting

    async def _judge(self):
        statuses = {message_id: await self._last_status(message_id) for message_id in self.checker.mail}
        self.checker.finish(statuses, {host.name: host.latest for host in self.hosts})
        self._check_told(statuses)
        return statuses

    async def _last_status(self, message_id):
        host = self._senders[message_id][0]
        try:
            return await host.call(mail.Status(f"{host.name}/{message_id}", owner=True))
        except AxError:
            return None

    def _check_told(self, statuses):
        for message_id, status in statuses.items():
            host, agent, generation = self._senders[message_id]
            given_up = status and any(one["state"] in ("expired", "failed") for one in status["recipients"])
            if (
                given_up
                and agent
                and generation == self._generations[host, agent]
                and not self.checker.mail[message_id].told
            ):
                self.checker.violations.append(
                    ("untold", message_id, "its sender never heard that it was given up")
                )
