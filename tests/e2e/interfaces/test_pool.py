"""A pool and its connections, where `ax.AsyncClient` does not show what `ax web` relies on."""

import asyncio
import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ax.calls import mail
from ax.calls.connection import Connection
from ax.client.pool import MOST_IDLE, Pool
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.protocol.requests.agents import WhoAmI
from ax.protocol.requests.mail import Send, Shown, Wait
from tests.support.machines import eventually


@pytest.fixture
def host(machines):
    machine = machines.running("host")
    machine.agent("ann")
    return machine


@pytest.fixture
def pool(host):
    with contextlib.closing(
        Pool(Home(host.home), Caller(None, {}, agent="ann"), starts_daemon=False)
    ) as made:
        yield made


def send(connection):
    return mail.send(connection, Send([mail.draft(connection, "hello", to="ann")]))[0]


def test_with_no_daemon_a_send_fails_as_not_stored_and_works_again_once_there_is_one(host, pool):
    asyncio.run(pool.run(send))
    host.kill()
    with pytest.raises(AxError) as raised:
        asyncio.run(pool.run(send))
    assert (raised.value.code, raised.value.stored, host.pid) == ("daemon_unavailable", False, None)
    host.ensure_running()
    assert asyncio.run(pool.run(send))["state"] == "delivered"


@pytest.mark.parametrize(
    ("end", "code"),
    [(lambda host: host.ax("daemon", "stop"), "daemon_stopping"), (lambda host: host.kill(), "daemon_lost")],
    ids=["stopped", "killed"],
)
def test_a_wait_ends_with_its_daemon(host, pool, end, code):
    def work(connection):
        while True:
            try:
                return mail.wait(connection, Wait(60))
            except AxError as error:
                if error.code != "already_waiting":  # It can lose its place to the probe.
                    return error.code

    def has_a_waiter():
        return "already_waiting" in host.run("messages", "wait", "--timeout=0.001", "--agent=ann").stderr

    with ThreadPoolExecutor() as threads:
        ended = threads.submit(asyncio.run, pool.run(work))
        eventually(has_a_waiter)
        end(host)
        assert (ended.result(), host.pid) == (code, None)


def test_calls_overlap_without_a_cap_and_leave_few_connections(pool):
    count = 100
    together = threading.Barrier(count, timeout=60)

    def work(connection):
        name = connection.call(WhoAmI())["name"]
        together.wait()
        return name

    async def burst():
        return await asyncio.gather(*(pool.run(work) for _ in range(count)))

    before = psutil.Process().num_fds()
    assert asyncio.run(burst()) == ["ann"] * count
    eventually(lambda: psutil.Process().num_fds() <= before + MOST_IDLE)


def test_a_call_can_be_made_as_another_caller(host, pool):
    host.agent("bob")

    def name(caller):
        return asyncio.run(pool.run(lambda connection: connection.call(WhoAmI()), caller=caller))["name"]

    assert [name(None), name(Caller(None, {}, agent="bob")), name(None)] == ["ann", "bob", "ann"]


@pytest.mark.parametrize("end", [Connection.abort, Connection.hang_up])
def test_ending_a_connection_does_not_undo_the_confirmation_that_it_has_just_posted(host, end):
    token = host.ax("token", "create", "ci")["token"]
    sent, pid = host.ax("admin", "send", "ci", "hello")["id"], host.pid
    with contextlib.closing(Connection(Home(host.home), Caller(None, {}, secret=token))) as connection:
        mail.fetch(connection, [sent])
        os.kill(pid, signal.SIGSTOP)  # The daemon then meets the confirmation and the end together.
        connection.post(Shown())
        end(connection)
        os.kill(pid, signal.SIGCONT)
    host.kill()  # The next daemon makes unread whatever was never confirmed.
    host.ensure_running()
    assert host.ax("messages", "inbox", "--agent=ci")["items"] == []
