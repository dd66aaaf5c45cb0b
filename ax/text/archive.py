"""Renders what verify, backup, restore and prune did as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ax.text import Command, moment, row

if TYPE_CHECKING:
    from ax.protocol.requests.archive import BackedUp, Contents, Pruned, Restored, Reverted, Verified

_WAS = {"removed": "was removed here since", "absent": "was not paired here"}
_SETTINGS = {"wake_route": "Wake route of", "hub": "Hub", "rights": "Rights of"}
_UNDO = {"wake_route": "ax admin wake {} --off", "hub": "ax hub remove {}"}
_NOT_COMPACTED = {
    "too_large": "The store keeps the space for new mail. --compact shrinks it, while mail waits.",
    "no_room": "Shrinking the store takes room for twice its size. Free some, and prune again.",
    "in_use": "An export is reading the store, so the text is still on the disk. Prune again when it ends.",
}


def verified(result: Verified, command: Command) -> list[str]:
    exporter = result["exporter"]
    selection = ", ".join(f"{name} {value}" for name, value in result["selection"].items() if value)
    lines = [
        f"Intact: {_count(result['messages'], 'message')} and {_count(result['outcomes'], 'outcome')}"
        + (f" ({selection})." if selection else "."),
        f"Exported and sealed at {moment(result['created_at'])} by {exporter['name']}  {exporter['id']}",
    ]
    if result["headers"]:
        lines.append(
            f"Pruned, refused or damaged, so only on its word: {_count(result['headers'], 'more message')}."
        )
    lines += ["Signed with the keys of:"] if result["signers"] else []
    lines += [
        "  "
        + row(one["name"], one["id"], _count(one["records"], "record"), one["removed"] and "a removed peer")
        for one in result["signers"]
    ]
    return [*lines, "Anyone can choose a name, so check the IDs: `ax daemon status` shows a host's own."]


def backed_up(result: BackedUp, command: Command) -> list[str]:
    return [
        f"Backed up {_contents(result)} to {result['path']} ({_size(result['bytes'])})"
        + (", in place of an earlier backup." if result["replaced"] else "."),
        "It holds this host's secret key: whoever reads it can act as this host. Keep it private.",
    ]


def restored(result: Restored, command: Command) -> list[str]:
    dry_run, peers = result["dry_run"], result["peers"]
    verb = "Would restore" if dry_run else "Restored"
    lines = [
        f"{verb} {_contents(result)}, as of {moment(result['created_at'])}.",
        f"Peers that {'it would trust' if dry_run else 'it trusts'}:" if peers else "It has no peers.",
        *(
            "  " + row(one["alias"], one["id"], one["guest"] and "guest", _WAS.get(one["was"]))
            for one in peers
        ),
    ]
    if result["reverted"]:
        lines.append(f"Settings that it {'would set' if dry_run else 'set'} back to the backup's:")
        lines += [f"  {_reverted(one)}" for one in result["reverted"]]
    lines += _kept_from_replaced(result)
    notes = (
        any(one["was"] == "unknown" for one in peers)
        and "No store here says which of them you removed since. Run `ax peer remove HOST` for each.",
        result["lost_peers"]
        and f"Not in the backup, so to be paired again: {', '.join(result['lost_peers'])}.",
        result["replaced_host"] and f"It takes the place of another host, {result['replaced_host']}.",
        result["needs_replace"] and "That host has peers, mailboxes or mail, so this needs --replace.",
        result["uncertain"]
        and f"May have left since, so uncertain: {_count(result['uncertain'], 'message')}.",
        result["unread"]
        and f"Unread, though an agent may have fetched it since: {_count(result['unread'], 'message')}.",
        result["control_turned_off"]
        and f"Control of its agents {'would be' if dry_run else 'is'} off until you turn it on again.",
        result["kept_in"] and f"What it replaced is in {result['kept_in']}. Delete that when all is well.",
        not dry_run and "One key is one host: do not also run it on another machine.",
        result["out_of_fleet"]
        and "This key was revoked or replaced in its fleet, which is final. To come back, move AX_HOME "
        "aside, and join with a code from `ax fleet invite --replace NAME` on an own host.",
        result["problem"] and f"The daemon did not start. {result['problem']}",
        dry_run and "Nothing was changed.",
    )
    lines += [note for note in notes if isinstance(note, str)]
    undo = [f"ax peer remove {one['alias']}" for one in peers if one["was"] == "removed"]
    undo += [
        _UNDO[one["setting"]].format(one["name"])
        for one in result["reverted"]
        if one["was"] is None and one["setting"] in _UNDO
    ]
    return lines + [f"To remove it again: {line}" for line in undo if not dry_run]


def _reverted(one: Reverted) -> str:
    was = "" if one["was"] == "unknown" else f" (was: {one['was'] or 'none'})"
    return f"{_SETTINGS[one['setting']]} {one['name']}: {one['restored'] or 'none'}{was}"


def _kept_from_replaced(result: Restored) -> list[str]:
    newer, paused, lines = result["newer_mailboxes"], ", ".join(result["paused"]), []
    if newer is None:
        lines.append(
            "No store here says which mailboxes were made since. Set them up again: "
            "mail that they had not fetched fails, and its senders are told."
        )
    elif newer:
        lines.append(f"Mailboxes made since, and kept: {', '.join(newer)}.")
    lines += [
        f"The name {old} stays with the newer mailbox. The backup's {old}, with its mail, is called {new}. "
        "Where they share a workspace, choose with --agent, or move or remove one."
        for old, new in result["renamed"].items()
    ]
    if result["host_paused"]:
        paused = f"this host, with {paused}" if paused else "this host"
    if paused:
        lines.append(f"{'Still paused' if result['pauses_kept'] else 'Paused, as in the backup'}: {paused}.")
    if not result["pauses_kept"]:
        lines.append("No store here says what you paused since. Do that again with `ax admin pause`.")
    return lines


def pruned(result: Pruned, command: Command) -> list[str]:
    what = _amount(result)
    lines = [f"{'Would prune' if result['dry_run'] else 'Pruned'} {what} ({_size(result['bytes'])})."]
    if not result["messages"] and not result["files"]:
        lines = ["There is nothing that old to prune."]
    if result["kept"]:
        lines.append(f"Kept as unfinished, or as open requests: {_count(result['kept'], 'message')}.")
    if result["not_compacted"]:
        lines.append(_NOT_COMPACTED[result["not_compacted"]])
    lines += [f"An older copy of the store is not pruned: {path}" for path in result["copies"]]
    return lines + (["Nothing was changed."] if result["dry_run"] else [])


def _contents(result: Contents) -> str:
    return f"{_amount(result)} of {result['host']['name']}"


def _amount(result: Contents | Pruned) -> str:
    return f"{_count(result['messages'], 'message')} and {_count(result['files'], 'attached file')}"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"
