"""These steps do what the owner of a fleet does, and what a thief does with one of its hosts."""

import contextlib
import itertools
import types
from unittest import mock

import trio

from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.requests import fleet, mail
from axd.archive.restoring import restore
from crypto.codec import ProtocolError
from tests.programs.simulation.world import AGENTS, Dead
from tests.support.archive import backed_up, put_back


class FleetSteps:
    def __init__(self, scene):
        self._scene, self._rng, self._checker = scene, scene.rng, scene.checker
        self._backups = itertools.count()

    async def send(self, host):
        peers = [one for one in self._scene.hosts if one is not host and one.id in self._members(host)]
        other, message_id = self._rng.choice([*peers, self._scene.other(host)]), new_id("m")
        draft = mail.Draft(message_id, f"body of {message_id}", f"{other.id}/{AGENTS[0]}")
        [sent] = await host.call(mail.Send([draft], settle=False), agent=AGENTS[0])
        self._checker.accepted(message_id, host.name, other.name)
        self._count("messages", message_id, host.name, other.name, sent["state"])

    async def join(self, host):
        await self._bring_in(self._mostly_own(host))

    async def _bring_in(self, host):
        """Bring in a host that is in no fleet. If this one is in none either, they found a new one."""
        if outside := [one for one in self._scene.hosts if one is not host and not self._members(one)]:
            fresh = [one for one in outside if not self._checker.roster(one.name).records]
            await self.admit(host, self._rng.choice(fresh or outside), worker=self._rng.random() < 0.4)

    async def admit(self, host, joiner, *, worker):
        made = await host.call(fleet.MakeJoinToken(worker))
        joined = await joiner.call(fleet.JoinFleet(made["token"]))
        self._count("joins", host.name, joiner.name, joined["role"])

    async def rename(self, host):
        await self._rename(self._mostly_own(host))

    async def _rename(self, host):
        if target := self._victim(host):
            await host.call(fleet.SetMember(target.id, name=f"{target.name}{self._rng.randrange(3)}"))
            self._count("settings", host.name, target.name)

    async def revoke(self, host):
        await self._revoke(self._mostly_own(host))

    async def _revoke(self, host, target=None):
        if target := target or self._victim(host):
            with self._checker.revoking(host.name, target.name):
                await host.call(fleet.RevokeMembers([target.id]))
            self._count("revocations", host.name, target.name)

    async def leave(self, host):
        if host is not self._scene.routes.carrier:
            left = await host.call(fleet.LeaveFleet())
            self._count("leaves", host.name, left["told"])

    async def steal(self, host):
        """Revoke an own host that goes on writing and admitting, beside a member that has not heard yet."""
        host = self._mostly_own(host)
        if (thief := self._victim(host, "own")) is None:
            return
        near = {thief, self._scene.other(host), *(one for one in self._scene.hosts if not self._members(one))}
        ends = [(one.ip, other.ip) for one in self._scene.hosts for other in near if one not in near]
        for pair in ends:
            self._scene.cluster.net.partition(*pair)
        self._count("thefts", thief.name)
        try:
            await self._revoke(host, thief)
            for step in (
                self.send,
                self._bring_in,
                self._rename,
                self.send,
                self._rng.choice([self._revoke, self.send]),
            ):
                with contextlib.suppress(AxError, Dead):
                    await step(thief)
            await trio.sleep(self._rng.choice([1, 20]))
        finally:
            self._scene.routes.heal_all()

    async def repeat_frame(self, _):
        """A frame comes late, as on a link that is still closing when its host is revoked."""
        if frames := self._scene.cluster.frames:
            removed = [one for one in frames if one[1].up and one[0].id not in one[1].core.reach.paired]
            source, target, signed = self._rng.choice((removed or frames)[-10:])
            with contextlib.suppress(ProtocolError), target.serving():
                if await target.sql("SELECT 1 FROM peers WHERE id = ?", source.id):
                    self._count("repeated frames", source.name, target.name)
                    await source.offer(target, *signed)

    async def restore(self, host):
        """Make a backup, and restore it later, as `ax admin restore` does while the daemon is down."""
        if not host.up:
            return
        backup = backed_up(host, f"backup-{next(self._backups)}")
        await trio.sleep(self._rng.choice([1, 10, 60]))
        if not host.up:
            return
        back = trio.Event()

        def put():
            clock = types.SimpleNamespace(time_ns=lambda: host.now() * 10**6)
            with self._checker.restoring(host.name), mock.patch.object(restore, "time", clock):
                put_back(host.home, backup)
            self._scene.cluster.forget_frames_of(host)
            self._count("restores", host.name)
            back.set()

        host.while_down.append(put)
        host.die()
        await back.wait()

    def _members(self, host):
        return self._checker.members(host.name)

    def _mostly_own(self, host):
        """Other hosts can only be refused, which a few tries are enough to show."""
        own = [one for one in self._scene.hosts if one.up and self._members(one).get(one.id) == "own"]
        return self._rng.choice(own) if own and self._rng.random() < 0.8 else host

    def _victim(self, host, role=None):
        """Choose another member. The carrier is spared, since some pair may have no other way."""
        members, spared = self._members(host), (host, self._scene.routes.carrier)
        fitting = [one for one in self._scene.hosts if one.id in members and role in (None, members[one.id])]
        return self._rng.choice([one for one in fitting if one not in spared] or [None])

    def _count(self, what, *details):
        self._scene.tally[what] += 1
        self._scene.note(what, *details)
