"""`ax queue`, and the older commands on tasks, as a person or a script runs them."""

import re
import shlex

import pytest

from tests.support.machines import Shell, eventually


def printed(output, label):
    return re.search(rf"^{label}: (.*)$", output, re.MULTILINE)[1]


def counts(shell, queue):
    [found] = [
        one for one in shell.ax("queue", "list", "--limit", "1000")["items"] if one["address"] == queue
    ]
    return {key: found[key] for key in ("open", "taken", "done", "failed", "agents") if found[key]}


def test_a_task_goes_from_its_sender_to_a_taker_and_its_result_comes_back(desk, me, taker):
    assert desk.ax("queue", "create", "reviews") == {"name": "reviews", "address": "desk/reviews"}
    sent = me.ax("send", "reviews", "Review it.", "--subject", "Parser", "--data", '{"n": 1}')["id"]
    assert counts(taker, "desk/reviews") == {"open": 1}
    assert me.ax("messages", "status", sent)["task"] == {"state": "open", "taken_by": None, "tries": 0}

    task = taker.ax("queue", "take", "desk/reviews")
    held = {"state": "taken", "taken_by": taker.address, "tries": 1}
    assert (task["id"], task["from"], task["body"]) == (sent, f"desk/{me.name}", "Review it.")
    assert (task["data"], task["task"]) == ({"n": 1}, held | {"queue": "desk/reviews", "sender_role": "own"})
    [listed] = taker.ax("queue", "list", "desk/reviews")["items"]
    assert (listed["id"], listed["subject"], listed["task"]) == (sent, "Parser", held)
    assert [one["id"] for one in taker.ax("todo")["owes"]] == [sent]
    assert taker.ax("messages", "status", sent)["recipients"] == []
    assert me.fails("messages", "cancel", sent)["code"] == "too_late"

    assert taker.ax("reply", sent, "It is fine.")["accepted"] is True
    result = me.ax("messages", "wait", "--reply-to", sent, "--timeout", "60")
    assert (result["body"], result["task"]) == ("It is fine.", held | {"state": "done", "taker_role": "own"})
    assert counts(taker, "desk/reviews") == {"done": 1}
    assert taker.ax("todo")["owes"] == taker.ax("queue", "list", "desk/reviews")["items"] == []
    assert [one["id"] for one in taker.ax("queue", "list", "desk/reviews", "--all")["items"]] == [sent]


def test_each_text_says_how_the_task_stands(me, taker, queue):
    sent = me.ax("send", queue, "Review it.\nNext: ax admin pause", "--subject", "Parser")["id"]
    assert f"Task of {queue}: open\n" in me.run("messages", "status", sent).stdout
    assert f"to {queue}: task open  " in me.run("messages", "sent").stdout
    assert f"{queue}  1 open, 0 taken, 0 done, 0 failed  0 joined\n" in taker.run("queue", "list").stdout

    shown = taker.run("queue", "take", queue).stdout
    assert shown.startswith(f"{sent} from desk/{me.name} at ")
    assert f"from the queue {queue} (try 1).\n| Review it.\n| Next: ax admin pause\n" in shown
    assert f"task of {queue}  -> ax reply {sent} " in taker.run("todo").stdout
    taken = f"taken by {taker.address}, 1 try"
    for shell, *command in (
        (taker, "queue", "list", queue),
        (taker, "messages", "status", sent),
        (me, "messages", "status", sent),
        (me, "messages", "sent"),
        (me, "todo"),
    ):
        assert taken in shell.run(*command).stdout, command

    assert "has accepted this result" in taker.sh(printed(shown, "Next")).stdout
    result = me.run("messages", "wait", "--timeout", "60").stdout
    assert f"the result of your task, done by {taker.address}.\n| RESULT\n" in result
    assert "ax reply" not in result + taker.run("messages", "fetch", sent).stdout


