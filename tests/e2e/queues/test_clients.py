"""Queues through `ax.Client` and `ax.AsyncClient`."""

import asyncio
import json
import pickle

import anyio
import pytest

import ax
from ax.calls import saving
from ax.calls.connection import Connection
from ax.protocol.requests.queues import Take
from tests.support.machines import eventually


@pytest.fixture
def client(laptop, taker):
    with laptop.client(taker.name) as made:
        yield made


@pytest.fixture(params=["asyncio", "trio"])
def run(request, laptop, taker):
    """Runs an async function, with an `AsyncClient` of the taker's, under each library."""

    async def main(function):
        async with ax.AsyncClient(agent=taker.name, home=laptop.home) as client:
            with anyio.fail_after(120):
                await function(client)

    return lambda function: anyio.run(main, function, backend=request.param)


def standing(sender, task_id):
    task = sender.status(task_id)["task"]
    return task["state"], task["tries"]


def test_a_client_has_each_command(sender, client, taker):
    assert sender.create_queue("builds", lease=60, tries=1, takers="laptop")["address"] == "desk/builds"
    sent = sender.send("builds", "Build it.", data=[1])["id"]
    client.join("desk/builds")
    eventually(lambda: [taker.address] in [one["joined"] for one in client.queues()["items"]])

    task = client.take("desk/builds", 60)
    assert (task["id"], task["body"], task["data"], task["task"]["state"]) == (
        sent,
        "Build it.",
        [1],
        "taken",
    )
    assert json.loads(json.dumps(task)) == pickle.loads(pickle.dumps(task)) == task
    assert client.fetch(sent) == task | {"repeat": True}
    assert client.mark(sent, "deferred")["task"]["state"] == "failed"
    assert [one["task"]["state"] for one in client.tasks("desk/builds", all=True)["items"]] == ["failed"]
    with pytest.raises(ax.AxError, match="timeout"):
        client.take("desk/builds", 0.1)

    client.leave("desk/builds")
    sender.remove_queue("builds")
    with pytest.raises(ax.AxError, match="unknown_queue"):
        client.take("desk/builds")


def test_only_a_block_that_raises_gives_its_task_back(sender, client, queue):
    sent = sender.send(queue, "Do it.")["id"]
    with pytest.raises(KeyboardInterrupt), client.take(queue, timeout=60):
        raise KeyboardInterrupt
    assert standing(sender, sent) == ("open", 1)
    with client.take(queue, timeout=60) as task:
        assert task["id"] == sent
    assert standing(sender, sent) == ("taken", 2)


def test_a_block_that_raises_after_its_reply_sends_nothing_more(sender, client, queue):
    sent = sender.send(queue, "Do it.")["id"]
    with pytest.raises(ValueError, match=r"^later$"), client.take(queue) as task:
        result = client.reply(task["id"], "Did it.")["id"]
        raise ValueError("later")
    assert standing(sender, sent) == ("done", 1)
    assert [one["id"] for one in client.sent()["items"]] == [result]


def test_a_failure_to_give_back_is_noted_on_the_blocks_own_exception(sender, client, taker, queue):
    sent = sender.send(queue, "Do it.")["id"]
    noted = f"^mine\nThe task {sent} may not have been given back"
    with pytest.raises(ValueError, match=noted), client.take(queue):
        taker.ax("agent", "remove", taker.name)
        raise ValueError("mine")


def test_a_closed_client_loses_its_task_and_an_open_one_keeps_it(sender, client, laptop, taker, new_queue):
    queue = new_queue(lease=3)
    kept, lost = [one["id"] for one in sender.send_many([(queue, "Do it.")] * 2)]
    assert client.take(queue)["id"] == kept
    with laptop.client(taker.name) as closed:
        assert closed.take(queue)["id"] == lost
    eventually(lambda: standing(sender, lost) == ("open", 1))
    assert standing(sender, kept) == ("taken", 1)  # Its lease began earlier, so it has been renewed.


