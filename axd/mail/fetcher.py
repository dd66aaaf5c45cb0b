"""Fetches messages for one mailbox in one transaction, and takes no more than its reader has room for."""

import json
from collections.abc import Sequence

from ax.protocol import results
from ax.protocol.errors import AxError
from ax.text import fitting
from axd.delivery.core import Core
from axd.delivery.settling import parts
from axd.mail import leased, portions
from axd.mail.portions import Room
from axd.mail.views import Views, open_record
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Delivery
from axd.store.mail.messages import Head, Scope
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from axd.waking import notices
from axd.waking.unconfirmed import Unconfirmed


class Fetcher:
    """With no `room`, it takes all that it is asked for. The client has yet to confirm what was `taken`."""

    def __init__(
        self, core: Core, tx: Transaction, mailbox: str, room: Room | None, save_to: str | None = None
    ) -> None:
        self.mailbox = mailbox
        self.items: list[results.Message] = []
        self.skipped: list[results.Skipped] = []
        self.first_error: AxError | None = None
        self.taken = Unconfirmed()
        self.next_part: int | None = None
        """If the item is a part of a long message, this is the part to read next."""
        self._core = core
        self._tx = tx
        self._views = Views(core, tx)
        self._room = room
        self._save_to = save_to
        self._used = 0

    @property
    def has_ended_long_mail(self) -> bool:
        """Say whether this took the last part of a long message, and other mail is still unread."""
        ended = self.taken.fetched and "part" in self.items[0]
        return bool(ended and deliveries.unread(self._tx, self.mailbox, limit=1))

    def fetch_each(self, wanted: Sequence[str | Head], part: int | None) -> int:
        """Fetch until the room runs out, and return how many are done with. `part` is of the first."""
        scope = Scope(self._core.local.id, [self.mailbox])
        for done, one in enumerate(wanted):
            if self._room and self._used >= self._room.for_mail:
                return done
            try:
                lease = (
                    None if isinstance(one, Head) else leased.find(self._core, self._tx, self.mailbox, one)
                )
                if lease:
                    is_whole = self.show_task(lease, None if done else part)
                else:
                    head = one if isinstance(one, Head) else self._views.find(one, scope)
                    is_whole = self.fetch(head, None if done else part)
                if not is_whole:
                    return done
            except AxError as error:
                if error.code == "usage":
                    raise
                error.id = error.id or (one if isinstance(one, str) else None)
                self.first_error = self.first_error or error
                self.skipped.append({"id": error.id or "", "code": error.code, "message": error.message})
                self._used += len(json.dumps(self.skipped[-1]))
        return len(wanted)

    def fetch(self, head: Head, part: int | None = None) -> bool:
        """Fetch a message, or a part of one that fits in no output. Say whether nothing of it is left."""
        rows = received(self._tx, head, self.mailbox)
        record, row = open_record(self._tx, head), rows[0]
        if row.state != "fetched":
            row = row._replace(state="fetched", changed_at=self._tx.now)
        # A fetch whose output nobody confirmed is no repeat: its reader may never have seen it.
        message = self._views.message(head, row, record, repeat=not row.unread)
        if room := self._room or (Room() if part is not None else None):
            needed = self._needed(message, room)
            if needed > room.for_mail and self._save_to:
                message = portions.to_save(message, self._save_to)
                needed = self._needed(message, room)
            elif needed > room.for_mail or part is not None:
                return not self._used and self._fetch_part(head, rows, portions.parts(message, room), part)
            if self._room and self._used and self._used + needed > room.for_mail:
                return False
            self._used += needed
        self.taken.fetched += parts.finish(self._core, self._tx, rows)
        self.items.append(message)
        return True

    def show_task(self, lease: Lease, part: int | None = None, *, repeat: bool = True) -> bool:
        """Show a task that the mailbox has taken, as `fetch` does a message. Nothing is recorded."""
        message = leased.message(self._core, self._tx, lease, repeat=repeat)
        room = self._room or Room()
        is_long = self._room is not None and self._needed(message, room) > room.for_mail
        if is_long and self._save_to:
            message, is_long = portions.to_save(message, self._save_to), False
        if is_long or part is not None:
            pieces, number = portions.parts(message, room), part or 1
            if self._used:
                return False
            if not 1 <= number <= len(pieces):
                raise fitting.no_such_part(number, len(pieces))
            message, self._used = pieces[number - 1], room.size
            if number < len(pieces):
                self.next_part, message["next"] = (
                    number + 1,
                    f"ax messages fetch {lease.id} --part {number + 1}",
                )
        elif self._room:
            if self._used and self._used + self._needed(message, room) > room.for_mail:
                return False
            self._used += self._needed(message, room)
        self.items.append(message)
        return self.next_part is None

    def _needed(self, message: results.Message, room: Room) -> int:
        return room.needed(portions.once_saved(message, self._save_to) if self._save_to else message)

    def _fetch_part(
        self, head: Head, rows: list[Delivery], pieces: list[results.Message], number: int | None
    ) -> bool:
        count, unread = len(pieces), [row for row in rows if row.unread]
        if number is not None and not 1 <= number <= count:
            raise fitting.no_such_part(number, count)
        left = parts.unshown(unread[0], count) if unread else list(range(number or 1, count + 1))
        number = left[0] if number is None else number
        shown = pieces[number - 1]
        self.items.append(shown)
        self._used = (self._room or Room()).size  # A part fills its output.
        if left == [number]:
            self.taken.fetched += parts.finish(self._core, self._tx, rows)
            return True
        shown.update(self._views.header(head, rows[0]))  # type: ignore[typeddict-item]
        self.next_part = next((one for one in left if one > number), left[0])
        shown["next"] = f"ax messages fetch {head.id} --part {self.next_part}"
        parts.begin(self._tx, unread)
        self.taken.parts_given += [parts.Part(row.key, number, count) for row in unread]
        # Its reader knows of the message now, so it needs a notice only if the client vanishes.
        self.taken.noticed += notices.keys(unread)
        notices.record(self._core.local, self._tx, notices.keys(unread), "sent")
        return False


def received(tx: Transaction, head: Head, mailbox: str) -> list[Delivery]:
    """Return this mailbox's deliveries of a message. There is one for each way that it was addressed."""
    rows = [row for row in deliveries.of(tx, head.seq) if row.mailbox == mailbox]
    if not rows:
        message = f"{head.id} is your own message."
        hint = "Only its recipient can do this."
        raise AxError("unknown_message", message, hint, next=f"ax messages status {head.id}", id=head.id)
    if rows[0].state == "failed":  # The mailbox was removed after this call found it.
        raise AxError("no_agent", "This mailbox has just been removed.", next="ax agent list", id=head.id)
    if rows[0].state == "cancelled":
        message = f"{head.id} was cancelled by its sender."
        raise AxError("cancelled", message, "There is nothing to do.", id=head.id)
    return rows
