"""Opens a home, builds the daemon's parts, gives each what it uses, and starts their background work."""

import contextlib
import functools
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
from axd.alerts.alerter import Alerter
from axd.api import order_table, peer_queries
from axd.api.call import Parts
from axd.base import background
from axd.base.children import run_child
from axd.base.config import DEFAULT_PORT, Config
from axd.base.local_host import LocalHost, Offload
from axd.base.task_signals import Signals
from axd.control.orders import Means, Orders
from axd.delivery.core import Core
from axd.delivery.settling import expiry, fetching, removals
from axd.fleet.upkeep import Upkeep
from axd.mail.conversations import search
from axd.owner.host_overview import OverviewWatcher
from axd.peers import after_restore, demand
from axd.peers.connections import Connections
from axd.peers.exchange.intake import Intake
from axd.peers.exchange.link import Reception
from axd.peers.exchange.queries import Responder
from axd.peers.linking import Linker
from axd.peers.routes import carrier_server, route_outbox
from axd.peers.routes.hub_reconnect import HubPool
from axd.prompts.desk import PromptDesk
from axd.queues.service import Queues
from axd.sessions import dormancy
from axd.sessions.attaching import SessionTracker
from axd.store import facts
from axd.store.blobs import Blobs
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Key
from axd.store.opening import connect, open_store
from axd.store.reader import Reader
from axd.store.writer import RECOVERY, Store, Transaction
from axd.waking import setup_notices, unclaimed_mail
from axd.waking.collisions import Collisions
from axd.waking.notifier import Notifier
from crypto.identity import DamagedIdentity, Identity, load_identity
from registry.harnesses import Harnesses
from transport.local_host import Events
from transport.network import Network, Settings, Sockets


def _create_identity_elsewhere(folder: Path) -> Identity:
    """Make the key in a child, so that the daemon never loads the library that writes certificates."""
    code = "import pathlib, sys, crypto.identity as i; i.create_identity(pathlib.Path(sys.argv[1]))"
    run_child(f"make a key in {folder}", "-c", code, str(folder))
    return load_identity(folder)


@dataclass(frozen=True)
class World:
    """A test replaces this source of time, chance, threads and sockets, so that days pass in a moment."""

    env: Mapping[str, str]
    now: Callable[[], int] = lambda: time.time_ns() // 1_000_000
    offload: Offload = trio.to_thread.run_sync
    rng: random.Random = field(default_factory=random.Random)
    sockets: Sockets | None = None
    create_identity: Callable[[Path], Identity] = _create_identity_elsewhere
    quick_commit_seconds: float = 0.002
    """The event loop waits for a small commit itself, for as long as the disk is this quick."""


@contextlib.contextmanager
def open_home(home: Home) -> Iterator[tuple[Connection, Identity | None]]:
    """Yield the store, and the key if there is one yet.

    The store is made before the key, so a key with no store means that something was lost.
    """
    try:
        identity = load_identity(Path(home.root))
    except FileNotFoundError:
        identity = None
    except DamagedIdentity as error:
        raise AxError("damaged_key", f"The host key in {home.root} is damaged: {error}.", RECOVERY) from error
    with open_store(home.store, must_exist=identity is not None) as db:
        yield db, identity


@contextlib.asynccontextmanager
async def running(home: Home, config: Config, world: World) -> AsyncIterator[Parts]:
    """Run every part of a daemon except the local socket, which the caller may serve."""
    with open_home(home) as (db, loaded), connect(home.store, read_only=True) as read_only:
        signals, blobs = Signals(), Blobs(home.files)
        store = Store(db, signals, world.now, world.offload, world.quick_commit_seconds)
        identity, epoch, port = await store.run(lambda tx: _identify(tx, home, loaded, world))
        orphaned = [row.key for row in await store.run(deliveries.unconfirmed)]  # Their clients are gone.
        blobs.settle()
        key = identity.key
        local = LocalHost(key.id, key, epoch, config.name, home, config, world.now, world.offload, world.rng)
        address, port = config.endpoint or ("", port)
        fixed = config.endpoint is not None
        settings = Settings(
            config.name,
            VERSION,
            lambda: local.epoch,
            address,
            port,
            fixed=fixed,
            mdns=config.mdns,
            features=lambda: parts.linker.features,
        )
        network = functools.partial(Network, identity, settings, sockets=world.sockets, rng=world.rng)
        async with trio.open_nursery() as nursery:
            connections = Connections(local, signals, lambda: parts.linker.network)
            core = Core(local, store, Reader(read_only, world.now), blobs, signals, connections, nursery)
            parts: Parts = _build(core, connections, network, world.env)
            await _start(parts, orphaned)
            yield parts
            nursery.cancel_scope.cancel()


