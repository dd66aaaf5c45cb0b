"""Holds the hosts of a fleet to the roster's rules. Like `checker.py`, it imports nothing of ax.

It reads a host's store after each commit, and works out for itself what the stored records mean.
"""

import contextlib
import itertools
import sqlite3
from typing import NamedTuple

from tests.programs.roster_model import Model

KINDS = ("divided", "intruder", "missing peer", "heeded", "forgotten", "lost", "unsettled")

_TAKEN = """
SELECT origin, 'message ' || id FROM messages
UNION ALL SELECT host, 'listing ' || counter FROM listings
"""
_SPONSOR = """
SELECT json_extract(value, '$.sponsor') FROM facts
WHERE name = 'fleet' AND json_extract(value, '$.state') = 'joining'
"""
_STATES = "SELECT state FROM messages JOIN deliveries ON message = seq WHERE id = ?"


class _Seen(NamedTuple):
    roster: Model
    taken: frozenset  # Each item is a host, and something of that host's that is stored.


class FleetChecker:
    def __init__(self, stores):
        """`stores` has the path of each host's store, by name."""
        self.violations = []
        self.commits = 0
        self._stores = stores
        self._connections = {}
        self._models = {}
        self._seen = {}
        self._sent = {}  # This maps an accepted message to the names of its two hosts.
        self._estranged = set()  # Each is a name, and the ID of a host that it has had as a peer and dropped.

    def close(self):
        for connection in self._connections.values():
            connection.close()
        self._connections.clear()

    def roster(self, host):
        raws = frozenset(raw for (raw,) in self._query(host, "SELECT record FROM roster"))
        if raws not in self._models:
            self._models[raws] = Model(raws)
        return self._models[raws]

    def members(self, host):
        """Return the role of each member, by ID, if this host takes itself for one."""
        members = self.roster(host).members
        return members if self._id(host) in members else {}

    # What happened

    def accepted(self, message_id, origin, destination):
        self._sent[message_id] = (origin, destination)

    @contextlib.contextmanager
    def revoking(self, host, other):
        """When this block ends, the owner has been told that this host has revoked the other."""
        founding = self.roster(host).founding
        yield
        # The answer waits for confirmations, and meanwhile a host that is out itself may found a new fleet.
        if self.roster(host).founding == founding and self._id(other) not in self.roster(host).expelled:
            self._flag("forgotten", host, f"it said that it revoked {other}, and has no such record")

    def committed(self, host):
        self.commits += 1
        before, now = self._seen.get(host), self._look(host)
        if before and before.roster.founding == now.roster.founding:
            self._check_memory(host, before, now)
            for sender, what in sorted(now.taken - before.taken):
                if sender in before.roster.expelled and sender != self._id(host):
                    self._flag("heeded", host, f"it took {what} from {self._name(sender)}, which is revoked")
        self._check_peers(host, now.roster)

    @contextlib.contextmanager
    def restoring(self, host):
        """During this block, a backup is restored. That may lose mail, and no revocation."""
        before = self._look(host)
        with self.going_back(host):
            yield
        if before.roster.records:
            self._check_memory(host, before, self._seen[host])
            self._check_peers(host, self._seen[host].roster)

    @contextlib.contextmanager
    def going_back(self, host):
        """During this block, the host's store is replaced by an earlier copy."""
        self.close()
        yield
        self._sent = {
            one: ends for one, ends in self._sent.items() if ends[0] != host or self._states(host, one)
        }
        self._look(host)

    # Once faults have stopped and all has had time to settle

    def divided(self):
        """Return the pairs of members whose rosters differ, though neither roster puts either out."""
        return [
            (host, other)
            for host, other in itertools.permutations(self._stores, 2)
            if self._are_fellows(host, other) and self.roster(host).digests != self.roster(other).digests
        ]

    def is_at_rest(self):
        waiting = (
            self._are_fellows(origin, destination) and self._states(origin, one) == ["waiting"]
            for one, (origin, destination) in self._sent.items()
        )
        return not self.divided() and not any(waiting)

    def finish(self):
        for host, other in self.divided():
            self._flag("divided", host, f"its roster is not that of {other}")
        for host in self._stores:
            peers = self._peers(host)
            for member in self.members(host).keys() - {self._id(host)}:
                if not peers.get(member):
                    self._flag("missing peer", host, f"{self._name(member)} is a member, and not its peer")
        for message_id, (origin, destination) in self._sent.items():
            self._check_message(message_id, origin, destination)

    def _check_message(self, message_id, origin, destination):
        sent, got = self._states(origin, message_id), self._states(destination, message_id)
        story = f"it is {sent} at {origin}, and {got} at {destination}"
        if len(sent) != 1 or len(got) > 1:
            self._flag("lost", message_id, story)
        elif self._id(destination) not in self._peers(origin):
            if sent == ["waiting"]:
                self._flag("unsettled", message_id, f"{story}, which is no peer any more")
        elif self._are_fellows(origin, destination):
            parted = {(origin, self._id(destination)), (destination, self._id(origin))} & self._estranged
            if sent == ["waiting"]:
                self._flag("unsettled", message_id, story)
            elif not parted and not sent == got == ["delivered"]:
                self._flag("lost", message_id, story)

    def _are_fellows(self, host, other):
        ours, theirs = self.roster(host), self.roster(other)
        return (
            self._id(other) in self.members(host)
            and self.members(other)
            and ours.founding == theirs.founding
            and self._id(host) in Model(ours.raws | theirs.raws).members
        )

    def _check_memory(self, host, before, now):
        for one in sorted(before.roster.out - now.roster.out):
            self._flag("forgotten", host, f"it knew that {self._name(one)} was out")

    def _check_peers(self, host, roster):
        members, me = self.members(host), self._id(host)
        # A host trusts its sponsor while it joins, which it may do again if its admission is void.
        is_new = not any(one.host == me for one in roster.records)
        sponsors = [] if members or me in roster.out else [one for (one,) in self._query(host, _SPONSOR)]
        for peer, role in self._peers(host).items():
            is_sponsor = is_new or peer in sponsors
            if peer in roster.expelled or (role and not is_sponsor and role != members.get(peer)):
                truth = members.get(peer, "no member")
                self._flag("intruder", host, f"it has {self._name(peer)} as {role or 'paired'}, for {truth}")
        self._estranged.update(
            (host, one) for (one,) in self._query(host, "SELECT id FROM peers WHERE removed")
        )

    def _look(self, host):
        self._seen[host] = _Seen(self.roster(host), frozenset(self._query(host, _TAKEN)))
        return self._seen[host]

    def _states(self, host, message_id):
        return [state for (state,) in self._query(host, _STATES, message_id)]

    def _peers(self, host):
        return dict(self._query(host, "SELECT id, member_role FROM peers WHERE NOT removed"))

    def _id(self, host):
        return self._query(host, "SELECT value FROM facts WHERE name = 'host'")[0][0]

    def _name(self, host_id):
        return next(host for host in self._stores if self._id(host) == host_id)

    def _flag(self, *violation):
        if violation not in self.violations:
            self.violations.append(violation)

    def _query(self, host, statement, *values):
        if host not in self._connections:
            self._connections[host] = sqlite3.connect(f"file:{self._stores[host]}?mode=ro", uri=True)
        return self._connections[host].execute(statement, values).fetchall()
