"""The faults of a chaos run. Each is counted only once it is seen to have taken effect."""

import collections
import contextlib
import itertools
import json
import math
import random
import signal

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import mail
from tests.programs.chaos.fleet import SUBNET
from tests.programs.chaos.hosts import Failed, sent_by, until
from tests.programs.chaos.mail import AGENT, SCOUT
from tests.programs.chaos.tasks import LEASE_SECONDS
from transport.endpoints import DEFAULT_PORT

KILL = "kill -9"
KILL_AT_WORK = "kill -9 as the store was being written"
PARTITION, LOSS, MOVE, FULL_DISK = "partitions", "spells of packet loss", "address changes", "full disks"
KILL_QUEUE, KILL_CARRIER = "kill -9 of the queue's host", "kill -9 of the carrier"
KILL_HUB, KILL_TAKER, CUT = "kill -9 of the hub", "kill -9 of a taker", "times the queue was cut off"

_KILLS_FOR_EACH = {PARTITION: 20, LOSS: 20, MOVE: 25, FULL_DISK: 50, KILL_HUB: 20}
_IN_1000_TASKS = {KILL_TAKER: 12, CUT: 3}
_MOST_DOWN = 2
_OUTAGE_SECONDS = (2, 7)  # either side of the time in which a busy link is given up
_PROBE_BYTES = 512 * 1024