def _build(
    core: Core, connections: Connections, network: Callable[[Events], Network], env: Mapping[str, str]
) -> Parts:
    tracker = SessionTracker(core, Harnesses({**env, "AX_HOME": core.local.home.root}))
    notifier, prompts = Notifier(core, tracker), PromptDesk(core, tracker)
    watcher = OverviewWatcher(core, tracker, prompts)
    orders = Orders(Means(core, tracker, notifier, prompts, core.local.id), order_table.TABLE)
    queues = Queues(core, tracker, notifier)
    responder = Responder(core.store, peer_queries.handlers(core, tracker, watcher, orders, queues))
    reception = Reception(functools.partial(Intake, core, tracker), responder, connections.pending)
    linker = Linker(core, connections, reception, network)
    linker.network.on_retry = connections.routes.network_changed
    fleet = Upkeep(core, linker)
    linker.on_knock, linker.on_miss = fleet.knocker.answer_directly, fleet.help_dial
    connections.routes.on_knock = fleet.knocker.take_from_hub
    hubs = HubPool(core, connections.routes, linker.use_route, env)
    alerter, collisions = Alerter(core, watcher, env), Collisions(core, tracker)
    return Parts(
        core,
        tracker,
        notifier,
        collisions,
        queues,
        linker,
        hubs,
        fleet,
        watcher,
        prompts,
        orders,
        alerter,
        trio.Event(),
    )


async def _start(parts: Parts, orphaned: list[Key]) -> None:
    """Start the background work. `orphaned` are the fetches that the last daemon never saw confirmed."""
    core, network, tasks = parts.core, parts.linker.network, parts.core.tasks
    await parts.linker.refresh()
    await core.commit_soon(lambda tx: fetching.abandon(tx, orphaned))
    await parts.hubs.refresh()
    expiry.distrust_deadlines(core)
    await tasks.start(parts.tracker.harnesses.run)
    await tasks.start(network.run)
    await tasks.start(parts.notifier.run)
    await parts.alerter.start()
    await parts.queues.start()
    tasks.start_soon(background.forever, "expiry", lambda: expiry.run(core, network.retry_now))
    tasks.start_soon(lambda: setup_notices.run(core, parts.tracker))
    tasks.start_soon(unclaimed_mail.run, core, parts.tracker)
    tasks.start_soon(dormancy.run, core, parts.tracker)
    tasks.start_soon(background.forever, "indexing", lambda: search.run(core))
    tasks.start_soon(background.forever, "epochs", parts.linker.follow_epoch)
    tasks.start_soon(background.forever, "the fleet", parts.fleet.run)
    tasks.start_soon(background.forever, "demand", lambda: demand.run(core, parts.linker.connections.demand))
    tasks.start_soon(background.forever, "restoring", lambda: after_restore.run(core))
    tasks.start_soon(background.until_done, "resuming removals", lambda: removals.resume(core))
    tasks.start_soon(background.forever, "carrying", lambda: carrier_server.sweep(core))
    tasks.start_soon(background.forever, "forgetting hand-overs", lambda: route_outbox.sweep(core))
    if age := core.local.config.prune_seconds:
        from axd.archive import prune_schedule

        tasks.start_soon(background.forever, "pruning", lambda: prune_schedule.run(core, age))


def _identify(
    tx: Transaction, home: Home, identity: Identity | None, world: World
) -> tuple[Identity, str, int]:
    """Return this host's identity, its store's epoch, and the port that it last listened on."""
    owner = facts.HOST.get(tx)
    if owner is None:
        identity = identity or world.create_identity(Path(home.root))
        facts.HOST.put(tx, identity.key.id)
        facts.EPOCH.put(tx, new_id("e"))
    elif identity is None or identity.key.id != owner:
        fault = "is missing" if identity is None else "is not the one that its store was made with"
        raise AxError("damaged_key", f"The host key in {home.root} {fault}.", RECOVERY)
    return identity, facts.EPOCH.get(tx) or "", facts.PORT.get(tx) or DEFAULT_PORT
