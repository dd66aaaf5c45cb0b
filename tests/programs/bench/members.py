"""A large fleet of real daemons: how soon a change to its roster reaches all, and what a member costs."""

import concurrent.futures
import contextlib
import sqlite3
import time

from ax.protocol.requests import agents, fleet
from tests.programs.bench.results import Result
from tests.programs.bench.stage import megabytes
from tests.programs.bench.timing import cpu_seconds
from tests.support.machines import eventually

_OWN = 3
_AT_ONCE = 4
# The members compare their rosters once more, at most this long after a change.
_RECHECK_SECONDS = 90


def members(stage):
    size = stage.size(200, 5)
    owns = [stage.host(f"own{number}") for number in range(_OWN)]
    workers = [stage.host(f"worker{number}") for number in range(size - _OWN - 1)]
    title = f"Fleet of {size}"

    start = time.monotonic()
    enrol(owns[0], owns[1:], worker=False)
    enrol(owns[0], workers, worker=True)
    staying = [*owns, *workers]
    _await_roster(staying, len(staying))
    yield Result("members.founding", f"{title}: time to start and join all", "s", [time.monotonic() - start])

    pids = {host: host.pid for host in staying}
    joins, revocations = [], []
    for number in range(stage.size(3, 1)):
        admitting, revoking = owns[number % _OWN], owns[(number + 1) % _OWN]
        newcomer = stage.host(f"newcomer{number}")
        token = admitting.call(fleet.MakeJoinToken(worker=True))["token"]
        joins.append(_spread(newcomer, ("join", token), [*staying, newcomer], pids.values()))
        revocations.append(_spread(revoking, ("revoke", newcomer.name), staying, pids.values()))
        newcomer.kill()
    yield Result("members.join", f"{title}: a join reaches all", "s", joins, at_most=10, by_p95=True)
    yield Result(
        "members.revoke", f"{title}: a revocation reaches all", "s", revocations, at_most=10, by_p95=True
    )

    time.sleep(stage.size(_RECHECK_SECONDS, 0))
    window = stage.size(30, 1)
    shares = dict(zip(pids, _shares(pids.values(), window), strict=True))
    for name, label, hosts in (("worker", "worker", workers), ("own", "own host", owns)):
        memory = max(megabytes(pids[host], "VmRSS") for host in hosts)
        limit = 80 if hosts is workers else None
        yield Result(
            f"members.{name}.memory", f"{title}, idle: the largest {label}", "MB", [memory], at_most=limit
        )
        used = [100 * shares[host] for host in hosts]
        yield Result(f"members.{name}.cpu", f"{title}, idle: each {label}'s share of a core", "%", used)


def enrol(founder, joiners, *, worker):
    token = founder.call(fleet.MakeJoinToken(worker, uses=len(joiners)))["token"]

    def join(host):
        host.call(agents.Setup("agent"))
        host.call(fleet.JoinFleet(token))

    with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as executor:
        list(executor.map(join, joiners))


def _spread(host, arguments, audience, pids):
    """The seconds from starting a command that adds one record, until all the audience have stored it."""
    expected = _records(audience[0]) + 1
    eventually(lambda: sum(_shares(pids, 1)) < 0.2, 120)
    start = time.monotonic()
    command = host.start("fleet", *arguments)
    _await_roster(audience, expected)
    elapsed = time.monotonic() - start
    _, errors = command.communicate()
    assert command.returncode == 0, errors.decode()
    return elapsed


def _await_roster(hosts, records):
    for host in hosts:
        eventually(lambda host=host: _records(host) == records, 300)


def _records(host):
    """This reads the store, since asking 200 daemons again and again would slow what is being timed."""
    with contextlib.closing(sqlite3.connect(f"file:{host.home}/store.db?mode=ro", uri=True)) as store:
        return store.execute("SELECT count(*) FROM roster").fetchone()[0]


def _shares(pids, seconds):
    """The share of a core that each process uses from now on."""
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [(cpu_seconds(pid) - used) / seconds for pid, used in zip(pids, before, strict=True)]
