"""The command line of `ax fleet`, `ax token` and `ax init --join`, with real daemons on loopback."""

import os
import pty
import re
import sys

import psutil
import pytest

from tests.e2e.daemon.test_service import with_systemd
from tests.e2e.interfaces.test_terminal_output import at_terminal
from tests.support.machines import eventually
from tests.support.standins.agents import Agent


def token(host, *flags):
    return host.ax("fleet", "invite", "--script", *flags)["token"]


def members(host, *flags):
    return {one["name"]: one for one in host.ax("fleet", "list", *flags)["items"]}


def line_of(name, output):
    return next(line for line in output.splitlines() if line.startswith(f"{name} "))


@pytest.fixture(scope="module")
def fleet(shared):
    """The own host `boss`, and the workers `ci` and `box`, which keep no link to each other."""
    boss, ci, box = map(shared.running, ("boss", "ci", "box"))
    secret = token(boss, "--worker", "--uses", "2")
    ci.ax("fleet", "join", env={"AX_JOIN": secret})
    box.ax("fleet", "join", secret)
    eventually(lambda: len(ci.peers()) == 2)
    return boss, ci, box


def test_lists_show_workers_and_no_member_as_down_that_needs_no_link(fleet):
    boss, ci, _ = fleet
    table = at_terminal(ci, "fleet", "list", columns=120)
    assert re.match(r"HOST +HOST ID +ROLE +STATE +VERSION +ADMITTED BY\n", table)
    assert at_terminal(boss, "token", "list").split()[:5] == ["ID", "WHAT", "STATE", "USED", "EXPIRES"]
    doctor = re.sub(r"(?m)^ok +peers +", "", ci.run("doctor").stdout)
    assert "this host is a worker" in doctor
    for shown in (
        table,
        ci.run("fleet", "list").stdout,
        ci.run("peer", "list").stdout,
        at_terminal(ci),
        doctor,
    ):
        assert "worker" in line_of("box", shown)
        assert "linked when needed" in line_of("box", shown)
        assert "worker" not in line_of("boss", shown)
        assert "could not ask" not in shown


def test_a_pipe_gets_the_token_alone_and_a_saved_one_reads_alike(fleet):
    boss, ci, _ = fleet
    made = boss.run("fleet", "invite", "--script", "--worker", "--expires", "2h")
    [secret] = made.stdout.splitlines()
    assert boss.ax("token", "list")["items"][0]["id"] in made.stderr
    for saved in (made.stdout, f"\ufeff{secret}\r\n\r\n", f' "{secret.upper()}"'):
        assert ci.ax("fleet", "join", "-", stdin=saved.encode())["name"] == "ci"
    assert "UTF-8" in ci.fails("fleet", "join", "-", stdin=secret.encode("utf-16"))["message"]
    assert "empty" in ci.fails("fleet", "join", "-", status=2, env={"AX_JOIN": secret})["message"]


def test_each_bad_token_has_its_own_error_which_changes_nothing_and_never_shows_it(fleet, desk):
    boss = fleet[0]
    revoked, used = boss.ax("fleet", "invite", "--script", "--own"), token(boss, "--own")
    assert boss.ax("token", "revoke", revoked["id"])["state"] == "revoked"
    for secret, code in (
        (revoked["token"], "token_revoked"),
        (token(boss, "--own", "--expires", "0.001"), "token_expired"),
        (used[:-9], "invalid_token"),
    ):
        assert desk.fails("init", "--yes", "--join", secret)["code"] == code
    assert (members(desk), (desk.home / "config.toml").exists()) == ({}, False)
    for words in (("init", used), ("fleet", "join", "1", "--address", used), ("token", "revoke", used)):
        done = desk.run(*words)
        assert done.returncode and used[8:40] not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fleet invite --script", "--own or --worker"),
        ("fleet invite --own --worker", "not both"),
        ("fleet invite --script --own --replace ci", "--replace"),
        ("fleet invite --uses 2", "--script"),
        ("fleet join", "AX_JOIN"),
        ("init --join", "AX_JOIN"),
        ("init --worker", "--join"),
    ],
)
def test_flags_that_do_not_fit_are_named(desk, words, cause):
    assert cause in desk.fails(*words.split(), status=2)["message"]


def test_set_changes_a_member_for_everyone(fleet):
    boss, ci, _ = fleet
    changed = boss.ax("fleet", "set", "boss", "--carrier", "--address", boss.address, "--name", "chief")
    assert (changed["name"], changed["carrier"], changed["addresses"]) == ("chief", True, [boss.address])
    eventually(lambda: "chief" in members(ci))
    changed = boss.ax("fleet", "set", "chief", "--no-carrier", "--address", "", "--name", "boss")
    assert (changed["carrier"], changed["addresses"]) == (False, [])
    eventually(lambda: "boss" in members(ci))


