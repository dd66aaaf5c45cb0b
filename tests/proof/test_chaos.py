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


def test_no_message_is_lost_and_each_task_has_one_result_under_every_kind_of_fault(start):
    run = start("--hosts=4 --messages=6000 --tasks=2000 --kills=15")
    said = run.communicate()[0]
    assert run.returncode == 0, said
    assert " 15 kill -9\n" in said
    assert " 24 kill -9 of a taker\n" in said
    assert " 1 kill -9 of the hub\n" in said
    assert " messages: 0 lost, 0 duplicated, 0 false state," in said
    assert " 2000 tasks: 0 two results, 0 wrong result, 0 unanswered," in said


def test_a_deleted_message_an_idle_route_and_an_idle_taker_each_fail_the_run(start):
    run = start("--hosts=4 --messages=1 --tasks=1 --kills=0 --lose-one")
    said = run.communicate()[0]
    assert run.returncode == 1, said
    assert " messages: 1 lost, 0 duplicated," in said
    assert " carried nothing\n" in said
    assert ", 7 idle taker\n" in said


def test_ctrl_c_leaves_no_process_and_no_file(start, tmp_path):
    run = start("--hosts=4")
    eventually(lambda: any("linked to" in log.read_text() for log in tmp_path.glob("*/logs/*")), 120)
    descendants = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 128 + signal.SIGINT
    assert [process for process in descendants if process.is_running()] == []
    assert list(tmp_path.iterdir()) == []
