"""Wiring: opens a home, builds the node, and runs its parts."""

import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import trio
from sqlalchemy import Connection

from ax.protocol import VERSION
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from axd.base import background
from axd.base.children import run_child
from axd.base.config import DEFAULT_PORT, Config
from axd.base.signals import Signals
from axd.delivery import expiry, pickup
from axd.delivery.core import Node
from axd.mail import search
from axd.owner.host_overview import OverviewWatcher
from axd.peers import after_restore, linking
from axd.peers.exchange.queries import PendingQueries
from axd.peers.routes import carrier_server
from axd.peers.routes.active import Routes
from axd.peers.routes.hub_reconnect import Hubs
from axd.sessions import setup_notices
from axd.sessions.notifier import Notifier
from axd.store import facts
from axd.store.blobs import Blobs
from axd.store.mail import deliveries
from axd.store.opening import open_store
from axd.store.writer import RECOVERY, Offload, Store, Transaction
from crypto.identity import DamagedIdentity, Identity, load_identity
from registry.harnesses import Harnesses
from transport.network import Network, Settings, Sockets


def _create_identity_elsewhere(folder: Path) -> Identity:
    """In a child, so that the daemon does not carry the library that writes certificates for life."""
    code = "import pathlib, sys, crypto.identity as i; i.create_identity(pathlib.Path(sys.argv[1]))"
    run_child(f"make a key in {folder}", "-c", code, str(folder))
    return load_identity(folder)


@dataclass(frozen=True)
class World:
    """Time, chance, threads and sockets, which a test replaces so that three days pass in a moment."""

    env: Mapping[str, str]
    now: Callable[[], int] = lambda: time.time_ns() // 1_000_000
    offload: Offload = trio.to_thread.run_sync
    rng: random.Random = field(default_factory=random.Random)
    sockets: Sockets | None = None
    create_identity: Callable[[Path], Identity] = _create_identity_elsewhere


@contextlib.contextmanager
def open_home(home: Home) -> Iterator[tuple[Connection, Identity | None]]:
    """The store is made before the key, so a key with no store means that something was lost."""
    try:
        identity = load_identity(Path(home.root))
    except FileNotFoundError:
        identity = None
    except DamagedIdentity as error:
        raise AxError("damaged_key", f"The host key in {home.root} is damaged: {error}.", RECOVERY) from error
    with open_store(home.store, must_exist=identity is not None) as db:
        yield db, identity


@contextlib.asynccontextmanager
async def running(home: Home, config: Config, world: World) -> AsyncIterator[Node]:
    """A node that relays mail. Serving local clients is up to the caller."""
    with open_home(home) as (db, loaded):
        signals = Signals()
        store = Store(db, signals, world.now, world.offload)
        identity, epoch, port = await store.run(lambda tx: _identify(tx, home, loaded, world))
        orphaned = [row.key for row in await store.run(deliveries.unconfirmed)]  # their clients are gone
        node = Node(
            home,
            config,
            identity.key,
            epoch,
            store,
            Blobs(home.files),
            signals,
            Harnesses({**world.env, "AX_HOME": home.root}),
            world.now,
            world.offload,
            world.rng,
        )
        node.blobs.drop_abandoned()
        host, port = config.endpoint or ("", port)
        settings = Settings(
            config.name, VERSION, epoch, host, port, fixed=config.endpoint is not None, mdns=config.mdns
        )
        node.network = Network(
            identity, settings, linking.Peering(node), sockets=world.sockets, rng=world.rng
        )
        node.notifier = Notifier(node)
        node.watcher = OverviewWatcher(node)
        node.asking = PendingQueries(world.now)
        node.routes = Routes(node)
        node.hubs = Hubs(node, world.env)
        node.network.on_retry = lambda: signals.fire([("network", "")])
        await linking.refresh(node)
        async with trio.open_nursery() as nursery:
            node.nursery = nursery
            await node.soon(lambda tx: pickup.abandon(tx, orphaned))
            await node.hubs.refresh()
            expiry.distrust_deadlines(node)
            await nursery.start(node.harnesses.run)
            await nursery.start(node.network.run)
            await nursery.start(node.notifier.run)
            nursery.start_soon(background.forever, "expiry", lambda: expiry.run(node))
            nursery.start_soon(setup_notices.run, node)
            nursery.start_soon(background.forever, "indexing", lambda: search.run(node))
            nursery.start_soon(background.forever, "restoring", lambda: after_restore.run(node))
            nursery.start_soon(background.forever, "carrying", lambda: carrier_server.sweep(node))
            yield node
            nursery.cancel_scope.cancel()


def _identify(
    tx: Transaction, home: Home, identity: Identity | None, world: World
) -> tuple[Identity, str, int]:
    """This host's identity, its store's epoch, and the port that it last listened on."""
    owner = facts.HOST.get(tx)
    if owner is None:
        identity = identity or world.create_identity(Path(home.root))
        facts.HOST.put(tx, identity.key.id)
        facts.EPOCH.put(tx, new_id("e"))
    elif identity is None or identity.key.id != owner:
        fault = "is missing" if identity is None else "is not the one that its store was made with"
        raise AxError("damaged_key", f"The host key in {home.root} {fault}.", RECOVERY)
    return identity, facts.EPOCH.get(tx) or "", facts.PORT.get(tx) or DEFAULT_PORT
