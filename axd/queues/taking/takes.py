"""Serves `ax queue take`, and reads the files of a task that was taken."""

import contextlib
import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

import trio

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.queues import Take
from axd.delivery import message_limits
from axd.delivery.core import Core
from axd.delivery.reach import Unanswered
from axd.mail.fetcher import Fetcher
from axd.mail.portions import Room
from axd.mail.refusals import check_timeout
from axd.queues import queries
from axd.queues.taking.asking import Asker, Place, as_taker
from axd.queues.taking.renewing import Renewer
from axd.store.hosts.mailboxes import Mailbox
from axd.store.queues import leases
from axd.store.queues.leases import Join, Lease
from axd.store.writer import Transaction
from axd.waking.unconfirmed import Unconfirmed
from crypto.records import LeasedTask

_TOKEN = re.compile(r"l_[a-z2-7]{20}")
_ASK_AGAIN_SECONDS = 15  # A stir can be lost, and a queue's host forgets at a restart whom to stir.
_FILE_SECONDS = 30
_PERHAPS_A_TASK = cast(type[LeasedTask | None], LeasedTask | None)


class Holder(NamedTuple):
    """Says who the taker is. With no `pid`, that is the mailbox's session."""

    pid: int | None = None
    started: float | None = None
    client: str | None = None


class Takes:
    def __init__(self, core: Core, asker: Asker, renewer: Renewer) -> None:
        self.under_way = Counter[str]()
        """This counts each mailbox's takes that are blocked."""
        self.granted = Counter[Join]()
        """This counts the tasks that each mailbox has had from each queue since the daemon started."""
        self._core = core
        self._asker = asker
        self._renewer = renewer

    async def take(
        self, mailbox: Mailbox, holder: Holder, request: Take, unconfirmed: Unconfirmed, room: Room | None
    ) -> results.Message:
        if not _TOKEN.fullmatch(request.token):
            raise AxError("protocol_error", f"{request.token[:80]!r} is not a lease's token.")
        check_timeout(request.timeout)
        core, place = self._core, await self._asker.locate(request.queue)

        def keep(tx: Transaction) -> tuple[Lease, results.Message]:
            lease = Lease(
                mailbox.id, task.message.id, request.token, place.host, task.lease_ms, tx.now, *holder
            )
            # Without `started`, the lease runs out if the daemon dies before the taker has the task.
            leases.add(tx, lease._replace(started=None), task)
            fetcher = Fetcher(core, tx, mailbox.id, room, request.save_to)
            fetcher.show_task(lease, repeat=False)
            return lease, fetcher.items[0]

        give_back = functools.partial(self._renewer.give_back, place.host, request.token)
        with self._counted(mailbox):
            task = await self._await_task(mailbox, place, request)
            try:
                message_limits.check(task.message)
                lease, shown = await core.store.run(keep)
            except BaseException:
                give_back()
                raise
            self.granted[Join(mailbox.id, place.host, place.name)] += 1
        unconfirmed.if_lost.append(give_back)
        self._renewer.begin(lease, unconfirmed)
        return shown

    async def read_file(self, lease: Lease, number: int) -> bytes:
        files = (await self._core.store.run(lambda tx: leases.task_of(tx, lease))).message.files
        if not 0 <= number < len(files):
            raise AxError("usage", f"{lease.id} has {len(files)} attachments.")
        content = b""
        while len(content) < files[number].size:
            asked = queries.ReadFile(token=lease.token, number=number, offset=len(content))
            try:
                piece = await self._asker.ask(lease.host, asked, bytes, _FILE_SECONDS)
            except Unanswered as error:
                message = f"The files of {lease.id} are at its queue's host, which cannot be asked: {error}."
                raise AxError("host_unreachable", message, next="ax peer list", id=lease.id) from error
            if not piece:
                break
            content += piece
        if hashlib.sha256(content).digest() != files[number].sha256:
            message = f"An attachment of {lease.id} is damaged at its queue's host."
            raise AxError("damaged_store", message, "Mark the task rejected.", id=lease.id)
        return content

    async def _await_task(self, mailbox: Mailbox, place: Place, request: Take) -> LeasedTask:
        """Ask until there is a task. A timeout never cuts a query short, so even the shortest gets one."""
        deadline, may_be_granted = trio.current_time() + (request.timeout or math.inf), False
        try:
            with self._core.signals.watch(("stirred", place.key), ("peers", "")) as watch:
                while True:
                    returned = self._renewer.to_return(place.host, but=request.token)
                    asked = queries.Take(
                        queue=place.name, taker=as_taker(mailbox), token=request.token, returned=returned
                    )
                    trouble, may_be_granted = None, True
                    try:
                        task = await self._asker.ask_about(place, asked, _PERHAPS_A_TASK)
                    except Unanswered as error:
                        trouble = error
                    else:
                        may_be_granted = False
                        self._renewer.note_returned(place.host, returned)
                        if task:
                            return task
                    with trio.move_on_at(min(deadline, trio.current_time() + _ASK_AGAIN_SECONDS)):
                        await watch.wait()
                    if trio.current_time() >= deadline:
                        raise _timeout(place, trouble)
        except AxError as error:
            may_be_granted &= error.code not in ("unknown_queue", "may_not_take")
            raise
        finally:
            if may_be_granted:
                self._renewer.give_back(place.host, request.token)

    @contextlib.contextmanager
    def _counted(self, mailbox: Mailbox) -> Iterator[None]:
        self.under_way[mailbox.id] += 1
        try:
            yield
        finally:
            self.under_way -= Counter([mailbox.id])
            self._core.signals.fire([("lease", mailbox.id)])


def _timeout(place: Place, trouble: Unanswered | None) -> AxError:
    message = f"No task came from {place.address} in time."
    if trouble:
        message += f" Its host cannot be asked: {trouble}."
    return AxError("timeout", message, "An agent that has joined the queue is woken for the next one.")
