"""Keeps track of attachments, which say which running session each mailbox belongs to."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import trio

from ax.protocol.ids import new_id
from ax_platform import processes
from axd.delivery import control_records, transitions
from axd.delivery.core import Core
from axd.sessions.aborts import Abort
from axd.store.hosts import automatic_mailboxes, mailboxes, waking
from axd.store.hosts.mailboxes import Attachment, Mailbox
from axd.store.hosts.waking import Launch
from axd.store.mail import deliveries
from axd.store.mail.deliveries import Key
from axd.store.writer import StoreError, Transaction
from registry import launches
from registry.harnesses import HarnessError, Harnesses, Session

SHELL = "shell"
_OWED_AGAIN = 500

Watched = tuple[int | None, float | None]
"""This is the pid and start time of a process whose end also ends an attachment, if there is one."""


def named_session(session_id: str) -> Session:
    """Return a session that is known only by the ID it gives. ax cannot wake it, or see that it ends."""
    reason = "ax cannot wake this session: run `ax messages wait`, or look in the inbox."
    return Session(SHELL, session_id, workspace="", pid=0, started=0, config="", reason=reason)


class Free(NamedTuple):
    """This automatic mailbox was found free while it had this attachment."""

    mailbox: Mailbox
    attachment: Attachment | None

    def is_unchanged(self, tx: Transaction) -> bool:
        return is_as_found(tx, self.mailbox, self.attachment) and not _is_claimed(tx, self.mailbox)


class SessionTracker:
    """Finds the running sessions, and keeps each mailbox's attachment in step with them."""

    def __init__(self, core: Core, harnesses: Harnesses) -> None:
        self.harnesses = harnesses
        self.waiters = core.waiters
        self.prompted: dict[str, list[Key]] = {}
        """Each session here is being resumed with a prompt that names this mail, so no notice is needed."""
        self.untold: set[str] = set()
        """A command gave a session each of these mailboxes, and no result has told it so yet."""
        self.aborts: dict[tuple[str, int], Abort] = {}
        """These are under way, by their session's ID and pid."""
        self.choosing = trio.Lock()
        """Whoever chooses an automatic mailbox for a session holds this."""
        self._core = core
        if core.local.config.auto_setup:
            harnesses.leave_out_off_screen()

    async def live(self, row: Attachment | None) -> Session | None:
        """Return the attached session as it is now, or None if it has ended.

        A session whose harness cannot be asked still counts as running.
        """
        if row is None or _watched_has_ended(row):
            return None
        if row.pid is None:
            return named_session(row.session)
        stored = Session(
            row.harness, row.session, row.workspace or "", row.pid, row.started or 0, row.config or ""
        )
        try:
            return await self.harnesses.follow(stored)
        except HarnessError as error:
            return replace(stored, reason=str(error))

    async def occupant(self, row: Attachment | None, newcomer: Session | None) -> Session | None:
        """Return the attached session, unless it has ended or the person has left it for the newcomer."""
        session = await self.live(row)
        return (
            None if session and newcomer and await self.harnesses.has_replaced(newcomer, session) else session
        )

    async def free(self, some: list[Mailbox], newcomer: Session | None = None) -> list[Free]:
        """Return those that a new session may take: automatic, named by nothing, and with no session left."""

        def unclaimed(tx: Transaction) -> list[Free]:
            automatic = (one for one in some if one.automatic and not _is_claimed(tx, one))
            return [Free(one, mailboxes.attachment(tx, one.id)) for one in automatic]

        found = await self._core.store.run(unclaimed) if some else []
        return [one for one in found if await self.occupant(one.attachment, newcomer) is None]

    async def hide_ended(self) -> bool:
        """Make the unused automatic mailboxes that are free dormant. Say whether any others are left."""
        if not self._core.local.config.auto_setup:
            return False
        store = self._core.store
        unused = await store.run(automatic_mailboxes.unused_and_listed)

        def job(tx: Transaction) -> None:
            still = [one.mailbox.id for one in free if one.is_unchanged(tx)]
            if sum(automatic_mailboxes.set_dormant(tx, one, tx.now) for one in still):
                control_records.issue_listings(self._core.local, tx)

        if free := await self.free(unused):
            with contextlib.suppress(StoreError):  # A list must work on a full disk.
                await store.run(job)
        return len(free) < len(unused)

    async def discover(self) -> tuple[list[Session], dict[str, str]]:
        """Return the running sessions, and the error of each harness that could not be asked.

        The search includes config folders that are known only from an attachment.
        """
        rows = await self._core.store.run(mailboxes.all_attachments)
        return await self.harnesses.discover({(row.harness, row.config) for row in rows if row.config})

    async def of_session(self, session: Session) -> list[Attachment]:
        """Return the session's attachments, after updating them if it was cleared, resumed or launched."""
        near = self._core.reader.look(
            lambda tx: mailboxes.attachments_near(tx, session.harness, session.id, session.pid)
        )
        near = [row for row in near if not _watched_has_ended(row)]
        same_id = [row for row in near if row.session == session.id]
        if same_id and all(_same_process(row, session) for row in same_id):
            return same_id
        found = []
        for row in near:
            now = await self.live(row)
            # One conversation can be open in two processes. Its mailbox stays with the first while that runs.
            if (now.id, now.pid) == (session.id, session.pid) if now else row.session == session.id:
                found.append(row)
        if not found:
            return await self._attach_to_launch(session) if session.pid else []
        return await self._core.store.run(lambda tx: self._follow(tx, found, session))

    def attach(self, tx: Transaction, mailbox: str, session: Session, watch: Watched) -> Attachment:
        """Attach the session to the mailbox. It is then owed one notice of all the mail that waits."""
        row = Attachment(mailbox, new_id("a"), session.harness, session.id)
        row = row._replace(watch_pid=watch[0], watch_started=watch[1])
        if session.pid:
            row = row._replace(
                workspace=session.workspace, pid=session.pid, started=session.started, config=session.config
            )
        mailboxes.save_attachment(tx, row)
        if automatic_mailboxes.set_dormant(tx, mailbox, None):
            control_records.issue_listings(self._core.local, tx)
        self._owe_notices_again(tx, mailbox)
        return row

    def detach(self, tx: Transaction, mailbox: str) -> None:
        mailboxes.delete_attachment(tx, mailbox)
        waking.set_pane(tx, mailbox, None)
        self._owe_notices_again(tx, mailbox)

    def _follow(self, tx: Transaction, rows: list[Attachment], session: Session) -> list[Attachment]:
        """Move the attachments to the session's present ID or process, and return them."""
        followed = []
        resumed = any(row.session == session.id for row in rows)
        for row in rows:
            current = mailboxes.attachment(tx, row.mailbox)
            if current != row:  # Another call got here first.
                followed += [current] if current and current.session == session.id else []
            elif resumed and row.session != session.id and _is_automatic(tx, row.mailbox):
                self.detach(tx, row.mailbox)  # The conversation that was resumed has brought its own.
            elif _same_process(row, session):
                followed.append(row._replace(session=session.id))
                mailboxes.save_attachment(tx, followed[-1])
                tx.announce(("attachment", row.mailbox))
            else:
                followed.append(self.attach(tx, row.mailbox, session, (row.watch_pid, row.watch_started)))
        return followed

    async def _attach_to_launch(self, session: Session) -> list[Attachment]:
        """Attach a session to the mailbox that `ax admin run` started it for."""
        started = await self._core.store.run(waking.current_launches)
        running = {one.pid: one for one in started if processes.started(one.pid) == one.started}
        launch = await self._core.local.offload(lambda: _launch_of(session, running)) if running else None
        if launch is None:
            return []
        before = await self._core.store.run(lambda tx: mailboxes.attachment(tx, launch.mailbox))
        shared = launches.is_shared(session)
        if before and before.pid and (shared or await self.live(before)):
            return [before] if is_current(before, session) else []

        def job(tx: Transaction) -> list[Attachment]:
            current = mailboxes.attachment(tx, launch.mailbox)
            if current is None or current != before or current.id != launch.attachment:
                return [current] if current and is_current(current, session) else []
            # A thread in Codex's daemon outlives its terminal, and must not then be woken for a turn
            # that nobody watches. So the attachment ends with the terminal.
            watch = (launch.pid, launch.started) if shared else (None, None)
            row = self.attach(tx, launch.mailbox, session, watch)
            waking.save_launch(tx, launch._replace(attachment=row.id))
            return [row]

        return await self._core.store.run(job)

    def _owe_notices_again(self, tx: Transaction, mailbox: str) -> None:
        # The oldest are enough, since a notice sends its reader to the inbox for what it does not name.
        told = deliveries.with_notice(tx, mailbox, deliveries.NOTICE_STATES, _OWED_AGAIN)
        prompted = {key for keys in self.prompted.values() for key in keys}
        owed = (row for row in told if row.key not in prompted)
        transitions.explain(self._core.local, tx, owed, None, notice="owed")
        tx.announce(("attachment", mailbox))
        tx.announce(("notice", mailbox))


