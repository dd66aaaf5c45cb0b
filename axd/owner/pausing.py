"""What this host answers when a peer asks."""

from msgspec import Struct

from ax.protocol.errors import AxError
from axd.agents import directory
from axd.delivery.core import Node
from axd.delivery.naming import named_mailbox
from axd.owner import host_overview
from axd.peers.exchange.frames import Query
from axd.peers.exchange.queries import Unanswered
from axd.store.hosts import pauses, peers
from axd.store.writer import Transaction
from crypto.keys import Name

STEERING = ("pause", "resume")


class Steered(Struct, frozen=True, omit_defaults=True):
    done: bool
    choices: tuple[Name, ...] = ()  # near the name, if no mailbox has it


async def answer(node: Node, host: str, query: Query) -> object:
    topic, subject = query.topic, query.subject
    if topic not in ("outlook", *STEERING):
        return await directory.answer(node, host, topic)
    await _require_own(node, host)

    def steer(tx: Transaction) -> None:
        pauses.note_if_latest(
            tx, host, query.id
        )  # a direct link is in order, but a route has to know of this
        set_by_name(tx, subject, topic == "pause")

    if topic in STEERING:
        try:
            await node.store.run(steer)
        except AxError as error:
            if error.code == "unknown_recipient":
                return Steered(False, tuple(error.details["choices"]))
            raise Unanswered(error.message.rstrip(".")) from error
        return Steered(True)
    if subject is None:
        return await host_overview.look(node)
    found = await node.watcher.other_than(subject)
    await _require_own(node, host)  # its rights may have changed during the wait
    return found


async def _require_own(node: Node, host: str) -> None:
    peer = await node.store.insist(lambda tx: peers.get(tx, host))
    if peer is None or peer.removed or peer.guest:
        raise Unanswered("this host is a guest there, and a guest neither sees nor steers its agents")


def set_by_name(tx: Transaction, name: str | None, paused: bool) -> None:
    pauses.set_paused(tx, None if name is None else named_mailbox(tx, name).id, paused)