def test_a_take_whose_daemon_dies_between_its_files_keeps_its_task(machines, tmp_path, monkeypatch):
    alone, save = machines.running("alone"), saving._save
    alone.agent("ann")
    for name in "ab":
        (tmp_path / name).write_text(name)

    def restart_and_save(*arguments):
        monkeypatch.setattr(saving, "_save", save)
        alone.kill()
        alone.ensure_running()
        return save(*arguments)

    monkeypatch.setattr(saving, "_save", restart_and_save)
    with alone.client("ann") as client:
        queue = client.create_queue("jobs", lease=3)["address"]
        kept = client.send(queue, "Do it.", attach=[tmp_path / "a", tmp_path / "b"])["id"]
        assert client.take(queue, save_to=tmp_path / "saved")["id"] == kept
        lost = client.send(queue, "Do it.")["id"]
        with alone.client("ann") as closed:
            assert closed.take(queue)["id"] == lost
        eventually(lambda: standing(client, lost) == ("open", 1))
        assert standing(client, kept) == ("taken", 1)  # Its lease began earlier, so it has been renewed.
    assert {file.name: file.read_text() for file in (tmp_path / "saved").iterdir()} == {"a": "a", "b": "b"}


def test_a_take_keeps_its_deadline_if_its_daemon_dies_between_its_files(machines, tmp_path, monkeypatch):
    alone, save, call = machines.running("alone"), saving._save, Connection.call
    alone.agent("ann")
    for name in "ab":
        (tmp_path / name).write_text(name)
    timeouts = []

    def restart_and_save(*arguments):
        monkeypatch.setattr(saving, "_save", save)
        alone.kill()
        alone.ensure_running()
        return save(*arguments)

    def note_timeout(connection, request, **options):
        if isinstance(request, Take):
            timeouts.append(request.timeout)
        return call(connection, request, **options)

    monkeypatch.setattr(saving, "_save", restart_and_save)
    monkeypatch.setattr(Connection, "call", note_timeout)
    with alone.client("ann") as client:
        queue = client.create_queue("jobs")["address"]
        task = client.send(queue, "Do it.", attach=[tmp_path / "a", tmp_path / "b"])["id"]
        assert client.take(queue, 600, save_to=tmp_path / "saved")["id"] == task
    first, second = timeouts
    assert 0 < second < first == 600


def test_closing_starts_no_daemon(machines):
    alone = machines.running("alone")
    alone.agent("ann")
    with alone.client("ann") as client:
        client.send(queue := client.create_queue("jobs")["address"], "Do it.")
        client.take(queue)
        client.todo()  # The take has been confirmed once this returns.
        alone.kill()
    assert alone.pid is None


def test_an_async_take_is_awaited_or_entered(run, sender, queue):
    first, second = [one["id"] for one in sender.send_many([(queue, "Do it.")] * 2)]

    async def work(client):
        assert (await client.take(queue))["id"] == first
        with pytest.raises(ValueError, match=r"^mine$"):
            async with client.take(queue, timeout=60):
                raise ValueError("mine")
        assert standing(sender, second) == ("open", 1)
        async with client.take(queue) as task:
            await client.reply(task["id"], "Did it.")

    run(work)
    assert [standing(sender, one) for one in (first, second)] == [("taken", 1), ("done", 2)]


def test_a_cancelled_block_gives_its_task_back(run, sender, queue):
    sent = sender.send(queue, "Do it.")["id"]

    async def work(client):
        with anyio.CancelScope() as scope:
            async with client.take(queue):
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught

    run(work)
    eventually(lambda: standing(sender, sent) == ("open", 1))


def test_a_take_that_is_cancelled_while_it_waits_takes_nothing(run, sender, queue):
    async def wait_for_one(client):  # An older anyio starts only the coroutine of an `async def`.
        await client.take(queue)

    async def work(client):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(wait_for_one, client)
            with pytest.raises(ax.AxError, match="timeout"):
                await client.take(queue, 0.2)
            tasks.cancel_scope.cancel()
        sent = sender.send(queue, "Do it.")["id"]
        task = await client.take(queue, 60)
        assert (task["id"], task["task"]["tries"]) == (sent, 1)

    run(work)


def test_a_task_that_a_cancelled_take_had_already_leased_is_open_again(sender, laptop, taker, queue):
    sent = sender.send(queue, "Do it.")["id"]

    async def main():
        async with ax.AsyncClient(agent=taker.name, home=laptop.home) as client:
            taking = asyncio.create_task(client.take(queue))
            # The loop makes one turn between two looks, and a result takes at least two to reach its task.
            while standing(sender, sent)[0] == "open":
                await asyncio.sleep(0)
            assert taking.cancel()
            await asyncio.wait([taking])
            assert taking.cancelled()
            task = await client.take(queue, 60)
            assert (task["id"], task["task"]["tries"]) == (sent, 1)

    asyncio.run(main())
