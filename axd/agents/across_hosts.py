"""Chooses the hosts that a listing covers, asks them all at once, and words their failures."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import trio

from ax.protocol.errors import AxError
from ax.protocol.results import Problem
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.reach import Unanswered
from axd.store.hosts import peers
from axd.store.hosts.peers import Peer
from axd.store.writer import Transaction

T = TypeVar("T")


class Host(NamedTuple):
    alias: str
    peer: Peer | None  # This is None for this host.


async def hosts(core: Core, named: str | None, *, everywhere: bool) -> list[Host]:
    """Return the host that is named. With no name, return this host, and every peer too if `everywhere`."""

    def job(tx: Transaction) -> list[Host]:
        names = Names(core.local, tx)
        found = [None, *(peers.paired(tx) if everywhere else [])] if named is None else [names.resolve(named)]
        return [Host(peer.alias if peer else names.host(core.local.id), peer) for peer in found]

    return await core.store.run(job)


async def ask_each(asked: list[Host], ask: Callable[[Host], Awaitable[T]]) -> list[tuple[Host, T]]:
    """Ask all the hosts at once, so that slow ones cost a single wait between them.

    The first `AxError` ends the asking. It is raised by itself, since a group would pass for a fault in ax.
    """
    answers: dict[str, T] = {}
    errors: list[AxError] = []

    async def one(host: Host) -> None:
        try:
            answers[host.alias] = await ask(host)
        except AxError as error:
            errors.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for host in asked:
            nursery.start_soon(one, host)
    if errors:
        raise errors[0]
    return [(host, answers[host.alias]) for host in asked]


def problem(host: Host, error: Unanswered, remark: str = "") -> Problem:
    return {"host": host.alias, "harness": None, "message": f"Cannot ask {host.alias}: {error}.{remark}"}


def harness_problems(host: Host, errors: dict[str, str]) -> list[Problem]:
    return [
        {"host": host.alias, "harness": harness, "message": f"Cannot ask {harness} on {host.alias}: {cause}"}
        for harness, cause in errors.items()
    ]
