"""These steps send, take and answer the tasks of one queue, and tell the checker whatever they are told."""

import contextlib
import os

import trio

from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.requests import conversations, mail, queues
from tests.programs.checker import OF_TASKS
from tests.programs.expected_errors import expecting
from tests.programs.simulation.scene import HOUR
from tests.programs.simulation.world import Dead
from tests.programs.task_checker import Result, Task, TaskChecker

QUEUE, ASKER, *TAKERS = (OF_TASKS + name for name in ("queue", "asker", "taker-1", "taker-2"))


class Work:
    def __init__(self, scene):
        self._scene, self._rng = scene, scene.rng
        self._home = self._rng.choice(scene.hosts[:2])
        self._address = f"{self._home.name}/{QUEUE}"
        self._lease, self._tries = self._rng.choice([10, 30]), self._rng.choice([1, 2, 3, 3])
        self.checker = TaskChecker(
            self._home.name, self._home.home.store, self._tries, scene.checker.violations
        )
        self._files = {}
        self._clients = []  # Each entry is a host and the name of a client that has asked it for a task.
        scene.witnesses.append(self.checker)

    async def set_up(self):
        for host in self._scene.hosts:
            for name in (ASKER, *TAKERS):
                await host.agent(name)
        await self._home.call(queues.CreateQueue(QUEUE, self._lease, self._tries))
        self.checker.watch()

    # Senders

    async def send_task(self, host):
        task_id, files = new_id("m"), []
        if self._rng.random() < 0.15:
            self._files[task_id] = self._rng.randbytes(self._rng.choice([100, 100, 300_000]))
            files.append((task_id, self._files[task_id]))
        task = self.checker.tasks[task_id] = Task(host.name, f"body of {task_id}")
        ttl = self._rng.choice([None, None, None, 5, HOUR])
        draft = mail.Draft(task_id, task.body, self._address, ttl=ttl, request=True, files=files)
        self._scene.note("task", task_id, host.name)
        with self._noting_what_it_hears(task):
            await _insist(host, mail.Send([draft], settle=False), agent=ASKER)
        task.is_stored = True

    async def look_at_task(self, _):
        await self._about_some_task(mail.Status)

    async def cancel_task(self, _):
        await self._about_some_task(mail.Cancel)

    async def withdraw_task(self, _):
        await self._about_some_task(conversations.Resolve)

    async def await_answer(self, _):
        if self.checker.tasks:
            await self._wait(self._some_task(), self._rng.choice([1, 30]))

    async def read_answers(self, host):
        await host.call(mail.Fetch([]), agent=ASKER, show=lambda page: self._read(host, page["items"]))

    def _some_task(self):
        return self._rng.choice(list(self.checker.tasks)[self._rng.choice([0, -3, -1]) :])

    def _origin(self, task_id):
        return self._scene.cluster.hosts[self.checker.tasks[task_id].origin]

    async def _about_some_task(self, kind):
        if not self.checker.tasks:
            return
        task_id = self._some_task()
        self.checker.tasks[task_id].is_called_off |= kind is not mail.Status
        status = await self._origin(task_id).call(kind(task_id), agent=ASKER)
        self._scene.note(kind.__name__.lower(), task_id, status["state"], status.get("task"))
        if "task" in status:
            self.checker.claimed(task_id, status["task"])

    async def _wait(self, task_id, seconds):
        host, request = self._origin(task_id), mail.Wait(seconds, reply_to=task_id)
        with self._noting_what_it_hears(self.checker.tasks[task_id]):
            await host.call(request, agent=ASKER, show=lambda answer: self._read(host, [answer]))

    @contextlib.contextmanager
    def _noting_what_it_hears(self, task):
        """A sender that waits is told directly, in place of a report. So is one whose daemon dies."""
        try:
            yield
        except Dead:
            task.is_told = True
            raise
        except AxError as error:
            task.is_told |= error.code == "no_reply"
            raise

    def _read(self, host, messages):
        for message in messages if host.up else ():
            self._scene.note("read", message["id"], host.name, message["subject"], message["parent"])
            if message["kind"] == "report":
                for task_id in message["body"].split("\n")[0].split():
                    self.checker.tasks[task_id].is_told = True
            else:
                self.checker.answered(message)

    # Takers

    async def do_task(self, host):
        async with self._taking(host) as (agent, task_id):
            await trio.sleep(self._rng.choice([0, 0, 1, 2 * self._lease]))
            await self._reply(host, agent, task_id)

    async def answer_twice(self, host):
        async with self._taking(host) as (agent, task_id), trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(self._reply_anyway, host, agent, task_id)

    async def regret_result(self, host):
        async with self._taking(host) as (agent, task_id):
            result_id = await self._reply(host, agent, task_id, settle=False)
            await host.call(mail.Cancel(result_id), agent=agent)

    async def mark_task(self, host):
        async with self._taking(host) as (agent, task_id):
            state = self._rng.choice(["deferred", "deferred", "deferred", "rejected", "handled"])
            self.checker.tasks[task_id].may_be_rejected |= state == "rejected"
            status = await _insist(host, conversations.Mark(task_id, state, None), agent=agent)
            self._scene.note("mark", task_id, host.name, agent, state, status["task"]["state"])
            self.checker.claimed(task_id, status["task"])

    async def vanish(self, host):
        """Take a task and end. The same mailbox may answer it after all, when its lease may have run out."""
        async with self._taking(host) as (agent, task_id):
            self._scene.tally["takers that vanished"] += 1
        if self._rng.random() < 0.5:
            await trio.sleep(self._lease * self._rng.choice([0.5, 1, 1.5, 3]))
            await self._reply(host, agent, task_id)

    async def take_unseen(self, host):
        """The client goes away before it has shown the task."""
        request = self._take_request(host, 5)
        await host.call(request, agent=self._rng.choice(TAKERS), pid=os.getpid(), confirm=False)
        await _insist(host, queues.EndClient(request.client), pid=os.getpid())

    def _take_request(self, host, seconds):
        token = new_id("l")
        self._clients.append((host, token))
        return queues.Take(self._address, token, seconds, client=token)

    @contextlib.asynccontextmanager
    async def _taking(self, host, seconds=20):
        """Give a mailbox's name and the ID of its task, whose lease is renewed until the block ends."""
        agent, request = self._rng.choice(TAKERS), self._take_request(host, seconds)
        try:
            task = await _insist(host, request, agent=agent, pid=os.getpid())
            self._scene.note("take", task["id"], host.name, agent, request.token, task["task"]["tries"])
            self._scene.tally["takes"] += 1
            self.checker.taken(f"{host.name}/{agent}", request.token, task, file_is_right=True)
            if content := self._files.get(task["id"]):
                got = await host.call(conversations.ReadAttachment(task["id"], 0), agent=agent)
                self.checker.taken(f"{host.name}/{agent}", request.token, task, got == content)
            yield agent, task["id"]
        finally:
            with contextlib.suppress(Dead, AxError):
                await _insist(host, queues.EndClient(request.client), pid=os.getpid())

    async def _reply(self, host, agent, task_id, *, settle=True):
        result_id, task = new_id("m"), self.checker.tasks[task_id]
        task.results[result_id] = Result(f"{host.name}/{agent}", f"body of {result_id}")
        files = [(result_id, self._rng.randbytes(100))] if self._rng.random() < 0.15 else []
        draft = mail.Draft(result_id, f"body of {result_id}", reply_to=task_id, files=files)
        self._scene.note("result", result_id, task_id, host.name, agent)
        try:
            [sent] = await _insist(host, mail.Send([draft], settle), agent=agent)
        except AxError as error:
            if error.code == "lease_lost":
                task.refused.add(result_id)
                self._scene.tally["results refused for a lost lease"] += 1
            raise
        if sent["accepted"]:
            self.checker.accepted(task_id, result_id)
        return result_id

    async def _reply_anyway(self, host, agent, task_id):
        with contextlib.suppress(Dead, AxError):
            await self._reply(host, agent, task_id)

    # Calm

    async def finish(self):
        """Every client ends, and a taker beside the queue does what is left."""
        for host, client in self._clients:
            await host.call(queues.EndClient(client), pid=os.getpid())
        self._clients.clear()
        with expecting("timeout"):
            while True:
                async with self._taking(self._home, 3 * self._lease) as (agent, task_id):
                    with expecting("lease_lost"):
                        await self._reply(self._home, agent, task_id)

    async def empty(self, host, agent):
        if agent == ASKER:
            await self.read_answers(host)
        elif agent != QUEUE:  # A taker has reports of its lost leases.
            await host.call(mail.Fetch([]), agent=agent)

    async def judge(self):
        endings = {task_id: await self._ending(task_id) for task_id in self.checker.tasks}
        self.checker.finish(endings, self._scene.checker.severed)
        for host in self._scene.hosts:
            for agent in TAKERS:
                if owed := (await host.call(conversations.Todo(), agent=agent))["owes"]:
                    self._scene.checker.violations.append(("unsettled", owed[0]["id"], f"{agent} has it"))

    async def _ending(self, task_id):
        host, status = self._origin(task_id), None
        try:
            status = await host.call(mail.Status(task_id), agent=ASKER)
            was_told = self.checker.tasks[task_id].is_told
            await self._wait(task_id, 1)
        except AxError as error:
            if status:  # This last wait must not stand in for a report that never came.
                self.checker.tasks[task_id].is_told = was_told
            return status, error.code
        return status, "answer"


async def _insist(host, request, **caller):
    """A client that loses its daemon makes the same request again once it is back, three times in all."""
    for _ in range(2):
        with contextlib.suppress(Dead):
            return await host.call(request, **caller)
        while not host.up:
            await trio.sleep(2)
    return await host.call(request, **caller)