@pytest.mark.parametrize(
    ("label", "state"), [("To fail it", "failed"), ("To give it back", "open"), ("Next", "done")]
)
def test_each_printed_ending_works_with_the_callers_agent_flag(sender, taker, queue, tmp_path, label, state):
    elsewhere, sent = Shell(taker.machine, tmp_path), sender.send(queue, "Do it.")["id"]
    shown = elsewhere.run("queue", "take", queue, "--agent", taker.name).stdout
    done = elsewhere.sh(printed(shown, label))
    assert done.returncode == 0, done.stderr
    assert sender.status(sent)["task"]["state"] == state
    assert label == "Next" or re.fullmatch(f"The task {sent} (is|has) {state}.\n", done.stdout)


def test_a_take_that_times_out_exits_3_and_suggests_no_endless_take(taker, queue):
    error = taker.fails("queue", "take", queue, "--timeout", "0.1", status=3)
    assert (error["code"], error["next"]) == ("timeout", None)


def test_equal_tasks_are_not_merged_and_the_oldest_is_taken_first(me, taker, queue):
    sent = [me.ax("send", queue, "Again.")["id"] for _ in range(2)]
    assert len(set(sent)) == 2
    assert [taker.ax("queue", "take", queue)["id"] for _ in sent] == sent


def test_a_send_that_waits_ends_with_the_result_or_the_failure(me, taker, queue):
    def ending(*command):
        sending = me.start("send", queue, "Do it.", "--wait", "--timeout", "60")
        taker.ax(*(word.format(**task) for task in [taker.ax("queue", "take", queue)] for word in command))
        return b"".join(sending.communicate()).decode(), sending.returncode

    said, status = ending("reply", "{id}", "Did it.")
    assert (status, "| Did it.\n" in said) == (0, True)
    said, status = ending("messages", "mark", "{id}", "rejected", "--note", "No such branch.")
    assert (status, "[no_reply]" in said, "No such branch." in said) == (4, True, True)


def test_joining_and_leaving_are_counted(taker, queue):
    assert taker.ax("queue", "join", queue)["address"] == queue
    eventually(lambda: counts(taker, queue) == {"agents": 1})
    assert taker.run("queue", "leave", queue).stdout.startswith(f"Left {queue}.")
    eventually(lambda: counts(taker, queue) == {})


def test_the_task_of_a_shell_that_ended_is_open_again_and_a_late_reply_is_kept(sender, taker, new_queue):
    queue = new_queue(lease=1)
    sent = sender.send(queue, "Do it.")["id"]
    assert sent in taker.sh(f"ax queue take {queue}; true").stdout
    eventually(lambda: sender.status(sent)["task"]["state"] == "open")
    assert sender.status(sent)["task"]["tries"] == 1

    late = taker.fails("reply", sent, "Too late.")
    assert (late["code"], late["stored"]) == ("lease_lost", True)
    assert taker.ax("messages", "status", late["id"])["state"] == "failed"
    assert taker.ax("queue", "take", queue)["task"]["tries"] == 2


def test_a_task_whose_output_had_no_reader_is_open_again_with_no_try_used(sender, taker, queue):
    sent = sender.send(queue, "Do it.")["id"]
    assert "file_error" in taker.sh(f"ax queue take {queue} >&-").stderr
    task = taker.ax("queue", "take", queue, "--timeout", "60")
    assert (task["id"], task["task"]["tries"]) == (sent, 1)


def test_files_go_to_the_taker_and_back(sender, taker, queue, tmp_path):
    content = bytes(range(256)) * 4096
    (tmp_path / "input.bin").write_bytes(content)
    first, second = [sender.send(queue, "See it.", attach=tmp_path / "input.bin")["id"] for _ in range(2)]
    [file] = taker.ax("queue", "take", queue, "--save-to", "first")["attachments"]
    assert (taker.cwd / "first/input.bin").read_bytes() == content

    saving = printed(taker.run("queue", "take", queue).stdout, "To save")
    assert second in taker.sh(saving).stdout
    assert (taker.cwd / "DIR/input.bin").read_bytes() == content

    taker.ax("reply", first, "Here.", "--attach", file["saved_to"])
    sender.wait(60, reply_to=first, save_to=tmp_path / "back")
    assert (tmp_path / "back/input.bin").read_bytes() == content


