"""Makes the daemon's checks for `ax doctor`: store, keys, network, hubs, peers, notices and sessions."""

import os
import shlex
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import trio
from sqlalchemy.exc import DBAPIError

from ax.protocol import VERSION, limits
from ax.protocol.results import Check
from ax_platform import system
from axd.base.local_host import LocalHost
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.reach import Unanswered, carrier_of
from axd.fleet import commands
from axd.owner import disk_health, workspace_health
from axd.peers.routes.hub_reconnect import HubPool
from axd.sessions.attaching import SessionTracker
from axd.store import facts
from axd.store.hosts import mailboxes, pauses, peers
from axd.store.mail import deliveries, outgoing
from axd.store.opening import connect
from axd.store.writer import RECOVERY, Transaction
from crypto.identity import KEY_FILE, DamagedIdentity, load_identity
from registry.harnesses import Session
from transport.network import Network

_COUNTED = 1000  # A longer queue is not counted to its end, which would hold up other requests.


async def check_health(core: Core, tracker: SessionTracker, network: Network, pool: HubPool) -> list[Check]:
    checks = await core.local.offload(lambda: [*_store(core.local), *_keys(core.local)])
    checks += [_network(network), *_hubs(pool)]
    silent = await _silent_on_routes(core)
    checks += await core.store.run(lambda tx: [*_peers(core, tx, silent), *_notices(tx), *_pauses(tx)])
    checks += await workspace_health.checks(core)
    checks += _sessions(*await tracker.discover())
    return checks + [_check(name, "warning", fault, fix) for name, fault, fix in tracker.harnesses.faults()]


def _check(name: str, state: Literal["ok", "warning", "fault"], detail: str, fix: str | None = None) -> Check:
    return {"name": name, "state": state, "detail": detail, "fix": fix}


def _store(local: LocalHost) -> Iterator[Check]:
    try:
        with connect(local.home.store, read_only=True) as db:
            verdict = db.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
            free = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            reusable = db.exec_driver_sql(free).scalar_one()
    except (DBAPIError, sqlite3.Error) as error:
        verdict = error.orig if isinstance(error, DBAPIError) else error
    if verdict != "ok":
        yield _check("store", "fault", f"{local.home.store} is damaged: {verdict}", RECOVERY)
        return
    detail = f"{os.path.getsize(local.home.store) / limits.MIB:.1f} MiB"
    if reusable >= limits.MIB:
        detail += f", of which {reusable / limits.MIB:.1f} MiB is free for new mail"
    if age := local.config.prune_after:
        detail += f"; finished mail is pruned after {age}"
    yield _check("store", "ok", detail)
    yield from disk_health.checks(local, reusable)


def _keys(local: LocalHost) -> Iterator[Check]:
    root = Path(local.home.root)
    try:
        intact = load_identity(root).key.id == local.id
    except (OSError, DamagedIdentity):
        intact = False
    if not intact:
        yield _check("keys", "fault", f"The key in {root} is no longer the one in use.", RECOVERY)
    elif exposed := [str(path) for path in (root, root / KEY_FILE) if not system.is_private(path)]:
        fix = f"Run: chmod go= {shlex.join(exposed)}"
        yield _check("keys", "fault", f"Other users have rights to {exposed[0]}.", fix)
    else:
        yield _check("keys", "ok", f"{local.name} is {local.id}")


def _network(network: Network) -> Check:
    if problem := network.problem:
        fix = "Check `listen` in config.toml. A cloned machine needs a new AX_HOME."
        return _check("network", "fault", problem, fix)
    detail = f"listening on {network.listen}" if network.listen else "no port open, since there are no peers"
    return _check("network", "ok", detail)


def _hubs(pool: HubPool) -> Iterator[Check]:
    for name, hub in pool.reconnectors.items():
        if hub.error:
            yield _check("hubs", "warning", hub.error.message, hub.error.hint or "It is tried again.")
        else:
            yield _check("hubs", "ok", f"{name} is {'connected' if hub.connection else 'being dialled'}")
        for warning in hub.warnings:
            fix = f"Run `ax hub add {name} --postgres DSN` again, with that change."
            yield _check("hubs", "warning", warning, fix)


