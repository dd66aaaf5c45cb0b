"""The fleet of a chaos run: which host is what, which pairs have no direct path, and the hub's server.

    h1 ─── h2 ─── h3 ─── the last        h1 has the queue, h2 is the carrier, and the last is a worker.

Those four have only the direct paths that are drawn, and any further host has one to all. Every host but h3
has added the hub. So only the carrier joins h1 and h3, and only the hub joins the worker to h1 and h2. No
route at all joins h3 to its two neighbours, so their mail has to keep its order.
"""

import contextlib
import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from ax.protocol.requests import fleet, hosts
from tests.programs.chaos.hosts import PASSWORD_VARIABLE, Host, until
from tests.support import needs
from tests.support.postgres import Postgres

SUBNET = "10.7.0"
FEWEST_HOSTS = 4
ROUTES = CARRIER, HUB = "the carrier", "the hub"


class Hub:
    def __init__(self, port):
        # The server's folder needs a short path, and has to vanish with the run's mounts.
        subprocess.run([needs.program("mount"), "-t", "tmpfs", "hub", "/run"], check=True)
        tempfile.tempdir = "/run"
        self.server = Postgres(port.prefix, port.ip, dynamic_shared_memory_type="sysv")

    def kill(self):
        """Give each of the server's processes `kill -9`, and say whether the server died of it."""
        first = psutil.Process(self.server.pid)
        first.suspend()  # Otherwise it could start another child meanwhile.
        children = first.children()
        for process in (*children, first):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        status = first.wait()
        psutil.wait_procs(children)  # As orphans they are this process's, the first of its namespace.
        return status == -signal.SIGKILL


class Fleet:
    def __init__(self, plan, lan, tally):
        self.hosts = [
            Host(f"h{n}", Path(plan.folder), Path(plan.logs), lan.host(f"{SUBNET}.{n}"), tally)
            for n in range(1, plan.hosts + 1)
        ]
        self.hub = Hub(lan.host(f"{SUBNET}.10"))
        self.queue_host, self.carrier, self.hubless, *_, self.worker = self.hosts
        self.without_route = [(self.hubless, self.carrier), (self.hubless, self.worker)]
        self._apart = {
            frozenset((self.queue_host.name, self.hubless.name)): CARRIER,
            frozenset((self.queue_host.name, self.worker.name)): HUB,
            frozenset((self.carrier.name, self.worker.name)): HUB,
        }

    def only_route(self, one, other):
        """Return the route that alone joins the hosts with these names, or None if they can link."""
        return self._apart.get(frozenset((one, other)))

    def has_route(self, one, other):
        return one != other and all({one, other} != {a.name, b.name} for a, b in self.without_route)

    def apart_from(self, host):
        return [other for other in self.hosts if self.only_route(host.name, other.name)]

    def linking(self, some, others):
        """Return the pairs of one of each that have a direct path."""
        pairs = itertools.product(some, others)
        return [(one, other) for one, other in pairs if other not in (one, *self.apart_from(one))]

    async def separate(self):
        for host in filter(self.apart_from, self.hosts):
            await host.drop_for_good(self.apart_from(host))

    async def found(self):
        """Have each host join by the token of one that it can reach, and wait until all are in touch."""
        for number, host in enumerate(self.hosts[1:]):
            made = await self.hosts[min(number, 2)].call(fleet.MakeJoinToken(host is self.worker))
            await host.call(fleet.JoinFleet(made["token"]))
        await self.carrier.call(fleet.SetMember(self.carrier.name, carrier=True))
        for host in (host for host in self.hosts if host is not self.hubless):
            await host.call(hosts.AddHub("hub", self.hub.server.dsn, "ax", PASSWORD_VARIABLE))
        await self.until_in_touch()

    async def until_in_touch(self):
        async def all_are():
            for host in self.hosts:
                members = (await host.call(fleet.ListMembers()))["items"]
                linked = {one["name"] for one in members if one["connected"]}
                routed = {one["name"] for one in members if one["routes"]}
                if not all(other.name in linked for _, other in self.linking([host], self.hosts)):
                    return False
                if not all(other.name in routed for other in self.apart_from(host)):
                    return False
            return True

        await until("the hosts to be in touch", all_are, pause=0.2)
