"""A scene holds what the steps of one run share: the hosts, the checker, the chance and the trace."""

import collections
import hashlib
import random

import trio

from tests.programs.checker import Checker
from tests.programs.simulation import world
from tests.programs.simulation.routes import Routes
from tests.programs.simulation.world import AGENTS, NAMES

HOUR = 3600
DAY = 24 * HOUR


class Stage:
    """This is the part that every kind of run has. A subclass adds `hosts`, `checker` and `routes`."""

    def __init__(self, seed, nursery, templates, trace):
        self.tally = collections.Counter()
        self.cluster = world.Cluster(nursery, templates.folder, seed, self.tally)
        self.rng = random.Random(f"steps {seed}")
        self.cluster.net.latency = self.rng.choice([0.001, 0.02, 0.2])
        self.digest = hashlib.sha256()
        self.favourites = []  # Steps are given these hosts.
        self.witnesses = []  # Beside `checker`, these are told of each rollback.
        self._trace = trace

    def note(self, *words):
        line = f"{trio.current_time():9.3f} {' '.join(map(str, words))}"
        self.digest.update(line.encode())
        self._trace(line)

    def other(self, host):
        return self.rng.choice([one for one in self.favourites if one is not host])


class Scene(Stage):
    def __init__(self, seed, nursery, templates, count, trace, *, apart=False):
        super().__init__(seed, nursery, templates, trace)
        # A small quota makes deferrals common.
        self.hosts = [
            self.cluster.add(name, quota_messages=self.rng.choice([2, 5, 1000])) for name in NAMES[:count]
        ]
        for host in self.hosts:
            templates.lay(count, host)
        self.checker = Checker({host.name: host.home.store for host in self.hosts})
        self.checker.absent.update((host.name, "nobody") for host in self.hosts)
        self.checker.secrets.update(word.encode() for word in (*AGENTS, "nobody", "body of", "subject of"))
        # Most mail goes between two hosts, so that steps meet more often.
        self.favourites = self.hosts[:2] * 3 + self.hosts
        # This maps a message to its host, its mailbox's name (None for the owner) and that name's generation.
        self.senders = {}
        # A name's generation changes whenever its mailbox is removed or made again.
        self.generations = collections.Counter()
        self.cards = {}
        self.routes = Routes(seed, self.cluster, self.checker, self.note, apart=apart)
