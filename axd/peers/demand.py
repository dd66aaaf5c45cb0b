"""Decides which members of a fleet keep a standing link, and links to the others while they are used."""

import functools
import math
from collections.abc import Callable

import trio

from axd.delivery.core import Core
from axd.peers.exchange import bookmarks
from axd.peers.roster import news
from axd.store.facts import Fleet
from axd.store.hosts.peers import Peer
from axd.store.mail import outbox, outgoing
from axd.store.writer import Transaction
from crypto.records import BookmarkCheck, Listing

_STANDING_LINKS = 8
_OPENING_SECONDS = 3
_IDLE_SECONDS = 30
# In a larger fleet, a list of mailboxes waits for a link, or each new mailbox would open one to every member.
_LISTINGS_DIAL_UP_TO = 32


def on_demand(fleet: Fleet | None, paired: list[Peer]) -> set[str]:
    """Return the members that get no standing link from this host.

    Every member chooses the same carriers and own hosts, so that news of the roster reaches all of them. A
    worker may have no way to dial a host that can dial it, so a few workers get a standing link too.
    """
    if fleet is None or not fleet.is_member:
        return set()
    members = sorted(
        (peer for peer in paired if peer.member_role), key=lambda peer: (not peer.is_carrier, peer.id)
    )
    central = [peer.id for peer in members if peer.is_carrier or peer.member_role == "own"]
    workers = [peer for peer in members if peer.member_role == "worker" and not peer.is_carrier]
    workers.sort(key=lambda peer: not peer.member_addresses)
    dialled = [peer.id for peer in workers if peer.member_addresses or fleet.role == "own"]
    chosen_carriers = {peer.via for peer in paired}
    standing = {*[*central, *dialled][:_STANDING_LINKS], *chosen_carriers}
    return {peer.id for peer in members} - standing


class Demand:
    """Knows which of the on-demand members are in use."""

    def __init__(self, tell_network: Callable[[str, bool], None]) -> None:
        self.hosts: set[str] = set()
        self.last_use: dict[str, float] = {}
        self._opening_until: dict[str, float] = {}
        self._tell_network = tell_network

    def use(self, host: str) -> None:
        if host in self.hosts:
            if host not in self.last_use:
                self._opening_until[host] = trio.current_time() + _OPENING_SECONDS
                self._tell_network(host, True)
            self.last_use[host] = trio.current_time()

    def release(self, host: str) -> None:
        del self.last_use[host]
        self._tell_network(host, False)

    def missed(self, host: str) -> None:
        self._opening_until.pop(host, None)

    def opening_until(self, host: str) -> float:
        """Return until when a link to this member is worth waiting for."""
        if host in self.hosts and host not in self.last_use:
            return trio.current_time() + _OPENING_SECONDS
        return self._opening_until.get(host, -math.inf)


async def run(core: Core, demand: Demand) -> None:
    """Use the link to each member that is owed something, and let it go once it has been idle for a while."""

    def owed(tx: Transaction, hosts: set[str]) -> list[str]:
        # Records of these kinds wait for a link, and open none. Every new link causes a greeting and a check
        # of a bookmark, so if those opened one, two members would reopen theirs for ever.
        quiet = [bookmarks.GREETING, BookmarkCheck.KIND.decode(), news.ROUTINE, news.DIGEST]
        quiet += [Listing.KIND.decode()] if len(demand.hosts) > _LISTINGS_DIAL_UP_TO else []
        return [
            host
            for host in sorted(hosts)
            if outgoing.waiting(tx, host, 0, 1) or outbox.owes_other_than(tx, host, quiet)
        ]

    considered: set[str] = set()
    with core.signals.watch(("outbox", ""), ("rewind", ""), ("demand", "")) as watch:
        while True:
            now, stirred = trio.current_time(), {host for _, host in watch.take()}
            # The end of a link stirs its outbox too, and that is no use of it.
            for host in (stirred & demand.last_use.keys()).intersection(core.reach.links):
                demand.use(host)
            idle = {host for host, at in demand.last_use.items() if at + _IDLE_SECONDS <= now}
            doubtful = (
                (stirred - demand.last_use.keys()) | (demand.hosts - considered) | idle
            ) & demand.hosts
            considered = set(demand.hosts)
            busy = await core.store.insist(functools.partial(owed, hosts=doubtful)) if doubtful else []
            for host in busy:
                demand.use(host)
            for host in sorted(idle):
                if demand.last_use[host] + _IDLE_SECONDS <= now:
                    demand.release(host)
            with trio.move_on_at(min(demand.last_use.values(), default=math.inf) + _IDLE_SECONDS):
                await watch.stirred()
