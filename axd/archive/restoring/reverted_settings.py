"""Lists the owner's settings that a restore sets back, if they run a program or give a peer a right."""

import shlex
from collections.abc import Iterable, Iterator, Mapping

from ax.protocol.requests.archive import Reverted, Setting
from axd.archive.restoring.previous_host import PreviousHost
from axd.store.hosts import hubs, mailboxes, peers, waking
from axd.store.hosts.hubs import Hub
from axd.store.hosts.peers import Peer
from axd.store.writer import Transaction


def reverted(tx: Transaction, previous: PreviousHost) -> list[Reverted]:
    """Return the settings that differ. Where the present ones are unknown, return all that the backup has."""
    names = {one.id: one.name for one in mailboxes.active(tx)}
    by_id = previous.fallbacks or {}
    fallbacks = {names[one]: _fallback(found) for one in names if (found := waking.fallback(tx, one))}
    fallbacks_now = {names[one]: _fallback(found) for one, found in by_id.items() if one in names}

    paired, present = peers.paired(tx), {one.id: one for one in previous.peers or () if not one.removed}
    # A peer that comes back with plain rights is in the list of peers, and that says it all.
    rights = {one.alias: _rights(one) for one in paired if one.id in present or one.guest or one.carry}
    rights_now = {one.alias: _rights(present[one.id]) for one in paired if one.id in present}
    return [
        *_differences("wake_route", fallbacks, None if previous.fallbacks is None else fallbacks_now),
        *_differences("hub", _hubs(hubs.every(tx)), None if previous.hubs is None else _hubs(previous.hubs)),
        *_differences("rights", rights, None if previous.peers is None else rights_now),
    ]


def _differences(
    setting: Setting, restored: Mapping[str, str], now: Mapping[str, str] | None
) -> Iterator[Reverted]:
    for name in sorted({*restored, *(now or ())}):
        was = "unknown" if now is None else now.get(name)
        if was != restored.get(name):
            yield {"setting": setting, "name": name, "restored": restored.get(name), "was": was}


def _fallback(one: waking.Fallback) -> str:
    return f"runs `{shlex.join(one.command)}`" if one.kind == "command" else "types into its tmux pane"


def _hubs(some: Iterable[Hub]) -> dict[str, str]:
    return {hub.name: f"{hub.dsn}, schema {hub.schema}{_password(hub)}" for hub in some}


def _password(hub: Hub) -> str:
    if hub.password_command:
        return f", runs `{shlex.join(hub.password_command)}` for the password"
    return f", password in {hub.password_env}" if hub.password_env else ""


def _rights(peer: Peer) -> str:
    trust = f"a guest of {', '.join(peer.allow) or 'no mailbox'}" if peer.guest else "full trust"
    return f"{trust}, with --carry" if peer.carry else trust