async def _silent_on_routes(core: Core) -> dict[str, str]:
    """Ask each peer that only a route reaches, since the route may be up while the peer is not.

    Return why each of those that gave no answer did not.
    """
    reach, silent = core.reach, dict[str, str]()

    async def ask(host: str) -> None:
        try:
            await reach.ask(host, "mailboxes", object)
        except Unanswered as error:
            silent[host] = str(error)[:200]

    async with trio.open_nursery() as nursery:
        for host in reach.paired:
            if host not in reach.links and not reach.is_on_demand(host) and reach.routes.taking(host):
                nursery.start_soon(ask, host)
    return silent


def _peers(core: Core, tx: Transaction, silent: dict[str, str]) -> Iterator[Check]:
    for trouble in commands.standing(tx):
        yield _check("fleet", "warning", trouble, "See: ax fleet list --all")
    if (fleet := facts.FLEET.get(tx)) and fleet.is_member:
        yield _check("fleet", "ok", f"this host is {'a worker' if fleet.role == 'worker' else 'an own host'}")
    for peer in peers.paired(tx):
        is_linked = peer.id in core.reach.links
        if core.reach.is_on_demand(peer.id) and not (is_linked or outgoing.waiting(tx, peer.id, 0, 1)):
            yield _check("peers", "ok", f"{_named(peer)} is linked when needed")
        elif not is_linked:
            yield from _unlinked(core, tx, peer, silent.get(peer.id))
        elif peer.version != VERSION:
            detail = f"{peer.alias} runs ax {peer.version}, and this host {VERSION}."
            yield _check("peers", "warning", detail, "Upgrade the older one.")
        else:
            yield _check("peers", "ok", f"{_named(peer)} is connected")


def _named(peer: peers.Peer) -> str:
    return f"{peer.alias} (worker)" if peer.member_role == "worker" else peer.alias


def _unlinked(core: Core, tx: Transaction, peer: peers.Peer, silence: str | None) -> Iterator[Check]:
    """Check a peer that has no direct link, and so can be reached only by a route."""
    names, routes = Names(core.local, tx), core.reach.routes
    taking, troubles = routes.taking(peer.id), routes.troubles(peer.id)
    for key in filter(carrier_of, troubles):
        detail = f"Mail for {peer.alias} cannot go by {names.route(key)}: {troubles[key]}."
        yield _check("peers", "warning", detail, "Check ax on the carrier.")
    ways, count = " and ".join(map(names.route, taking)), outgoing.count(tx, peer.id, _COUNTED + 1)
    queued = f"over {_COUNTED}" if count > _COUNTED else count
    if taking and silence:
        detail = f"{_named(peer)} is not reached by {ways}, which keeps its mail: {silence}; {queued} queued."
        yield _check("peers", "warning", detail, "Start ax there, and run `ax doctor` there.")
    elif taking:
        yield _check("peers", "ok", f"{_named(peer)} is reached by {ways}")
    else:
        cause = peer.last_error or "being dialled"
        hubs = (f"{key}: {why}" for key, why in troubles.items() if not carrier_of(key))
        detail = f"{_named(peer)} is not connected ({'; '.join([cause, *hubs])}); {queued} queued."
        fix = (
            "Start ax there, and check that it lists this host. "
            f"Off the LAN: ax peer set {peer.alias} --address HOST:PORT"
        )
        yield _check("peers", "warning", detail, fix)


def _notices(tx: Transaction) -> Iterator[Check]:
    for mailbox in mailboxes.active(tx):
        stuck = deliveries.with_notice(tx, mailbox.id, ("held", "dropped"), 1)
        if stuck and stuck[0].reason:
            detail = f"A notice for {mailbox.name} was {stuck[0].notice}."
            yield _check("notices", "warning", detail, stuck[0].reason.text)


def _pauses(tx: Transaction) -> Iterator[Check]:
    if paused := [one.name for one in mailboxes.active(tx) if pauses.is_paused(tx, one.id)]:
        detail = f"Paused, so not woken: {', '.join(paused)}."
        yield _check("notices", "warning", detail, "Run: ax admin resume")


def _sessions(sessions: list[Session], errors: dict[str, str]) -> Iterator[Check]:
    yield _check("sessions", "ok", f"{len(sessions)} running")
    for harness, cause in errors.items():
        yield _check(harness, "warning", cause, "Mail to it is kept meanwhile.")
    for one in sessions:
        if one.reason:
            trouble = "is stalled" if one.reachable else "cannot be woken"
            detail = f"Session {one.id}, in {one.workspace}, {trouble}."
            yield _check(one.harness, "warning", detail, one.reason)