def planned(plan):
    """Return how often each fault has to take effect. With no kills there is no fault at all."""
    kills, tasks = plan.kills, plan.tasks if plan.kills else 0
    return (
        {KILL: kills, KILL_AT_WORK: kills // 2}
        | dict.fromkeys((KILL_QUEUE, KILL_CARRIER), kills // (2 * plan.hosts))
        | {kind: math.ceil(kills / each) for kind, each in _KILLS_FOR_EACH.items()}
        | {kind: math.ceil(tasks * count / 1000) for kind, count in _IN_1000_TASKS.items()}
    )


class Faults:
    def __init__(self, fleet, traffic, work, checker, tally):
        self._fleet = fleet
        self._hosts = fleet.hosts
        self._traffic = traffic
        self._work = work
        self._checker = checker
        self._tally = tally
        self._numbers = itertools.cycle(range(20, 250))

    async def inject(self, plan, tasks):
        """Release the mail and these tasks in a part for each kill, so that neither outruns the other."""
        rng, counts, kills = random.Random(f"kills {plan.seed}"), planned(plan), plan.kills
        network, disk, hub, takers = (trio.Semaphore(1) for _ in range(4))
        kinds = {
            PARTITION: (self._partition, network, 0),
            LOSS: (self._lose_packets, network, 1 / 3),
            MOVE: (self._move, network, 2 / 3),
            CUT: (self._cut_off_queue, network, 1 / 2),
            FULL_DISK: (self._fill_disk, disk, 1 / 2),
            KILL_HUB: (self._kill_hub, hub, 1 / 4),
            KILL_TAKER: (self._work.kill_taker, takers, 1 / 2),
        }
        due = collections.defaultdict(list)
        for kind, (fault, turn, phase) in kinds.items():
            for number in range(counts[kind]):
                due[int((number + phase) * kills / counts[kind])].append((kind, fault, turn))
        async with trio.open_nursery() as nursery:
            for step in range(kills):
                await self._work.release((tasks + step) // kills)
                for kind, fault, turn in due[step]:
                    await turn.acquire()
                    nursery.start_soon(self._episode, kind, fault, turn, random.Random(rng.random()))
                victim = rng.choice(await until("a daemon to kill", self._victims))
                await self._traffic.release((plan.messages + step) // kills, victim)
                await self._kill(victim, rng)
        if not kills:
            await self._work.release(tasks)
            await self._traffic.release(plan.messages, self._hosts[0])

    async def _episode(self, kind, fault, turn, rng):
        await fault(rng)
        self._tally[kind] += 1
        turn.release()

    async def _victims(self):
        """Return those that have been killed least, among the hosts that can be killed now."""
        running = [host for host in self._hosts if host.running.is_set()]
        if len(self._hosts) - len(running) >= _MOST_DOWN:
            return []
        free = [host for host in running if not host.spared]
        return [host for host in free if host.kills <= min(one.kills for one in free) + 1]

    async def _kill(self, host, rng):
        """In one of the next few writes to its log, or just after: between a commit and its answer."""
        await trio.sleep(rng.uniform(0, 0.1))
        writes = 0
        with trio.move_on_after(1):
            for _ in range(rng.randint(1, 4)):
                before = host.last_write()
                while host.last_write() == before:
                    await trio.sleep(0.002)
                writes += 1
                written = trio.current_time()
        if host.spared:  # by a fault that began meanwhile
            await self._kill(rng.choice(await until("a daemon to kill", self._victims)), rng)
            return
        process = host.process
        host.kill()
        self._tally[KILL_AT_WORK] += bool(writes) and trio.current_time() - written < 0.05
        # While the checker has a store open, the next daemon would not have to recover its log.
        self._checker.close()
        if await process.wait() == -signal.SIGKILL:
            self._tally[KILL] += 1
            self._tally[KILL_QUEUE] += host is self._fleet.queue_host
            self._tally[KILL_CARRIER] += host is self._fleet.carrier

    async def _kill_hub(self, rng):
        hub = self._fleet.hub
        if not await trio.to_thread.run_sync(hub.kill):
            raise Failed(f"the hub ended before it was killed:\n{hub.server.log[-2000:]}")
        await trio.sleep(rng.uniform(0, 2))
        await trio.to_thread.run_sync(hub.server.start)

    async def _partition(self, rng):
        """Both sides still reach the hub, and one of them has the carrier."""
        hosts = rng.sample(self._hosts, len(self._hosts))
        cut = rng.randint(1, len(hosts) // 2)
        sides = hosts[:cut], hosts[cut:]
        rules = {host: sent_by(far) for near, far in (sides, sides[::-1]) for host in near}
        await self._drop(rules, *rng.choice(self._fleet.linking(*sides)), rng.uniform(*_OUTAGE_SECONDS))

    async def _lose_packets(self, rng):
        rule = f'iifname "eth0" numgen random mod 100 < {rng.choice([5, 15, 30])}'
        ends = rng.choice(self._fleet.linking(self._hosts, self._hosts))
        await self._drop(dict.fromkeys(self._hosts, rule), *ends, rng.uniform(*_OUTAGE_SECONDS))

    async def _cut_off_queue(self, rng):
        """Nothing reaches the queue's host, by link or by route, for less or more than a lease."""
        host, seconds = self._fleet.queue_host, rng.uniform(LEASE_SECONDS / 2, 2 * LEASE_SECONDS)
        await self._drop({host: 'iifname "eth0"'}, self._fleet.carrier, host, seconds)

    async def _drop(self, rules, origin, target, seconds):
        if origin is self._fleet.worker:  # Its disk may be full, and is freed only once it can be reached.
            origin, target = target, origin

        async def dropped():
            await self._probe(origin, target)
            return sum([await host.dropped() for host in rules])

        async with contextlib.AsyncExitStack() as stack:
            for host, rule in rules.items():
                await stack.enter_async_context(host.dropping("input", rule))
            await trio.sleep(seconds)
            count = await until("a packet to be dropped", dropped)
            self._tally["packets dropped"] += count

    async def _move(self, rng):
        """Its own dials are barred, so that only mDNS can tell a host with no route to it where it now is."""
        host, witness = rng.sample(rng.choice(self._fleet.without_route), 2)
        async with _sparing(host), host.dropping("output", f"tcp dport {DEFAULT_PORT}"):
            await trio.to_thread.run_sync(host.port.set_address, f"{SUBNET}.{next(self._numbers)}")
            await self._arrival(witness, await self._probe(witness, host), f"{host.name} at its new address")

    async def _fill_disk(self, _):
        host, witness = self._fleet.worker, self._fleet.hubless

        # The store's log has room of its own, which has to be used up first.
        async def held_back():
            host.fill_disk()
            probe = await self._probe(witness, host, SCOUT, _PROBE_BYTES)
            status = await self._watch(
                witness,
                probe,
                f"{witness.name} to show that the disk of {host.name} is full",
                lambda status: status["state"] != "waiting" or "is full" in (status["reason"] or ""),
            )
            return status["state"] == "waiting" and probe

        async def refused():
            host.fill_disk()
            draft = self._traffic.draft(host, [witness.name], _PROBE_BYTES)
            with host.client(AGENT) as client:
                try:
                    await client.once(mail.Send([draft], settle=False))
                except AxError as error:
                    if (error.code, error.stored) != ("disk_full", False):
                        raise Failed(f"a full disk was shown as {json.dumps(error.as_dict())}") from error
                    self._checker.refused(draft.id)
                    return True
            self._checker.accepted(draft.id)
            return False

        async with _sparing(host):
            probe = await until(f"the disk of {host.name} to hold mail back", held_back)
            await until(f"{host.name} to refuse a send", refused)
            host.free_disk()
            await self._arrival(witness, probe, f"{host.name} once its disk had room")

    async def _probe(self, origin, target, agent=AGENT, padding=0):
        draft = self._traffic.draft(origin, [target.name], padding)
        with origin.client(agent) as client:
            await self._traffic.send(origin, client, [draft])
        self._tally["probes"] += 1
        return draft.id

    async def _arrival(self, origin, probe, where):
        what = f"mail from {origin.name} to reach {where}"
        await self._watch(origin, probe, what, lambda status: status["state"] in ("delivered", "fetched"))

    async def _watch(self, origin, probe, what, wanted):
        async def look():
            status = await self._traffic.status(origin, client, probe)
            return wanted(status) and status

        with origin.client() as client:
            return await until(what, look, pause=0.1)


@contextlib.asynccontextmanager
async def _sparing(host):
    """No kill for this host, whose daemon has to get over the fault without a restart."""
    host.spared += 1
    await host.running.wait()
    yield
    host.spared -= 1
