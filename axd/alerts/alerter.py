"""Follows every host's feed while there is a target, and sends each target the alerts that fall due."""

import functools
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

import trio

from ax.daemon import console_address
from ax.protocol.errors import AxError
from axd.alerts import sending, targets, wording
from axd.alerts.ledger import Ledger
from axd.alerts.schedule import Schedule
from axd.alerts.sending import Alert, NotSent
from axd.alerts.targets import Target
from axd.base import background
from axd.delivery.core import Core
from axd.owner import all_hosts
from axd.owner.host_overview import LONG_POLL_SECONDS, OverviewWatcher
from axd.store import facts
from transport.backoff import Backoff

log = logging.getLogger(__name__)

_SLEPT_SECONDS = 5  # If the wall clock has gained this much on the steady one, the machine has slept.


@dataclass
class Outlet:
    """This is a target, with its task and how sending to it has gone since the daemon started."""

    target: Target
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    last_sent_at: int | None = None
    last_error: str | None = None


class Alerter:
    def __init__(self, core: Core, watcher: OverviewWatcher, env: Mapping[str, str]) -> None:
        self.env = env
        self._core = core
        self._watcher = watcher
        self._outlets: dict[str, Outlet] = {}
        self._following: trio.CancelScope | None = None
        self._ledger = Ledger()
        self._ledger_changed = trio.Event()
        self._remembered: list[facts.Alerted] = []
        self._observed: dict[str, object] = {}
        self._skew = 0.0

    async def start(self) -> None:
        self._remembered = await self._core.store.run(lambda tx: facts.ALERTED.get(tx) or [])
        try:
            self.reload()
        except AxError as error:  # The mail must go on, and doctor shows this too.
            log.error("no alerts are sent: %s", error.message)

    def reload(self) -> list[Outlet]:
        """Make the tasks follow the file of targets, and return an outlet for each."""
        wanted = {one.name: one for one in targets.load(self._core.local.home)}
        for name, outlet in list(self._outlets.items()):
            if outlet.target != wanted.get(name):
                self._outlets.pop(name).scope.cancel()
        for name in sorted(wanted.keys() - self._outlets):
            outlet = self._outlets[name] = Outlet(wanted[name])
            self._keep_running(outlet.scope, functools.partial(self._serve, outlet))
        if wanted and not self._following:
            self._following, self._ledger, self._observed = trio.CancelScope(), Ledger(self._remembered), {}
            self._keep_running(self._following, self._follow)
        elif self._following and not wanted:
            self._following.cancel()
            self._following = None
        return [self._outlets[name] for name in wanted]

    async def send(self, outlet: Outlet, alert: Alert) -> bool:
        """Return True if the target took the alert. Otherwise the outlet says why not."""
        try:
            await sending.send(outlet.target, alert, self.env)
        except NotSent as error:
            if str(error) != outlet.last_error:
                log.warning("cannot notify %s: %s", outlet.target.name, error)
            outlet.last_error = str(error)
            return False
        outlet.last_sent_at, outlet.last_error = self._core.local.now(), None
        return True

    def _keep_running(self, scope: trio.CancelScope, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            with scope:
                await background.forever("alerts", work)

        self._core.tasks.start_soon(run)

    async def _follow(self) -> None:
        while True:
            version = await self._catch_up()
            with trio.move_on_after(LONG_POLL_SECONDS):  # No signal says that the machine has slept.
                await all_hosts.follow(self._core, self._watcher, version, calm=True)

    async def _catch_up(self) -> int:
        """Bring the ledger up to what the watcher knows, and return the version of that."""
        seen, here = await all_hosts.follow(self._core, self._watcher, None, calm=True), self._core.local.id
        now, ids = (
            trio.current_time(),
            {host.alias: host.peer.id if host.peer else here for host in seen.hosts},
        )
        earlier, self._observed = self._observed, {ids[host.alias]: found for host, found in seen.found}
        skew, self._skew = self._skew, self._core.local.now() / 1000 - now
        self._ledger.keep_only(set(ids.values()))
        if earlier and self._skew - skew > _SLEPT_SECONDS:
            self._ledger.distrust()  # What the watcher knows may be from before, so its next answers count.
        else:
            for host, found in seen.found:
                if found is not earlier.get(ids[host.alias]):
                    self._ledger.observe(ids[host.alias], host, found, now)
        self._ledger_changed.set()
        self._ledger_changed = trio.Event()
        await self._remember()
        return seen.version

    async def _remember(self) -> None:
        if (told := self._ledger.to_remember()) != self._remembered:
            self._remembered = told
            with trio.CancelScope(shield=True):
                await self._core.commit_soon(lambda tx: facts.ALERTED.put(tx, self._remembered))

    async def _serve(self, outlet: Outlet) -> None:
        target = outlet.target
        schedule, backoff = Schedule(target.delay), Backoff(self._core.local.rng)
        while True:
            untold = self._ledger.untold(target.id)
            if not (due := schedule.due(untold, trio.current_time())):
                with trio.move_on_at(schedule.next_at(untold)):
                    await self._ledger_changed.wait()
                continue
            # What is known may be seconds old, and an item that was answered in time must not be told.
            await self._watcher.refresh({one.host_id for one in due})
            await self._catch_up()
            if not (due := schedule.due(self._ledger.untold(target.id), trio.current_time())):
                continue
            console = console_address.read(self._core.local.home)
            if await self.send(outlet, wording.alert(due, details=target.details, console=console)):
                for one in due:
                    one.told.add(target.id)
                schedule.sent(due, trio.current_time())
                backoff.reset()
                await self._remember()
            else:
                await trio.sleep(backoff.next())
