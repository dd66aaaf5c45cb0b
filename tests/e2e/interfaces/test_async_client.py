"""`ax.AsyncClient` against a real daemon, under asyncio and under trio."""

import asyncio
import functools
import inspect
import os
import random
import signal
import subprocess
import sys

import anyio
import pytest

import ax


@pytest.fixture(params=["asyncio", "trio"])
def loop(request):
    return request.param


def on_both_loops(test):
    """Run an async test, whose first argument is a client that acts as `me`, under each library."""
    _, *wanted = inspect.signature(test).parameters

    def run(loop, desk, me, request):
        async def main():
            async with ax.AsyncClient(agent=me.name, home=desk.home) as client:
                with anyio.fail_after(120):
                    await test(client, *fixtures)

        fixtures = [request.getfixturevalue(name) for name in wanted]
        anyio.run(main, backend=loop)

    return run


async def until_waiting(client, kind="mail"):
    name = (await client.whoami())["name"]
    while (await client.show(name))["awaits"] != kind:
        await anyio.sleep(0.01)


async def unread(client):
    return [one["id"] for one in (await client.inbox())["items"]]


def test_it_has_each_method_of_client_with_the_same_signature_and_text():
    def methods(kind):
        public = [(name, one) for name, one in vars(kind).items() if name == "__init__" or name[0] != "_"]
        return {name: inspect.signature(one) for name, one in public}

    awaiting, blocking = methods(ax.AsyncClient), methods(ax.Client)
    assert awaiting.pop("take").parameters == blocking.pop("take").parameters  # Each has its own `with`.
    assert awaiting == blocking
    for name in blocking.keys() - {"__init__"}:
        method = getattr(ax.AsyncClient, name)
        assert inspect.iscoroutinefunction(method)
        assert method.__qualname__ == f"AsyncClient.{name}"
    assert ax.AsyncClient.wait.__doc__ == ax.Client.wait.__doc__


def test_a_blocking_client_loads_no_event_loop(desk, me):
    program = "import ax, sys; ax.Client().whoami(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=desk.env, cwd=me.cwd, text=True)
    assert {"ax.client", "anyio", "asyncio", "trio"}.intersection(loaded.split()) == {"ax.client"}


@on_both_loops
async def test_what_a_call_returns_stays_read_after_its_connection_has_gone(client, desk, me):
    async def stays_read():
        await client.close()
        with pytest.raises(ax.AxError, match="timeout"):
            await client.peek(0.1)

    async def answer():
        async with ax.AsyncClient(agent=me.name, home=desk.home) as other:
            await other.reply((await other.wait())["id"], "answer")

    await client.fetch((await client.send(me.name, "for a fetch"))["id"])
    await stays_read()
    assert (await client.send(me.name, "for a wait"))["id"] == (await client.wait())["id"]
    await stays_read()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answer)
        assert (await client.send(me.name, "question", wait=True))["reply"]["body"] == "answer"
    await stays_read()


@on_both_loops
async def test_a_failure_is_raised_as_it_is_and_leaves_the_client_usable(client, me):
    with pytest.raises(ax.AxError) as refused:
        await client.send("nobody", "hello")
    assert refused.value.as_dict() == me.fails("send", "nobody", "hello", "--agent", me.name)
    with pytest.raises(TypeError, match="'subjcet' is not one of"):
        await client.send(me.name, "hello", subjcet="Hello")
    assert [one["state"] for one in await client.send_many([(me.name, "a"), (me.name, "b")])] == [
        "delivered"
    ] * 2


@on_both_loops
async def test_setup_changes_the_mailbox_of_later_calls(client, desk, me):
    async with ax.AsyncClient(workspace=me.cwd, home=desk.home) as other:
        await other.setup(f"{me.name}-second", private=True)
        assert (await other.whoami())["name"] == f"{me.name}-second"
    assert (await client.whoami())["name"] == me.name


@on_both_loops
async def test_many_waits_hold_up_neither_a_send_nor_the_programs_own_threads(client, me):
    # Both libraries give a program 40 threads by default.
    *others, last = [one["id"] for one in await client.send_many([(me.name, "?")] * 50)]
    async with anyio.create_task_group() as tasks:
        for asked in others:
            tasks.start_soon(functools.partial(client.wait, reply_to=asked))
        await until_waiting(client, "reply")
        assert await anyio.to_thread.run_sync(os.getpid) == os.getpid()
        await client.reply(last, "answer")
        assert (await client.wait(reply_to=last))["body"] == "answer"
        tasks.cancel_scope.cancel()


