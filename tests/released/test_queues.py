"""A released host can send a task and gets its result, and is never asked for one."""

import pytest

from tests.released.installations import COMMITS
from tests.released.test_peers import pairs  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("release", COMMITS)
def test_a_released_sender_gets_a_result_and_a_failure_and_has_no_queue_to_take_from(pairs, release):  # noqa: F811
    old, new = pairs(release)
    new.ax("queue", "create", "jobs")
    done = old.ann.ax("send", f"{new.name}/jobs", "Sent with no --request.")["id"]
    rejected = old.ann.ax("send", f"{new.name}/jobs", "Impossible.", "--request")["id"]
    for _ in range(2):
        assert new.ann.ax("queue", "take", "jobs", "--timeout", "60")["from"] == f"{old.name}/ann"
    new.ann.ax("reply", done, "Here it is.")
    new.ann.ax("messages", "mark", rejected, "rejected")
    assert old.ann.ax("messages", "wait", "--reply-to", done, "--timeout", "60")["body"] == "Here it is."
    assert old.ann.fails("messages", "wait", "--reply-to", rejected, status=4)["code"] == "no_reply"

    assert "has no queues" in new.ann.fails("queue", "take", f"{old.name}/jobs")["message"]
    listed = new.ann.ax("queue", "list")
    assert ([one["done"] for one in listed["items"]], listed["errors"]) == ([1], [])
