"""Every row of the benchmark, under the heading of its table in docs/performance.md.

A row is a function that takes a `Stage`, and yields a `Result` for each line of the table.
"""

from tests.programs.bench import (
    backlog,
    calls,
    commands,
    crowds,
    hub,
    latency,
    members,
    prompts,
    queues,
    store,
    throughput,
    web,
)

TABLES = {
    "Floors, and other comparisons": {
        "latency": latency.latency,
        "mcp": latency.mcp,
        "send": calls.send,
        "status": calls.status,
        "rate": throughput.rate,
    },
    "Commands and prompts": {
        "commands": commands.commands,
        "hook": commands.hook,
        "first": commands.first,
        "prompts": prompts.prompts,
    },
    "Large backlogs, stores and queues": {
        "backlog": backlog.backlog,
        "store": store.store,
        "queues": queues.queues,
    },
    "Idle hosts and many hosts": {"idle": crowds.idle, "hosts": crowds.hosts, "members": members.members},
    "Through a hub": {"hub": hub.hub, "fleet": hub.fleet},
    "The console and HTTP": {"web": web.web},
}
ROWS = {name: row for table in TABLES.values() for name, row in table.items()}

# These lines are taken out of their tables, and make the first one.
HEADLINES = (
    "latency",
    "mcp",
    "send",
    "rate",
    "rate.nats",
    "status",
    "backlog.calls",
    "backlog.commands",
    "hook",
    "fleet.message",
    "idle.memory",
)