@on_both_loops
async def test_a_cancelled_wait_has_ended_for_every_other_reader(client, desk, me):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(client.wait)
        await until_waiting(client)
        tasks.cancel_scope.cancel()
    with desk.client(me.name) as other:
        assert other.show(me.name)["awaits"] is None
        assert other.send(me.name, "hello")["id"] == other.wait(60)["id"]


@pytest.mark.parametrize("method", ["wait", "fetch"])
def test_a_message_that_a_cancelled_call_had_already_taken_is_unread_again(desk, me, method):
    sent = me.ax("send", me.name, "hello")["id"]

    async def main():
        async with ax.AsyncClient(agent=me.name, home=desk.home) as client:
            task = asyncio.create_task(client.wait() if method == "wait" else client.fetch(sent))
            # The loop makes one turn between two looks, and a result takes at least two to reach its task.
            with desk.client(me.name) as other:
                while other.inbox()["items"]:
                    await asyncio.sleep(0)
                assert task.cancel()
                await asyncio.wait([task])
                assert task.cancelled()
                assert [one["id"] for one in other.inbox()["items"]] == [sent]
            assert (await client.wait(60))["repeat"] is False

    asyncio.run(main())


@on_both_loops
async def test_a_cancelled_question_is_taken_up_again_by_its_key(client, me):
    ask = functools.partial(client.send, me.name, "question", key="once", wait=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask)
        await until_waiting(client, "reply")
        tasks.cancel_scope.cancel()
    [question] = await unread(client)
    await client.reply(question, "answer")
    again = await ask()
    assert (again["id"], again["duplicate"], again["reply"]["body"]) == (question, True, "answer")


@on_both_loops
async def test_close_ends_a_wait_in_another_task(client):
    async def wait():
        with pytest.raises(ax.AxError, match="interrupted"):
            await client.wait()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wait)
        await until_waiting(client)
        await client.close()


@pytest.mark.slow
@on_both_loops
async def test_a_suspended_daemon_does_not_keep_a_wait_from_being_cancelled(client, desk, me):
    pid = desk.pid
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.wait)
            await until_waiting(client)
            os.kill(pid, signal.SIGSTOP)
            tasks.cancel_scope.cancel()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (await client.send(me.name, "hello"))["id"] == (await client.wait())["id"]


async def by_scope(client, seconds):
    with anyio.move_on_after(seconds):
        return await client.wait()


async def by_timeout(client, seconds):
    try:
        async with asyncio.timeout(seconds):
            return await client.wait()
    except TimeoutError:
        return None


async def by_wait_for(client, seconds):
    try:
        return await asyncio.wait_for(client.wait(), seconds)
    except TimeoutError:
        return None


async def by_cancel_and_forget(client, seconds):
    task = asyncio.create_task(client.wait())
    await asyncio.wait([task], timeout=seconds)
    return None if task.cancel() else task.result()


@pytest.mark.parametrize(
    ("loop", "wait"),
    [
        ("trio", by_scope),
        *(("asyncio", way) for way in (by_scope, by_timeout, by_wait_for, by_cancel_and_forget)),
    ],
)
@pytest.mark.slow
def test_each_message_is_returned_once_and_in_order_however_cancellation_races_it(desk, me, loop, wait):
    chance, count = random.Random(17), 60
    returned = []

    async def send(client):
        for number in range(count):
            await client.send(me.name, str(number))
            await anyio.sleep(chance.uniform(0, 0.01))

    async def main():
        async with ax.AsyncClient(agent=me.name, home=desk.home) as client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(send, client)
                # The limit follows the time that a wait takes, so the race is close on any machine.
                seconds = 0.0001
                while len(returned) < count:
                    if message := await wait(client, seconds * chance.uniform(0.5, 1.5)):
                        returned.append(message["body"])
                    seconds *= 0.3 if message else 1.5
            await client.close()
            with pytest.raises(ax.AxError, match="timeout"):
                await client.wait(0.1)

    anyio.run(main, backend=loop)
    assert returned == [str(number) for number in range(count)]
