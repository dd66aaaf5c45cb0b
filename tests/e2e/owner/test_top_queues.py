"""`ax top` on `a` shows a queue of `b`, with its agents and tasks."""

import pytest

from tests.e2e.owner.test_top import AS_SHOWN, HOSTILE, piloted, top
from tests.e2e.owner.test_top import hosts as hosts
from tests.e2e.owner.test_top import mailbox as mailbox

pytestmark = pytest.mark.slow


@piloted
async def test_a_queue_is_followed_from_its_first_task_to_the_loss_of_its_host(hosts, mailbox):
    a, b = hosts
    sender, taker = mailbox(a), mailbox(b)
    async with top(a) as viewer:
        await viewer.showing("4 Outbox", without="6 Queues")
        b.ax("queue", "create", "jobs")
        taker.join("jobs")
        first = sender.send("b/jobs", "Lint the tree.", subject="Lint")["id"]
        a.reaches(first, "delivered")
        elsewhere = taker.send("jobs", "Other", subject=HOSTILE)["id"]
        await viewer.showing("b/jobs  2 open  0 taken  0 done  0 failed", "5 Traffic")
        taker.take("jobs", 30)
        await viewer.showing("task taken by")

        await viewer.select("6", "b/jobs")
        await viewer.press("enter")
        await viewer.showing(f"taken by {taker.address}, 1 try")
        await viewer.showing("b/jobs: 1 open, 1 taken", AS_SHOWN[:20])
        await viewer.press("home", "enter")
        await viewer.showing("| Lint the tree.")
        await viewer.press("escape")
        taker.reply(first, "Clean.")
        await viewer.showing("Open and taken tasks (1)")
        await viewer.press("home", "enter")
        await viewer.showing(elsewhere)
        await viewer.press("f")
        await viewer.showing(f"done by {taker.address}")

        b.kill()
        await viewer.showing("Cannot ask the host of b/jobs", "All tasks (2)")
        await viewer.press("escape")
        await viewer.showing("6 Queues", without="b/jobs  1 open")