def is_as_found(tx: Transaction, mailbox: Mailbox, attachment: Attachment | None) -> bool:
    """Say whether the mailbox and its attachment are still these. Becoming dormant is no change."""
    now = mailboxes.get(tx, mailbox.id)
    same = now is not None and now._replace(dormant_since=mailbox.dormant_since) == mailbox
    return same and mailboxes.attachment(tx, mailbox.id) == attachment


def _is_automatic(tx: Transaction, mailbox_id: str) -> bool:
    mailbox = mailboxes.get(tx, mailbox_id)
    return mailbox is not None and mailbox.automatic


def _is_claimed(tx: Transaction, mailbox: Mailbox) -> bool:
    """Say whether something other than its session names the mailbox, which keeps it from being free."""
    launch = waking.launch(tx, mailbox.id)
    launched = launch is not None and processes.started(launch.pid) == launch.started
    return launched or mailbox.handle is not None or waking.fallback(tx, mailbox.id) is not None


def is_current(row: Attachment, session: Session) -> bool:
    return row.session == session.id and _same_process(row, session)


def _same_process(row: Attachment, session: Session) -> bool:
    return (row.pid or 0, row.started or 0) == (session.pid, session.started)


def _watched_has_ended(row: Attachment) -> bool:
    return bool(row.watch_pid and processes.started(row.watch_pid) != row.watch_started)


def _launch_of(session: Session, running: dict[int, Launch]) -> Launch | None:
    """Return the launch that started this session, if that can be told. `running` is keyed by pid."""

    def nearest(pid: int) -> Launch | None:
        return next((running[one] for one in launches.lineage(pid) if one in running), None)

    if not launches.is_shared(session):
        return nearest(session.pid)
    # A new thread is credited to the folder's latest launch, unless a Codex that ax did not launch could
    # have made it.
    terminals = [(one, nearest(one.pid)) for one in launches.terminals(session.workspace)]
    if named := [launch for one, launch in terminals if launches.resumes(one, session)]:
        return named[-1]
    # Launches are ordered by when they were recorded, since the older of two processes may have had to wait.
    launch = max((own for _, own in terminals if own), key=lambda own: own.at, default=None)
    if launch is None or session.id in launch.earlier:
        return None
    return launch if all(own for one, own in terminals if one.started >= launch.started) else None
