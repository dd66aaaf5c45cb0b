"""A picture of `ax top` over four real daemons on loopback. `scripts/screenshot` runs this.

The sessions are the tests' stand-ins. Only the homes' temporary paths are changed in what is drawn.
"""

import contextlib
import json
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from ax.calls.connection import Connection
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.screens.top.app import Top
from axd.store.migrations.__main__ import upgrade
from tests.support.machines import Machines
from tests.support.standins.agents import Agent

PATIENCE_SECONDS = 60
HOSTS = {
    "laptop": ("planner", "frontend", "docs"),
    "desk": ("api", "parser", "reviewer", "schema"),
    "ci": ("tests", "release", "bench"),
    "nas": (),
}


def scene(machines, cleanup):
    """Returns the host from which it is watched."""
    hosts = dict(zip(HOSTS, machines.paired(*HOSTS), strict=True))
    laptop, agents = hosts["laptop"], {}
    for host, names in HOSTS.items():
        for name in names:
            (workspace := hosts[host].cwd / "shop" / name).mkdir(parents=True)
            agents[name] = cleanup.enter_context(Agent(hosts[host], workspace))
            agents[name].set_up(name)
    hosts["nas"].agent("backup")

    def send(sender, to, subject, text, *flags):
        return agents[sender].ax("send", to, text, "--subject", subject, *flags)["id"]

    def fetch(name, message):
        agents[name].ax("messages", "fetch", message)
        return message

    def reply(name, message, text):
        return agents[name].ax("reply", fetch(name, message), text)["id"]

    asked = send("planner", "desk/api", "Orders endpoint", "Add paging to GET /orders.", "--request")
    fetch("planner", reply("api", asked, "Done on branch orders-paging."))
    asked = send("frontend", "desk/reviewer", "Checkout form", "Please review 4f2a91c.", "--request")
    fetch("frontend", reply("reviewer", asked, "Two small comments, otherwise good."))
    asked = fetch("release", send("planner", "ci/release", "Release 2.4", "Tag and publish.", "--request"))
    agents["release"].ax("messages", "mark", asked, "escalated", "--note", "The signing key has expired.")

    agents["parser"].set_status("waiting", "permission prompt")
    agents["bench"].close()
    hosts["nas"].ax("daemon", "stop")
    laptop.ax("admin", "pause", "docs")
    send("planner", "desk/parser", "Dates", "ISO weeks are parsed wrongly.")
    send("planner", "ci/bench", "Paging", "Compare with main.")
    send("planner", "nas/backup", "Snapshot", "Before the migration, please.")
    agents["schema"].ax("ask", "Does anything still read orders.legacy_id?", "--subject", "Migration")
    fetch("planner", send("tests", "laptop/planner", "Nightly", "All 1,284 pass."))
    for name in ("api", "frontend", "tests", "planner"):
        agents[name].set_status("busy")
    return laptop


def picture(host, size):
    homes = re.escape(os.path.realpath(host.cwd.parent)) + r"/\w+"

    class Staged(Top):
        def take(self, news):
            super().take(json.loads(re.sub(homes, "~", json.dumps(news))))

    async def pose(pilot):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (seen := pilot.app.seen) or len(seen["feed"]) < 3 or len(seen["agents"]) < 10:
            if time.monotonic() > deadline:
                pilot.app.exit()
                return
            await pilot.pause(0.1)
        await pilot.pause(2)  # for the sessions' last changes
        pilot.app.exit(pilot.app.export_screenshot(simplify=True))

    # Were the daemon to crash, this process would start the next one.
    os.environ.clear()
    os.environ.update(host.env)
    app = Staged(Connection(Home(), Caller(None, {}, as_owner=True)), 50)
    if not (svg := app.run(headless=True, size=size, auto_pilot=pose)):
        sys.exit("The screenshot failed: the scene did not appear.")
    # It would load fonts from the web, and some viewers would drop the spaces between its columns.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("<text ", '<text xml:space="preserve" ')
    return svg.replace("Fira Code,", 'Menlo, "DejaVu Sans Mono", Consolas,')


def main(path="docs/top.svg", columns=120, rows=32):
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="ax-top-") as folder, contextlib.ExitStack() as cleanup:
        upgrade(str(empty := Path(folder, "store.db")))
        machines = cleanup.enter_context(contextlib.closing(Machines(Path(folder), empty)))
        svg = picture(scene(machines, cleanup), (int(columns), int(rows)))
    Path(path).write_text(svg, encoding="utf-8")
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
