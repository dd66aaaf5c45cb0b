"""Serves `ax queue create`, `remove`, `list`, `join` and `leave`, and marks a task that was taken."""

import base64
import contextlib
import hashlib
import math

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.ids import new_id
from ax.protocol.requests.conversations import Mark
from ax.protocol.requests.mail import Draft
from ax.protocol.requests.queues import CreateQueue, JoinQueue, LeaveQueue, ListQueues, ListTasks, RemoveQueue
from axd.agents import across_hosts, lookup
from axd.base import paging
from axd.base.timestamps import timestamp
from axd.delivery import control_records
from axd.delivery.naming import Names, local_name, parse_name
from axd.delivery.reach import Unanswered
from axd.delivery.settling import removals
from axd.mail.views import Views
from axd.queues import queries
from axd.queues.service import Queues
from axd.queues.serving import forwarding
from axd.queues.taking.asking import Place, as_taker, is_too_old
from axd.store import facts
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.queues import grants, leases, queues
from axd.store.queues.leases import Join, Lease
from axd.store.writer import Transaction

_LONGEST_LEASE_SECONDS = 24 * 3600
_MOST_TRIES = 1000

Teams = tuple[str, ...] | None
"""A caller sees the queues of these teams or, with None, of all."""


async def create(service: Queues, request: CreateQueue) -> results.NamedQueue:
    local = service.core.local
    lease = limits.LEASE_SECONDS if request.lease is None else request.lease
    tries = limits.TRIES if request.tries is None else request.tries
    if not 1 <= lease <= _LONGEST_LEASE_SECONDS:
        raise AxError("usage", "--lease takes 1s to 24h.", "Leave it out for ten minutes.")
    if not 1 <= tries <= _MOST_TRIES:
        raise AxError("usage", f"--tries takes 1 to {_MOST_TRIES}.", "Leave it out for three.")
    written = request.name if "/" in request.name else parse_name(request.name)
    team = mailboxes.DEFAULT_TEAM if request.team is None else parse_name(request.team)

    def job(tx: Transaction) -> results.NamedQueue:
        names, name = Names(local, tx), local_name(local, tx, written, "invalid_name")
        mailbox = mailboxes.by_name(tx, name) or Mailbox(
            new_id("b"), name, mailboxes.NO_FOLDER, mailboxes.QUEUE
        )
        if not mailbox.is_queue:
            message = f"A mailbox is called {name}, and a queue has an address as a mailbox does."
            raise AxError("name_taken", message, "Choose another name.", next="ax agent list")
        takers = tuple(peer.id if peer else local.id for peer in map(names.resolve, request.takers))
        mailboxes.save(tx, mailbox._replace(team=team))
        queues.save(tx, queues.Queue(mailbox.id, math.ceil(1000 * lease), tries, takers or None))
        control_records.issue_listings(local, tx)
        return {"name": name, "address": f"{names.host(local.id)}/{name}"}

    return await service.core.store.run(job)


async def remove(service: Queues, request: RemoveQueue) -> results.NamedQueue:
    """Remove a queue, once its accepted results are passed on. Its open and taken tasks fail."""
    core = service.core

    def job(tx: Transaction) -> tuple[Mailbox, str, int] | None:
        queue = mailboxes.by_name(tx, name := local_name(core.local, tx, request.name, "unknown_queue"))
        if queue is None or not queue.is_queue:
            raise AxError("unknown_queue", f"No queue on this host is called {name}.", next="ax queue list")
        if grants.has_answered(tx, queue.id):
            return None
        mailboxes.save(tx, queue._replace(removed=True))
        grants.drop_all(tx, queue.id)
        control_records.issue_listings(core.local, tx)
        tx.announce(("opened", queue.id))  # Its blocked takers then ask again, and are told.
        address = f"{Names(core.local, tx).host(core.local.id)}/{name}"
        return queue, address, removals.of_mailbox(core, queue.id).begin(tx)

    while (removed := await core.store.run(job)) is None:
        await forwarding.drain(core, service.tracker)
    queue, address, failed = removed
    failed += await removals.of_mailbox(core, queue.id).finish(core)
    return {"name": queue.name, "address": address, "failed": failed}


async def list_queues(
    service: Queues, teams: Teams, request: ListQueues
) -> results.Page[results.QueueCounts]:
    core, problems = service.core, list[results.Problem]()

    async def ask(host: across_hosts.Host) -> list[queries.Counted]:
        try:
            return await service.asker.ask(_id_of(host), queries.Count(teams=teams), list[queries.Counted])
        except Unanswered as error:
            problems.append(across_hosts.problem(host, error))
        except AxError as refusal:
            cause = Unanswered(refusal.message.removesuffix("."))
            problems.append(across_hosts.problem(host, cause, f" {refusal.hint}" if refusal.hint else ""))
        return []

    def _id_of(host: across_hosts.Host) -> str:
        return host.peer.id if host.peer else core.local.id

    def with_queues(tx: Transaction) -> list[across_hosts.Host]:
        """Ask only the hosts that list a queue, so that one which is off and has none costs no wait."""
        return [
            host
            for host in every
            if host.peer is None or (facts.QUEUES.of(host.peer.id).get(tx) and not is_too_old(host.peer))
        ]

    def shown(tx: Transaction) -> list[results.QueueCounts]:
        names = Names(core.local, tx)
        return [
            {
                "address": f"{host.alias}/{one.name}",
                "open": one.open,
                "taken": one.taken,
                "done": one.done,
                "failed": one.failed,
                "agents": one.agents,
                "joined": [names.party(party, _id_of(host)) for party in one.joined],
            }
            for host, counted in answers
            for one in counted
        ]

    every = await across_hosts.hosts(core, None, everywhere=True)
    answers = await across_hosts.ask_each(await core.store.run(with_queues), ask)
    page = paging.of_all(request.paging, await core.store.run(shown), lambda one: one["address"])
    return {**page, "errors": problems}


