"""Translates each request that is about a queue, or that may name a task, into a call of its rule."""

from collections.abc import Callable
from typing import TypeVar

from ax.protocol.requests import conversations, mail, queues
from ax_platform import processes
from axd.api import handlers
from axd.api.call import Call
from axd.api.handlers import Handler, Result
from axd.mail import leased, reading
from axd.mail.conversations import open_requests
from axd.queues import commands
from axd.queues.service import Queues
from axd.queues.taking.takes import Holder
from axd.store.hosts.mailboxes import Mailbox
from axd.store.queues import leases
from axd.store.queues.leases import Lease

R = TypeVar("R")


def with_queues(rule: Callable[[Queues, R], Result]) -> Handler[R]:
    return lambda call, request: rule(call.parts.queues, request)


def with_taker(rule: Callable[[Queues, Mailbox, R], Result]) -> Handler[R]:
    async def handler(call: Call, request: R) -> object:
        return await rule(call.parts.queues, await call.mailbox(), request)

    return handler


def with_teams(rule: Callable[[Queues, commands.Teams, R], Result]) -> Handler[R]:
    async def handler(call: Call, request: R) -> object:
        teams = await (await call.actor()).teams()
        return await rule(call.parts.queues, None if teams is None else tuple(sorted(teams)), request)

    return handler


async def take(call: Call, request: queues.Take) -> object:
    mailbox, room = await call.mailbox(), await handlers.room_for(call, request.output)
    holder = await _holder(call, mailbox, request.client)
    return await call.parts.queues.takes.take(mailbox, holder, request, call.client.unconfirmed, room)


async def end_client(call: Call, request: queues.EndClient) -> None:
    await call.core.store.run(lambda tx: leases.disown(tx, call.client.pid, request.client))


async def mark(call: Call, request: conversations.Mark) -> object:
    if (lease := await _lease(call, request.id)) is None:
        return await handlers.with_transaction(open_requests.mark)(call, request)
    if draft := commands.marking(lease, request):
        await handlers.send(call, mail.Send([draft]))
    return await call.core.store.run(
        lambda tx: leased.status(call.core, tx, leases.current(tx, lease) or lease)
    )


async def read_file(call: Call, request: conversations.ReadAttachment) -> bytes:
    if lease := await _lease(call, request.id):
        return await call.parts.queues.takes.read_file(lease, request.number)
    return await reading.read_file(call.core, await call.mailbox(), request)


async def _lease(call: Call, text: str) -> Lease | None:
    mailbox = await call.mailbox()
    return await call.core.store.run(lambda tx: leased.find(call.core, tx, mailbox.id, text))


async def _holder(call: Call, mailbox: Mailbox, client: str | None) -> Holder:
    actor, pid = await call.actor(), call.client.pid
    if client is not None:
        return Holder(pid, processes.started(pid), client[:64])
    if actor.harness_session and mailbox in await actor.attached(anywhere=True):
        return Holder()
    # `timeout 60 ax queue take` ends with the take, so it is not what does the work.
    parent = next((one for one in processes.ancestors(pid) if one.name != "timeout"), None)
    return Holder(parent.pid, parent.started) if parent else Holder(pid, processes.started(pid))