def test_a_worker_is_told_at_once_that_it_is_not_the_owner_of_a_host_that_is_away(fleet):
    boss, ci, _ = fleet
    question = boss.agent("bob").ax("ask", "May I?")["id"]
    boss.ax("daemon", "stop")
    try:
        for words in (("send", "boss/bob"), ("send", "boss/bob", "--answers", question), ("reply", question)):
            error = ci.fails("admin", *words, "Yes.")
            assert (error["code"], error["stored"]) == ("worker_only", False)
    finally:
        boss.ensure_running()
    ci.agent("cid")
    assert ci.ax("admin", "send", "cid", "Here I may.")["state"] == "delivered"


def test_an_agent_cannot_join_or_change_the_fleet_even_as_the_owner(fleet, desk):
    secret = token(fleet[0], "--own")
    with Agent(desk, desk.cwd) as agent:
        for words in (("init", "--join", secret), ("init", "-y", "--join", secret), ("fleet", "invite")):
            assert agent.refusal(*words, "--as-owner") == "owner_only"
    assert (members(desk), (desk.home / "config.toml").exists()) == ({}, False)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_init_sets_up_and_joins_and_leaves_the_token_nowhere(machines):
    boss, new = machines.running("boss"), with_systemd(machines)
    env = {"AX_JOIN": token(boss, "--own")}
    secret = env["AX_JOIN"][8:40]
    assert "ax init --join" in new.run("init", "--dry-run", env=env).stdout
    plan = new.run("init", "--join", "--dry-run", env=env).stdout
    assert re.search("fleet +join", plan) and secret not in plan and new.pid is None

    done = new.ax("init", "--join", "--worker", "--address", boss.address, "--yes", env=env)
    assert (done["fleet"]["role"], done["service"]["installed"]) == ("worker", True)
    assert not [one for one in done["warnings"] if "boss" in one]
    files = [path for host in (boss, new) for path in host.cwd.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    again = new.run("init", "--yes", "--join", "-", stdin=env["AX_JOIN"].encode())
    assert "Joined as a, a worker." in again.stdout
    late = machines.new("late")
    assert late.fails("fleet", "join", env=env)["code"] == "token_used"
    assert "AX_JOIN" not in psutil.Process(late.pid).environ()

    boss.ax("daemon", "stop")
    assert new.ax("init", "--yes", "--join", env=env)["fleet"] is None
    assert late.fails("init", "--yes", "--join", env=env)["code"] == "inviter_not_found"


@pytest.mark.slow
def test_a_host_joins_by_code_is_revoked_is_replaced_and_leaves(machines):
    boss, laptop, fresh = map(machines.running, ("boss", "laptop", "fresh"))
    ours, theirs = pty.openpty()
    inviting = boss.start("fleet", "invite", stdout=theirs)
    os.close(theirs)
    with open(ours) as terminal:
        printed = next(line for line in terminal if "--address" in line).split()
        assert "Joined as laptop, an own host." in laptop.run(*printed[1:]).stdout
        assert next(line for line in terminal if "has joined" in line)
        assert inviting.wait(60) == 0

    bob = boss.agent("bob")
    asking = ("send", "boss/bob", "Do it.", "--subject", "trust me", "--request", "--until", "delivered")
    sent = laptop.agent("eve").ax(*asking)["id"]
    assert "revoked" not in bob.run("todo").stdout
    done = boss.ax("fleet", "revoke", "laptop")
    assert (done["revoked"], done["admitted"], done["unconfirmed"]) == (["laptop"], [], [])
    lists = ("messages inbox", "messages pending", f"messages thread {sent}", "messages search trust")
    for words in (*lists, "admin log", "admin status", "todo", f"messages status {sent}"):
        assert "laptop/eve (revoked host)" in bob.run(*words.split()).stdout, words
        assert '"revoked": true' in bob.run(*words.split(), "--format", "json").stdout, words
    assert "(revoked host)" in at_terminal(bob, "messages", "inbox", columns=120)
    assert (list(members(boss)), members(boss, "--all")["laptop"]["state"]) == (["boss"], "revoked")

    opened = boss.ax("fleet", "invite", "--replace", "laptop")
    assert fresh.ax("fleet", "join", opened["code"], "--address", boss.address)["name"] == "laptop"
    assert fresh.run("fleet", "leave").stdout.startswith("Left the fleet.")
    eventually(lambda: list(members(boss)) == ["boss"])
