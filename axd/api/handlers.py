"""The daemon's own state."""

import os

import trio

from ax.protocol import VERSION, results
from ax.protocol.requests.hosts import DaemonStatus, Stop
from axd.agents.acting import Call


async def daemon_status(call: Call, request: DaemonStatus) -> results.Daemon:
    node = call.node
    return {
        "running": True,
        "pid": os.getpid(),
        "version": VERSION,
        "host": {"name": node.config.name, "id": node.id},
        "listen": node.network.listen,
        "problem": node.network.problem,
    }


async def stop(call: Call, request: Stop) -> None:
    call.node.stopping.set()
    await trio.sleep_forever()  # the client waits for the process to end
