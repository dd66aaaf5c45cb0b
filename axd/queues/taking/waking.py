"""Words and gives the two notices about tasks. As with mail, nothing that a sender wrote is part of one."""

from axd.delivery.core import Core
from axd.store.hosts import mailboxes, pauses
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from axd.waking import notices
from axd.waking.notices import Notice
from axd.waking.notifier import Notifier
from registry.harnesses import Unreachable


async def offer(core: Core, notifier: Notifier, mailbox: str, queue: str) -> bool:
    """Say whether the agent was told. The timeout is short, since another may have taken the task by then."""
    said = f"a task is open in {queue}. To take it, run"
    return await _give(core, notifier, mailbox, said, f"queue take {queue} --timeout 5")


async def remind(core: Core, notifier: Notifier, lease: Lease) -> None:
    """Say nothing if the owner has aborted a turn since the take, as that would set it to work again."""
    if notifier.courier(lease.mailbox).reminders.aborted_at >= lease.taken_at:
        return
    said = (
        f"you still have the task {lease.id}, and lose it if you stay idle. "
        "Reply to it, or mark it deferred to give it back. To read it again, run"
    )
    await _give(core, notifier, lease.mailbox, said, f"messages fetch {lease.id}")


async def _give(core: Core, notifier: Notifier, mailbox_id: str, said: str, command: str) -> bool:
    def compose(tx: Transaction) -> Notice | None:
        mailbox = mailboxes.get(tx, mailbox_id)
        if mailbox is None or mailbox.removed or pauses.is_paused(tx, mailbox_id):
            return None
        line = f"ax: {said}: ax {command} --agent {mailbox.name}"
        return Notice(mailbox, [], f"ax: {said}:\n{notices.command(command, mailbox)}", line)

    courier = notifier.courier(mailbox_id)
    async with courier.speaking:
        if (notice := await core.store.insist(compose)) is None:
            return False
        try:
            await courier.remind(notice)
        except Unreachable:
            return False
    return True
