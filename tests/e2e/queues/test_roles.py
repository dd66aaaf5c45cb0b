"""What a guest or a worker wrote never looks like an own host's, although a queue passed it on."""

import pytest

from tests.support.machines import eventually
from tests.support.real_fleets import host_at, linked, token_of


@pytest.mark.parametrize("role", ["worker", "guest"])
def test_a_task_and_a_result_name_the_role_of_the_host_that_wrote_them(machines, role):
    desk, other = host_at(machines, "desk"), host_at(machines, "other")
    if role == "worker":
        other.ax("fleet", "join", token_of(desk, "--worker"))
    else:
        desk.trust(other, "--guest", "--allow", "jobs")
        other.trust(desk)
    eventually(lambda: linked(desk) and linked(other))
    desk.ax("queue", "create", "jobs", "--takers", "localhost,other")
    marked = f"other/ann (on a {role} host)"

    sent = other.ann.ax("send", "desk/jobs", "Do it.")["id"]
    assert desk.ann.run("queue", "take", "jobs", "--timeout", "60").stdout.startswith(
        f"{sent} from {marked} "
    )
    assert desk.ann.ax("messages", "fetch", sent)["task"]["sender_role"] == role
    assert marked in desk.ann.run("todo").stdout
    assert marked in desk.ann.run("messages", "status", sent, "--agent", "ann").stdout

    sent = desk.ann.ax("send", "jobs", "Do it.")["id"]
    assert other.ann.ax("queue", "take", "desk/jobs", "--timeout", "60")["id"] == sent
    other.ann.ax("reply", sent, "Did it.")
    assert f"done by {marked}." in desk.ann.run("messages", "wait", "--timeout", "60").stdout
