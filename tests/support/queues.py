"""Takes tasks on daemons that run in the test's process."""

import os

from ax.protocol.ids import new_id
from ax.protocol.requests import conversations, mail, queues
from tests.support.cluster import until


async def take(agent, queue="a/jobs", timeout=600, *, token=None, client="test", **more):
    """Take as a `Client` of this process, whose lease is renewed until `let_go`."""
    request = queues.Take(queue, token or new_id("l"), timeout, client=client)
    return await agent.call(request, pid=os.getpid(), **more)


async def let_go(agent, client="test"):
    await agent.call(queues.EndClient(client), pid=os.getpid())


async def mark(agent, task_id, state, note=None):
    return await agent.call(conversations.Mark(task_id, state, note))


async def task_of(agent, task_id):
    return (await agent.call(mail.Status(task_id))).get("task")


async def becomes(agent, task_id, state, seconds=3600):
    async def there():
        task = await task_of(agent, task_id)
        return task and task["state"] == state and task

    return await until(there, seconds)
