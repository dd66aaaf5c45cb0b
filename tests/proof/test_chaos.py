"""Short runs of `scripts/chaos`."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.programs.chaos.main import ROOT, enclosure
from tests.support.machines import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def start(tmp_path):
    enclosure()
    started = []

    def start(options):
        command = [
            sys.executable,
            "-m",
            "tests.programs.chaos.main",
            "--seed=1",
            "--seconds=800",
            *options.split(),
        ]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        started.append(subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for run in started:
        with run:
            run.terminate()


def test_nothing_is_lost_under_every_kind_of_fault(start):
    run = start("--hosts=3 --messages=6000 --kills=15")
    said = run.communicate()[0]
    assert run.returncode == 0, said
    assert " 15 kill -9\n" in said
    assert ": 0 lost, 0 duplicated, 0 false state," in said


def test_a_message_deleted_at_its_destination_fails_the_run(start):
    run = start("--hosts=2 --messages=200 --kills=0 --lose-one")
    said = run.communicate()[0]
    assert run.returncode == 1, said
    assert ": 1 lost, 0 duplicated," in said


def test_each_task_has_one_result_while_takers_and_daemons_are_killed(start):
    run = start("--tasks")
    said = run.communicate()[0]
    assert run.returncode == 0, said
    assert " 24 kill -9 of a taker\n" in said
    assert "2000 tasks: 0 two results, 0 wrong result, 0 unanswered," in said


def test_ctrl_c_leaves_no_process_and_no_file(start, tmp_path):
    run = start("--hosts=2")
    eventually(lambda: any("linked to" in log.read_text() for log in tmp_path.glob("*/logs/*")), 120)
    descendants = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 128 + signal.SIGINT
    assert [process for process in descendants if process.is_running()] == []
    assert list(tmp_path.iterdir()) == []
