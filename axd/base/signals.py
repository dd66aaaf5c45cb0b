"""Wake-ups between tasks. They are hints: the store is the truth, and a woken task reads it again."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

import trio

# The second part is the ID of the host, mailbox, message or route concerned, or "".
Topic = tuple[
    Literal[
        "outbox",  # something is owed to this host
        "rewind",  # mail for this host is owed again, behind the link's cursor
        "deadline",  # mail may be due to expire sooner than was thought
        "message",  # a delivery of this message changed
        "mailbox",  # this mailbox has mail to pick up
        "attachment",  # this mailbox was attached, detached or removed
        "notice",  # some mailbox may be owed a notice
        "parked",  # mail awaits a mailbox
        "stored",  # there is more to index
        "overview",  # what is known of this host's agents, or a peer's, has changed
        "parcels",  # this route may hold something for this host
        "members",  # this route may serve other peers than it did
        "carried",  # as a carrier, this host holds something new for this peer
        "network",  # it has changed, or the machine has slept
        "peers",
    ],
    str,
]


class Watch:
    """Remembers what fired since the last `wait`, so nothing is missed while its task reads the store."""

    def __init__(self) -> None:
        self._fired: set[Topic] = set()
        self._event = trio.Event()

    def wake(self, topic: Topic) -> None:
        self._fired.add(topic)
        self._event.set()

    def take(self) -> set[Topic]:
        fired, self._fired = self._fired, set()
        if fired:
            self._event = trio.Event()
        return fired

    async def wait(self) -> set[Topic]:
        await self._event.wait()
        return self.take()


class Signals:
    def __init__(self) -> None:
        self._watches: dict[Topic, list[Watch]] = {}
        self.fired = Counter[str]()
        """By kind, for a client that cannot keep a watch between its requests."""

    @contextlib.contextmanager
    def watch(self, *topics: Topic) -> Iterator[Watch]:
        """A topic whose second part is "" hears every topic of its kind."""
        watch = Watch()
        for topic in topics:
            self._watches.setdefault(topic, []).append(watch)
        try:
            yield watch
        finally:
            for topic in topics:
                self._watches[topic].remove(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def fire(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            self.fired[topic[0]] += 1
            for watch in (*self._watches.get(topic, ()), *self._watches.get((topic[0], ""), ())):
                watch.wake(topic)
