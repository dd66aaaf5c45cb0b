"""Carries out `ax hub add`, `list`, `show` and `remove`."""

import contextlib
import math
import os
import re

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.hosts import AddHub, ListHubs, RemoveHub, ShowHub
from axd.base import paging
from axd.base.timestamps import timestamp
from axd.delivery.core import Core
from axd.delivery.naming import Names, did_you_mean, parse_name
from axd.peers.routes import hub_login
from axd.peers.routes.hub_reconnect import HubPool, Reconnector
from axd.peers.routes.interface import Unavailable
from axd.store.hosts import hubs
from axd.store.hosts.hubs import Hub
from axd.store.mail import handovers
from registry import names

_SETTLE_SECONDS = 5


async def add_hub(core: Core, pool: HubPool, request: AddHub) -> results.Hub:
    """Connect to the hub before storing it, so that stored settings have worked at least once."""
    hub = _checked(request, (await hub_login.optional_module("hub_dsn")).checked(request.dsn))
    for other in (reconnector.hub for reconnector in pool.reconnectors.values()):
        if other.name != hub.name and (other.dsn, other.schema) == (hub.dsn, hub.schema):
            message = f"That database and schema are already the hub {other.name}."
            raise AxError("name_taken", message, "Use that name.", next=f"ax hub show {other.name}")
    brought = {hub.password_env: request.password} if hub.password_env and request.password else {}
    async with hub_login.connected(core, hub, pool.variables_for(hub) | brought):
        await core.store.run(lambda tx: hubs.save(tx, hub))
    pool.variables.update(brought)
    await _refresh(pool)
    reconnector = _named(pool, hub.name)
    reconnector.retry()
    with trio.move_on_after(_SETTLE_SECONDS), core.signals.watch(("peers", "")) as watch:
        while not ((active := pool.routes.up.get(hub.route)) and active.knows_its_peers):
            await watch.wait()
    return await _shown(core, pool, reconnector)


async def list_hubs(core: Core, pool: HubPool, request: ListHubs) -> results.Page[results.Hub]:
    items = [await _shown(core, pool, reconnector) for reconnector in list(pool.reconnectors.values())]
    return paging.of_all(request.paging, items, lambda item: item["name"])


async def show_hub(core: Core, pool: HubPool, request: ShowHub) -> results.Hub:
    reconnector, census = _named(pool, request.name), None
    with trio.move_on_after(_SETTLE_SECONDS), core.signals.watch(("peers", "")) as watch:
        while not (reconnector.connection or reconnector.error):  # The daemon has only just started.
            await watch.wait()
    with trio.move_on_after(_SETTLE_SECONDS), contextlib.suppress(Unavailable):
        census = await reconnector.connection.census() if reconnector.connection else None
    shown = await _shown(core, pool, reconnector)
    if census:
        shown["hosts"], shown["parcels"], shown["bytes"], shown["outgoing"] = census
    elif shown["connected"]:
        shown["last_error"] = f"The hub {reconnector.hub.name} is slow to answer."
    return shown


async def remove_hub(core: Core, pool: HubPool, request: RemoveHub) -> results.Hub:
    reconnector = _named(pool, request.name)
    shown, connection, left = await _shown(core, pool, reconnector), reconnector.connection, False

    await core.store.run(lambda tx: hubs.delete(tx, reconnector.hub.name))
    with trio.CancelScope(shield=True):
        with trio.move_on_after(_SETTLE_SECONDS), contextlib.suppress(Unavailable):
            if connection:
                await connection.leave()
                left = True
        await _refresh(pool)
        await core.commit_soon(lambda tx: handovers.keep_only(tx, reconnector.hub.route, ()))
    note = None if left else "It could not be told, so peers may go on handing it mail for this host."
    return {**shown, "connected": False, "last_error": note, "hint": None, "next_attempt_at": None}


async def _refresh(pool: HubPool) -> None:
    """Follow the stored hubs even if the caller has gone. Give up in time, so that the daemon can stop."""
    with trio.move_on_after(_SETTLE_SECONDS, shield=True):
        await pool.refresh()


def _checked(request: AddHub, dsn: str) -> Hub:
    schema = request.schema.strip().lower()
    if not re.fullmatch("(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
        hint = "Use letters, digits and underscores, and begin with neither a digit nor pg_."
        raise AxError("invalid_name", f"{request.schema[:80]!r} is not a name for a schema.", hint)
    if request.password_env is not None and not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", request.password_env):
        raise AxError("usage", "--password-env takes the name of a variable, and not its value.")
    command = tuple(request.password_command) if request.password_command else None
    return Hub(parse_name(request.name), dsn, schema, request.password_env, command)


def _named(pool: HubPool, name: str) -> Reconnector:
    if reconnector := pool.reconnectors.get(name.lower()):
        return reconnector
    choices = names.near(name.lower(), pool.reconnectors)
    message = f"No hub is called {name[:80]!r}."
    raise AxError("unknown_hub", message, did_you_mean(choices), next="ax hub list", choices=choices)


async def _shown(core: Core, pool: HubPool, reconnector: Reconnector) -> results.Hub:
    hub, error, active = reconnector.hub, reconnector.error, pool.routes.up.get(reconnector.hub.route)
    served, pause = list(active.outboxes) if active else [], reconnector.next_attempt - trio.current_time()
    return {
        "name": hub.name,
        "postgres": hub.dsn,
        "schema": hub.schema,
        "password_env": hub.password_env,
        "password_command": os.path.basename(hub.password_command[0]) if hub.password_command else None,
        "connected": reconnector.connection is not None,
        "last_error": error.message if error else None,
        "hint": error.hint if error else None,
        "next_attempt_at": None if pause == math.inf else timestamp(core.local.now() + 1000 * max(0, pause)),
        "warnings": reconnector.warnings,
        "peers": await core.store.run(lambda tx: sorted(map(Names(core.local, tx).host, served))),
    }
