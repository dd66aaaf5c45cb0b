"""The faults of a chaos run. Each is counted only once it is seen to have taken effect."""

import contextlib
import itertools
import json
import math
import random
import signal

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import mail
from tests.programs.chaos.hosts import Failed, until
from tests.programs.chaos.mail import AGENT, SCOUT
from transport.endpoints import DEFAULT_PORT

KILL = "kill -9"
KILL_AT_WORK = "kill -9 as the store was being written"
PARTITION, LOSS, MOVE, FULL_DISK = "partitions", "spells of packet loss", "address changes", "full disks"
SUBNET = "10.7.0"

_KILLS_FOR_EACH = {PARTITION: 20, LOSS: 20, MOVE: 25, FULL_DISK: 50}
_MOST_DOWN = 2
_OUTAGE_SECONDS = (2, 7)  # either side of the time in which a busy link is given up
_PROBE_BYTES = 512 * 1024


def planned(kills):
    return {KILL: kills, KILL_AT_WORK: kills // 2} | {
        kind: math.ceil(kills / each) for kind, each in _KILLS_FOR_EACH.items()
    }


class Faults:
    def __init__(self, hosts, traffic, checker, tally, seed):
        """The last host has the small disk."""
        self._hosts = hosts
        self._traffic = traffic
        self._checker = checker
        self._tally = tally
        self._seed = seed
        self._numbers = itertools.cycle(range(20, 250))

    async def inject(self, kills, messages):
        """Release the mail in as many parts as there are kills, so that neither outruns the other."""
        rng, plan = random.Random(f"kills {self._seed}"), planned(kills)
        network, disk = trio.Semaphore(1), trio.Semaphore(1)
        kinds = {
            PARTITION: (self._partition, network, 0),
            LOSS: (self._lose_packets, network, 1 / 3),
            MOVE: (self._move, network, 2 / 3),
            FULL_DISK: (self._fill_disk, disk, 1 / 2),
        }
        due = [
            (int((number + phase) * kills / plan[kind]), kind, fault, turn)
            for kind, (fault, turn, phase) in kinds.items()
            for number in range(plan[kind])
        ]
        async with trio.open_nursery() as nursery:
            for step in range(kills):
                for _, kind, fault, turn in (one for one in due if one[0] == step):
                    await turn.acquire()
                    nursery.start_soon(self._episode, kind, fault, turn, random.Random(rng.random()))
                victim = rng.choice(await until("a daemon to kill", self._victims))
                await self._traffic.release((messages + step) // kills, victim)
                await self._kill(victim, rng)
        if not kills:
            await self._traffic.release(messages, self._hosts[0])

    async def _episode(self, kind, fault, turn, rng):
        await fault(rng)
        self._tally[kind] += 1
        turn.release()

    async def _victims(self):
        running = [host for host in self._hosts if host.running.is_set()]
        if len(self._hosts) - len(running) >= min(_MOST_DOWN, len(self._hosts) // 2):
            return []
        return [host for host in running if not host.spared]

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
        self._tally[KILL] += await process.wait() == -signal.SIGKILL

    async def _partition(self, rng):
        hosts = rng.sample(self._hosts, len(self._hosts))
        cut = rng.randint(1, len(hosts) // 2)
        sides = hosts[:cut], hosts[cut:]
        # By hardware address, which also cuts IPv6 and multicast.
        rules = {
            host: f"ether saddr {{ {', '.join(other.port.mac for other in far)} }}"
            for near, far in (sides, sides[::-1])
            for host in near
        }
        await self._drop(rules, hosts[0], hosts[-1], rng)

    async def _lose_packets(self, rng):
        rule = f'iifname "eth0" numgen random mod 100 < {rng.choice([5, 15, 30])}'
        await self._drop(dict.fromkeys(self._hosts, rule), *rng.sample(self._hosts, 2), rng)

    async def _drop(self, rules, origin, target, rng):
        async def dropped():
            await self._probe(origin, target)
            return sum([await host.dropped() for host in rules])

        async with contextlib.AsyncExitStack() as stack:
            for host, rule in rules.items():
                await stack.enter_async_context(host.dropping("input", rule))
            await trio.sleep(rng.uniform(*_OUTAGE_SECONDS))
            count = await until("a packet to be dropped", dropped)
            self._tally["packets dropped"] += count

    async def _move(self, rng):
        """Its own dials are barred, so that only mDNS can tell another host where it now is."""
        host, witness = rng.sample(self._hosts, 2)
        async with _sparing(host), host.dropping("output", f"tcp dport {DEFAULT_PORT}"):
            await trio.to_thread.run_sync(host.port.set_address, f"{SUBNET}.{next(self._numbers)}")
            await self._arrival(witness, await self._probe(witness, host), f"{host.name} at its new address")

    async def _fill_disk(self, rng):
        host = self._hosts[-1]
        witness = rng.choice(self._traffic.others(host))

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
