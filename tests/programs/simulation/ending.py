"""A run ends in calm: every fault is mended, the mail comes to rest, and the checker judges it."""

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import agents, hosts, mail
from tests.programs.checker import OF_TASKS
from tests.programs.simulation.scene import HOUR
from tests.programs.simulation.world import AGENTS

_WITH_MAIL = "SELECT DISTINCT name FROM mailboxes JOIN deliveries ON mailbox = id WHERE unread"
_MOVING = "SELECT 1 FROM deliveries WHERE state IN ('waiting', 'cancel_pending')"


class Ending:
    def __init__(self, scene, users, faults, work=None):
        self._scene, self._rng, self._checker = scene, scene.rng, scene.checker
        self._users, self._faults, self._work = users, faults, work

    async def settle(self):
        self._scene.note("calm")
        self._scene.routes.calm_down()
        self._scene.cluster.losing = 0
        for host in self._scene.hosts:
            host.fates.clear()
            await self._faults.heal(host)
        while not all(host.up for host in self._scene.hosts):
            await trio.sleep(5)
        for host in self._scene.hosts:
            present = {one["name"] for one in (await host.call(agents.ListAgents()))["items"]}
            for agent in (agent for agent in AGENTS if agent not in present):
                await host.agent(agent)
            for other in self._scene.hosts:
                if other is not host and other.id not in host.core.reach.paired:
                    await host.call(hosts.AddPeer(self._scene.cards[other], hosts.Terms()))
            await self._scene.routes.set_terms(host)
        if self._work:
            await self._work.finish()
        await trio.sleep(HOUR if self._scene.tally["rollbacks"] else 0)
        self._checker.caught_up()
        await self._come_to_rest()

    async def bring_back(self):
        """What never arrived turns up: after its mail has expired, or was cancelled."""
        await self._scene.routes.bring_back()
        for source, target, signed in list(self._scene.cluster.frames):
            if self._faults.missing(target, signed):
                await self._faults.stray(source, target, signed)
        await self._come_to_rest()

    async def _come_to_rest(self):
        # Nothing is nudged: backoff alone has to bring every link and deferred record back.
        deadline = trio.current_time() + 6 * HOUR
        pause = 2
        while not await self._is_at_rest() and trio.current_time() < deadline:
            await trio.sleep(pause)
            pause = min(2 * pause, 300)
            self._scene.tally["rounds to settle"] += 1
            if self._checker.violations:
                break
        for host in self._scene.hosts:
            if owed := self._checker.owed(host.name):
                self._checker.violations.append(("unsettled", host.name, f"{owed} records are unconfirmed"))
        for route, count in (await self._scene.routes.holding()).items():
            self._checker.violations.append(("unsettled", route, f"{count} parcels are uncollected"))

    async def _is_at_rest(self):
        if self._work:
            await self._work.finish()
        resting = not await self._scene.routes.holding()
        for host in self._scene.hosts:
            for (agent,) in await host.sql(_WITH_MAIL):
                if agent.startswith(OF_TASKS):
                    await self._work.empty(host, agent)
                else:
                    await self._users.take(host, agent, mail.Fetch([]))
                resting = False
            moving = await host.sql(_MOVING)
            resting = resting and not moving and not self._checker.owed(host.name)
        return resting

    async def judge(self):
        statuses = {message_id: await self._last_status(message_id) for message_id in self._checker.mail}
        self._checker.finish(statuses, {host.name: host.latest for host in self._scene.hosts})
        self._check_told(statuses)
        if self._work:
            await self._work.judge()
        return statuses

    async def _last_status(self, message_id):
        host = self._scene.senders[message_id][0]
        try:
            return await host.call(mail.Status(f"{host.name}/{message_id}", owner=True))
        except AxError:
            return None

    def _check_told(self, statuses):
        for message_id, status in statuses.items():
            host, agent, generation = self._scene.senders[message_id]
            given_up = status and any(one["state"] in ("expired", "failed") for one in status["recipients"])
            if (
                given_up
                and agent
                and generation == self._scene.generations[host, agent]
                and not self._checker.mail[message_id].told
            ):
                self._checker.violations.append(
                    ("untold", message_id, "its sender never heard that it was given up")
                )
