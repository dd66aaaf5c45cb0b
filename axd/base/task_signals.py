"""Lets tasks wake each other. A signal is only a hint, so a woken task reads the store again."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

import trio

# A topic's second part is the ID of the host, mailbox, message or route concerned, or else "".
Topic = tuple[
    Literal[
        "outbox",  # Something is owed to this peer.
        "rewind",  # Mail that is behind the link's cursor is owed to this peer again.
        "deadline",  # Mail may be due to expire sooner than was thought.
        "message",  # A delivery of this message has changed.
        "mailbox",  # This mailbox has mail to pick up.
        "mailboxes",  # Some mailbox was made, changed or removed.
        "returned",  # Mail that arrived earlier is unread again in this mailbox, or was adopted by it.
        "attachment",  # This mailbox was attached, detached or removed.
        "notice",  # A mailbox may be owed a notice.
        "parked",  # Mail waits for a mailbox to adopt it. A harness here means that older mail changed.
        "stored",  # There are more messages to index.
        "overview",  # What is known of this host's agents, or of a peer's, has changed.
        "prompt",  # A prompt has opened or closed, or other hosts may now see more or less of prompts.
        "credential",  # A device or a token has been revoked.
        "opened",  # The queue with this mailbox may have a task for one more taker.
        "stirred",  # The queue at this HOST_ID/NAME has said that it may have a task.
        "result",  # A queue has accepted a result, which is to be passed on.
        "lease",  # This mailbox has taken, answered or lost a task.
        "joined",  # A mailbox has joined or left a queue.
        "parcels",  # This route may be storing something for the local host.
        "members",  # This route may now serve a different set of peers.
        "carried",  # The local host, as a carrier, stores something new for this peer.
        "uncarried",  # The local host may still store parcels of this peer, for which it no longer carries.
        "forgotten",  # Some hand-overs to a route were forgotten, and their rows can be deleted.
        "network",  # The network has changed, or the machine has slept.
        "confirmed",  # This peer has confirmed some control records.
        "roster",  # The fleet's roster has changed.
        "demand",  # The members that are linked on demand, or those that are in use, have changed.
        "epoch",  # The store was found to have gone back in time, and has a new epoch.
        "peers",  # A peer, a link or a route has changed.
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
        """Return what has fired since the last call, without waiting."""
        fired, self._fired = self._fired, set()
        if fired:
            self._event = trio.Event()
        return fired

    async def stirred(self) -> None:
        """Wait until something has fired, and leave it for `take`."""
        await self._event.wait()

    async def wait(self) -> set[Topic]:
        await self.stirred()
        return self.take()


class Signals:
    def __init__(self) -> None:
        self._watches: dict[Topic, list[Watch]] = {}
        self.fired = Counter[str]()
        """This counts signals by kind, for a client that cannot keep a watch between its requests."""

    @contextlib.contextmanager
    def watch(self, *topics: Topic) -> Iterator[Watch]:
        """Collect these topics during the block. One whose second part is "" hears all of its kind."""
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