async def list_tasks(service: Queues, teams: Teams, request: ListTasks) -> results.Page[results.ListedTask]:
    core, place = service.core, await service.asker.locate(request.queue)
    after, limit = paging.seq(request.paging) or 0, paging.probe(request.paging)
    asked = queries.ListTasks(
        queue=place.name, teams=teams, everything=request.everything, after=after, limit=limit
    )
    try:
        listed = await service.asker.ask_about(place, asked, list[queries.Listed])
    except Unanswered as error:
        raise _unreachable(place, error) from error

    def show(tx: Transaction, one: queries.Listed) -> results.ListedTask:
        views = Views(core, tx)
        return {
            "id": one.id,
            "from": views.names.party(one.sender, place.host),
            "subject": one.subject,
            "sent_at": timestamp(one.sent_at),
            "task": views.task(one.task, place.host),
        }

    return await core.store.run(
        lambda tx: paging.page(request.paging, listed, lambda some: [show(tx, one) for one in some])
    )


async def join(service: Queues, mailbox: Mailbox, request: JoinQueue) -> results.NamedQueue:
    core, place, warnings = service.core, await service.asker.locate(request.queue), []
    try:
        await service.asker.ask_about(
            place, queries.Attend(queue=place.name, taker=as_taker(mailbox)), queries.Offer
        )
    except Unanswered as error:
        if place.name not in (await core.store.run(facts.QUEUES.of(place.host).get) or ()):
            raise _unreachable(place, error) from error
        warnings.append(f"Its host cannot be asked now ({error}), so it has yet to allow this.")
    await core.store.run(
        lambda tx: leases.set_joined(tx, Join(mailbox.id, place.host, place.name), joined=True)
    )
    described = await lookup.describe(core, service.tracker, mailbox)
    if not (described["route"] or (described["session"] and described["session"]["reachable"])):
        warnings.append(
            "Nothing can wake this mailbox now. Until then, it gets tasks only by `ax queue take`."
        )
    return {"name": place.name, "address": place.address, "warnings": warnings}


async def leave(service: Queues, mailbox: Mailbox, request: LeaveQueue) -> results.NamedQueue:
    """Leaving a queue that was not joined changes nothing. Tasks that were taken stay with their taker."""
    place = await service.asker.locate(request.queue)
    left = Join(mailbox.id, place.host, place.name)
    if left not in await service.core.store.run(leases.joins):
        return {
            "name": place.name,
            "address": place.address,
            "warnings": [f"You had not joined {place.address}."],
        }
    await service.core.store.run(lambda tx: leases.set_joined(tx, left, joined=False))
    with contextlib.suppress(Unanswered, AxError):  # Its host forgets an agent that it no longer hears of.
        leaving = queries.Attend(queue=place.name, taker=as_taker(mailbox), leaves=True)
        await service.asker.ask(place.host, leaving, queries.Offer)
    return {"name": place.name, "address": place.address}


def marking(lease: Lease, request: Mark) -> Draft | None:
    """Return the message that marks a task, or None for a mark that changes nothing."""
    if len(request.note or "") > limits.NOTE_CHARACTERS:
        raise too_large("The note", f"{limits.NOTE_CHARACTERS} characters", "Shorten it, or reply.")
    match request.state:
        case "acknowledged" if request.note:
            raise AxError("usage", "A task's sender gets a note only with its end.", "Leave out --note.")
        case "acknowledged":
            return None
        case "deferred" | "handled" | "rejected" | "closed" as outcome:
            # The ID follows from the mark, so that a client which repeats its request stores it only once.
            digest = hashlib.sha256(repr((lease.token, outcome, request.note)).encode()).digest()
            message_id = f"m_{base64.b32encode(digest)[:20].decode().lower()}"
            return Draft(message_id, request.note or "", reply_to=lease.id, subject=outcome, outcome=outcome)
    hint = "Mark it handled, rejected or deferred. To ask the owner, use `ax ask`."
    raise AxError("usage", f"A task cannot be marked {request.state[:80]!r}.", hint)


def _unreachable(place: Place, error: Unanswered) -> AxError:
    message = f"Cannot ask the host of {place.address}: {error}."
    return AxError("host_unreachable", message, next="ax peer list")
