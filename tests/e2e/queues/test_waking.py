"""Real processes as takers: a fallback that is woken for a task, and a shell script that keeps its lease."""

import shlex
import subprocess
import tempfile

import pytest

from tests.support import needs
from tests.support.machines import eventually

pytestmark = pytest.mark.slow

FIRST_ID = "grep -oE 'm_[a-z0-9]{20}' | head -n 1"


def task_of(sender, sent):
    return sender.status(sent["id"])["task"]


def test_a_command_is_run_for_each_task_of_a_backlog_and_again_after_it_failed(laptop, sender, queue, taker):
    script = f"""
        [ -e failed ] || {{ touch failed; exit 1; }}
        id=$(sh -c "$(tail -n 1)" | {FIRST_ID})
        ax reply "$id" "Done with $id."
    """
    laptop.ax("admin", "wake", taker.name, "--command", shlex.join(["sh", "-c", script]))
    sent = [sender.send(queue, "Review it.")["id"] for _ in range(2)]
    assert taker.ax("queue", "join", queue)["warnings"] == []
    assert [sender.wait(60, reply_to=one)["body"] for one in sent] == [f"Done with {one}." for one in sent]


def test_an_offer_is_typed_into_a_pane_as_one_line(laptop, sender, queue, taker):
    typed = taker.cwd / "typed"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # pytest's are too long for a socket
        tmux = [needs.program("tmux"), "-S", f"{folder}/socket", "-f", "/dev/null"]
        program = f"ax agent setup --name {taker.name}; exec cat > typed"
        subprocess.run([*tmux, "new-session", "-d", program], env=laptop.env, cwd=taker.cwd, check=True)
        try:
            eventually(typed.exists)
            laptop.ax("admin", "wake", taker.name, "--tmux")
            taker.ax("queue", "join", queue)
            sender.send(queue, "Review it.")
            [line] = eventually(lambda: typed.read_text().splitlines())
        finally:
            subprocess.run([*tmux, "kill-server"], env=laptop.env, check=True)
    take = f"ax queue take {queue} --timeout 5 --agent {taker.name}"
    assert line == f"ax: a task is open in {queue}. To take it, run: {take}"


def test_a_script_keeps_what_its_subshells_took_for_as_long_as_it_runs(laptop, sender, new_queue, taker):
    kept, pacer = new_queue(lease=3), new_queue(lease=3)
    sent = [sender.send(kept, "Review it.") for _ in range(4)]
    script = f"""
        id=$(ax queue take {kept})
        timeout 60 ax queue take {kept} >/dev/null
        id=$(ax queue take {kept} | cat)
        id=$(inner=$(ax queue take {kept} | cat); echo "$inner")
        echo taken; read line
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-ec", script], env=laptop.env, cwd=taker.cwd, **pipes) as shell:
        assert shell.stdout.readline() == b"taken\n"
        # A lease that begins later and is never renewed shows that the script's would have run out.
        later = sender.send(pacer, "Review it.")
        assert taker.sh(f"ax queue take {pacer}; true").returncode == 0
        eventually(lambda: (task := task_of(sender, later))["state"] == "open" and task["tries"] == 1)
        assert [task_of(sender, one)["state"] for one in sent] == ["taken"] * 4
    eventually(lambda: all(task_of(sender, one)["state"] == "open" for one in sent))
