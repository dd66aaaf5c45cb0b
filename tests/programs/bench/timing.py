"""Taking samples in turn, each from a machine at rest."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

_PATIENCE_SECONDS = 60
_ACTIVITY = re.compile(r"^(?:State|\w+_ctxt_switches):\s+(\w+)", re.MULTILINE)

# A session starts its commands itself, so the clock has to be read there.
_STOPWATCH = """
import subprocess, sys, time
start = time.monotonic()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True)
print(time.monotonic() - start, done.stdout, sep="\\n", end="")
"""


def interleave(rounds, *samplers):
    """Each sampler's results. The order rotates, and a first round warms caches and is dropped."""
    turns = [(sampler, []) for sampler in samplers]
    for number in range(rounds + 1):
        first = number % len(turns)
        for sampler, samples in turns[first:] + turns[:first]:
            await_rest()
            samples.append(sampler())
    return [samples[1:] for _, samples in turns]


def interleave_bursts(rounds, length, *samplers):
    """Like `interleave`, but each turn is `length` samples with no rest between them."""
    bursts = [lambda sampler=sampler: [sampler() for _ in range(length)] for sampler in samplers]
    return [[sample for burst in turns for sample in burst] for turns in interleave(rounds, *bursts)]


def await_rest():
    """Until every other process of the benchmark is blocked, so no sample pays for the one before it."""
    deadline, before = time.monotonic() + _PATIENCE_SECONDS, None
    while (now := _activity()) != before or any(state in "RD" for state, *_ in now):
        assert time.monotonic() < deadline, "some process never comes to rest"
        before = now
        time.sleep(0.002)


def _activity():
    threads = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        try:
            if int(pid) != os.getpid():
                threads += [
                    _ACTIVITY.findall((task / "status").read_text())
                    for task in Path("/proc", pid, "task").iterdir()
                ]
        except (FileNotFoundError, ProcessLookupError):
            continue
    return threads


def since(start, end=None):
    """Milliseconds. The monotonic clock is the same in every process."""
    return ((end or time.monotonic()) - start) * 1000


def cpu_seconds(pid):
    """From the process's own clock, since /proc counts in ticks that are a third of an idle allowance."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def timed(call, *arguments):
    start = time.monotonic()
    call(*arguments)
    return since(start)


def run(argv, env, cwd):
    """A command's output. It has no timeout, with which `subprocess` would poll for the exit."""
    done = subprocess.run(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
    return done.stdout


def timed_in(session, *argv, input=""):
    """The milliseconds and the output of a whole process that a session runs."""
    done = session.run([sys.executable, "-I", "-S", "-c", _STOPWATCH, *argv], input=input)
    assert done.returncode == 0, done.stderr
    seconds, _, output = done.stdout.partition("\n")
    return float(seconds) * 1000, output
