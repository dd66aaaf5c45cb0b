"""Holds what a handler is given: the daemon's parts, the client's connection, and who is calling."""

import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import Caller
from axd.access import programs
from axd.agents.acting import Actor, MailboxLookup
from axd.alerts.alerter import Alerter
from axd.api.principal import Kind, Principal, SessionLookup
from axd.control.orders import Orders
from axd.delivery.core import Core
from axd.fleet.upkeep import Upkeep
from axd.owner.all_hosts import Viewer
from axd.owner.host_overview import OverviewWatcher
from axd.peers.linking import Linker
from axd.peers.routes.hub_reconnect import HubPool
from axd.prompts.desk import PromptDesk
from axd.prompts.hook_requests import HookConnection
from axd.queues.service import Queues
from axd.sessions.attaching import SessionTracker
from axd.store.hosts.audit import Asker
from axd.store.hosts.credentials import Credential
from axd.store.hosts.mailboxes import Mailbox
from axd.waking.collisions import Collisions
from axd.waking.notifier import Notifier
from axd.waking.unconfirmed import Unconfirmed


class Parts(NamedTuple):
    """Only handlers see all of these. Each passes on just the parts that its rule uses."""

    core: Core
    tracker: SessionTracker
    notifier: Notifier
    collisions: Collisions
    queues: Queues
    linker: Linker
    hubs: HubPool
    fleet: Upkeep
    watcher: OverviewWatcher
    prompts: PromptDesk
    orders: Orders
    alerter: Alerter
    stopping: trio.Event


@dataclass
class Client:
    """Holds the state of one connection, which may carry many requests."""

    pid: int
    unconfirmed: Unconfirmed = field(default_factory=Unconfirmed)
    until_next_request: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    """What a request enters here lasts until the following request has ended, or the client has gone."""
    hook: HookConnection = field(default_factory=HookConnection)
    mailbox: MailboxLookup = field(default_factory=MailboxLookup)

    def __post_init__(self) -> None:
        self.session = SessionLookup(self.pid)


class Call:
    """Holds the context of one request. The caller's session and mailbox are looked up only on demand."""

    def __init__(
        self, parts: Parts, client: Client, caller: Caller, credential: Credential | None = None
    ) -> None:
        self.parts, self.core, self.tracker = parts, parts.core, parts.tracker
        self.client = client
        self.caller = caller
        self.credential = credential
        self.principal = Principal(parts.core.store, parts.tracker, client.session, caller, credential)
        self.known_actor: Actor | None = None

    async def is_owner(self) -> bool:
        return await self.principal.is_one_of({Kind.OWNER, Kind.DEVICE})

    async def viewer(self) -> Viewer:
        if await self.principal.is_person():
            return "person"
        return "owner" if await self.is_owner() else "agent"

    async def asker(self) -> Asker:
        """Say who is calling, as the audit log has it."""
        if credential := self.credential:
            words = (credential.kind, credential.name, credential.id)
            return Asker(self.core.local.id, " ".join(filter(None, words)))
        return Asker(self.core.local.id, "person" if await self.principal.is_person() else "agent")

    async def actor(self) -> Actor:
        """Return the caller as something that can act as a mailbox. It is worked out once for each call."""
        if self.known_actor is None and (token := self.credential) and token.mailbox:
            mailbox = await self.core.store.run(lambda tx: programs.mailbox_of(tx, token))
            caller = self.caller._replace(agent=mailbox.name)
            self.known_actor = Actor(self.core, self.tracker, caller, self.client.pid, None)
            self.known_actor.acting, self.known_actor.why = mailbox, "the token acts as it"
        if self.known_actor is None:
            session = await self.principal.session()
            self.known_actor = Actor(
                self.core, self.tracker, self.caller, self.client.pid, session, self.client.mailbox
            )
            await self.known_actor.drop_inherited_agent()
        return self.known_actor

    def person(self) -> Actor:
        """Return an actor with no session or mailbox, even if the owner's command runs inside an agent."""
        caller = self.caller._replace(agent=None, session=None)
        return Actor(self.core, self.tracker, caller, self.client.pid, None)

    async def mailbox(self) -> Mailbox:
        if self.credential and not self.credential.mailbox:
            message = f"A {self.credential.kind} has no mailbox to act as."
            raise AxError("forbidden", message, "Use a token from `ax token create MAILBOX`.")
        return await (await self.actor()).mailbox()