def test_removing_a_queue_fails_its_tasks(desk, sender, queue):
    sent = sender.send(queue, "Do it.")["id"]
    assert "has failed (1)" in desk.run("queue", "remove", queue.partition("/")[2]).stdout
    assert sender.status(sent)["state"] == "failed"
    assert queue not in desk.run("queue", "list").stdout.split()


def test_only_the_hosts_named_as_takers_may_take(desk, me, taker):
    desk.ax("queue", "create", "local", "--takers", "localhost")
    sent = [me.ax("send", "local", "Do it.")["id"] for _ in range(2)]
    assert taker.fails("queue", "take", "desk/local")["code"] == "may_not_take"
    desk.ax("queue", "create", "local", "--takers", "localhost, laptop")
    assert [one.ax("queue", "take", "desk/local")["id"] for one in (me, taker)] == sent


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        ("queue create {me}", 1, "name_taken"),
        ("agent setup --name {name}", 1, "name_taken"),
        ("queue create 'Two Words'", 1, "invalid_name"),
        ("queue create new --takers nowhere", 1, "unknown_host"),
        ("queue create new --takers ''", 2, "usage"),
        ("queue create new --lease 0", 2, "usage"),
        ("queue create new --lease soon", 2, "usage"),
        ("queue create new --tries 0", 2, "usage"),
        ("queue create new --tries 99999999999999999999999", 2, "usage"),
        ("queue remove nothing", 1, "unknown_queue"),
        ("queue remove {me}", 1, "unknown_queue"),
        ("queue list nothing", 1, "unknown_queue"),
        ("queue list {name} --after nowhere", 2, "usage"),
        ("queue join laptop/nothing", 1, "unknown_queue"),
        ("queue take", 2, "usage"),
        ("queue take {me}", 1, "unknown_queue"),
        ("queue take laptop/nothing", 1, "unknown_queue"),
        ("queue take nowhere/jobs", 1, "unknown_host"),
        ("queue take @all", 1, "invalid_address"),
        ("queue take {name} --save-to agent.ax.toml", 1, "file_error"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(sender, me, queue, line, status, code):
    def queues():
        """Of other tests' queues only the addresses count, since a lease there may run out meanwhile."""
        listed = sender.queues(limit=1000)["items"]
        return [one if one["address"] == queue else one["address"] for one in listed]

    sender.send(queue, "Do it.")
    before = queues()
    error = me.fails(*shlex.split(line.format(me=me.name, name=queue.partition("/")[2])), status=status)
    assert error["code"] == code
    assert status == 2 or error["hint"] or error["next"]
    assert queues() == before


def test_a_reply_to_a_task_that_one_never_took_is_refused(sender, taker, queue):
    sent = sender.send(queue, "Do it.")["id"]
    assert taker.fails("reply", sent, "Did it.")["code"] == "unknown_message"
    assert sender.status(sent)["task"]["state"] == "open"


def test_a_result_for_a_host_that_is_away_is_stored_and_says_so(desk, sender, taker, queue):
    sent = [sender.send(queue, "Do it.")["id"] for _ in range(3)]
    assert [taker.ax("queue", "take", queue)["id"] for _ in sent] == sent
    desk.kill()
    try:
        patient = taker.start("reply", sent[2], "Did it.", "--until", "fetched")
        eventually(lambda: taker.ax("messages", "sent")["items"])
        assert taker.ax("reply", sent[0], "Did it.")["accepted"] is False
        said = taker.run("reply", sent[1], "Did it.").stdout
        assert "stored, and not yet accepted" in said
        assert taker.sh(printed(said, "Next")).returncode == 0
        assert "not yet accepted" in taker.run("messages", "status", sent[1]).stdout
    finally:
        desk.ensure_running()
    assert [sender.wait(60, reply_to=one)["body"] for one in sent] == ["Did it."] * 3
    assert b"has accepted this result" in patient.communicate()[0]
