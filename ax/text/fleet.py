"""Renders the results of `ax fleet` and `ax token`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, cast

from ax import text

if TYPE_CHECKING:
    from ax.protocol.requests.access import ProgramToken
    from ax.protocol.requests.fleet import Joined, Left, Member, Members, NewToken, Revoked, Token
    from ax.protocol.results import Invitation, Page, Peer

_TOKEN_KINDS = {
    "device": "signed-in device",
    "mailbox": "acts as",
    "sender": "only sends as",
    "metrics": "reads metrics",
}
ON_DEMAND = "linked when needed"

_ROLES = {"own": "an own host", "worker": "a worker"}


def invitation(opened: Invitation, _: text.Command, verb: str = "fleet") -> list[str]:
    joining = f"ax {verb} join {opened['code']}"
    elsewhere = [f"  {joining} --address {shlex.quote(address)}" for address in opened["addresses"][:3]]
    return [
        "On the other machine, within ten minutes, run:",
        f"  {joining}",
        *(["Or, where mDNS does not pass:", *elsewhere] if elsewhere else []),
    ]


def about_token(made: NewToken) -> str:
    return f"Token {made['id']} lasts until {text.moment(made['expires_at'])}. It is shown only this once."


def new_token(made: NewToken, _: text.Command) -> list[str]:
    return [
        about_token(made),
        made["token"],
        "On the other machine, put it in AX_JOIN and run `ax fleet join`. This host has to be up then.",
    ]


def met(_peer: Peer, _: text.Command) -> list[str]:
    return ["The other host has joined.", "Next: ax fleet list"]


def joining(result: Joined) -> str:
    size = f"The fleet has {result['members']} members."
    if result["admitted"]:
        return f"Admitted {result['admitted']}. {size}"
    return f"Joined as {result['name']}, {_ROLES[result['role']]}. {size}"


def joined(result: Joined, _: text.Command) -> list[str]:
    return [joining(result), "Next: ax fleet list"]


def members(page: Members, _: text.Command) -> list[str]:
    warnings = [f"Warning: {one}" for one in page["warnings"]]
    nothing = [] if page["fleet"] or warnings else ["This host is in no fleet.", "Next: ax fleet invite"]
    return [
        *map(_member_row, page["items"]),
        *warnings,
        *nothing,
        *text.ending(cast("Page[Member]", page)),
    ]


def member(one: Member, _: text.Command) -> list[str]:
    return [_member_row(one)]


def revoked(result: Revoked, _: text.Command) -> list[str]:
    lines = [f"Revoked {', '.join(result['revoked'])}, for good."]
    if result["admitted"]:
        lines.append(
            f"It admitted {', '.join(result['admitted'])}. They stay, so revoke any that you do not know."
        )
    if result["unconfirmed"]:
        lines.append(
            f"Not confirmed yet by {', '.join(result['unconfirmed'])}. Each learns it from any member."
        )
    else:
        lines.append("Every member has confirmed it.")
    return [
        *lines,
        "This does not reach:",
        *(f"- {one}" for one in result["beyond_reach"]),
        "Next: ax fleet list --all",
    ]


def left(result: Left, _: text.Command) -> list[str]:
    untold = f"No member has confirmed that. On an own host, run: ax fleet revoke {result['name']}"
    return [
        "Left the fleet. The key, the mailboxes and the mail are kept.",
        *([] if result["told"] else [untold]),
    ]


def tokens(page: Page[Token], _: text.Command) -> list[str]:
    lines = [_token_row(one) for one in page["items"]]
    return [*lines, *text.ending(page)] or ["No tokens.", "Next: ax fleet invite --script --worker"]


def program_token(made: ProgramToken, _: text.Command) -> list[str]:
    what = f"acts as {made['address']}" if made["address"] else "reads the metrics"
    until = f" until {text.moment(made['expires_at'])}" if made["expires_at"] else ""
    return [
        made["token"],
        f"This token {what} through `ax web`{until}. It is shown only now.",
        f"To end it: ax token revoke {made['id']}",
        *(f"Warning: {one}" for one in made["warnings"]),
    ]


def token_revoked(one: Token, _: text.Command) -> list[str]:
    if one["kind"] != "join":
        return [f"Revoked {one['id']}, and ended its open requests."]
    return [f"Revoked {one['id']}. It was used {one['used']} of {one['uses']} times."]


def tokens_revoked(page: Page[Token], _: text.Command) -> list[str]:
    return [*map(_token_row, page["items"]), "No token, device or sign-in link of this host works any more."]


def is_resting(peer: Peer) -> bool:
    """Say whether a member has no link only because none is needed. Mail that waits shows otherwise."""
    return peer["on_demand"] and not (peer["connected"] or peer["queued"])


def _member_row(one: Member) -> text.Row:
    role, (state, style) = one["role"] + (", carrier" if one["carrier"] else ""), _standing(one)
    cells = {
        "host": one["name"],
        "host_id": (one["id"][:12], text.QUIET),
        "role": role,
        "state": (state, style),
        "version": one["version"],
        "admitted_by": one["admitted_by"],
    }
    admitted = f"admitted by {one['admitted_by']}"
    return text.Row(text.row(one["name"], one["id"][:12], role, state, one["version"], admitted), cells)


def _standing(one: Member) -> tuple[str, str]:
    if one["state"] != "member":
        return one["state"], text.BAD if one["state"] in ("revoked", "void") else text.QUIET
    if one["is_local"] or one["connected"]:
        return ("this host", text.QUIET) if one["is_local"] else ("connected", text.GOOD)
    if one["routes"]:  # A route takes mail whether or not the member is up.
        return f"mail goes by {' and '.join(one['routes'])}", ""
    seen = f", last seen {text.moment(one['last_seen'])}" if one["last_seen"] else ""
    if one["on_demand"] and not one["last_error"]:
        return ON_DEMAND + seen, ""
    return f"not connected{seen}", text.WARN


def _token_row(one: Token) -> text.Row:
    what = f"joins as {one['role']}" if one["kind"] == "join" else _TOKEN_KINDS.get(one["kind"], one["kind"])
    to = ", ".join(one["to"] or ())
    used = one["used_at"] and text.moment(one["used_at"])
    used = f"{one['used']} of {one['uses']}" if one["kind"] == "join" else used
    expiry = one["expires_at"] and text.moment(one["expires_at"])
    state = (one["state"], text.GOOD if one["state"] == "valid" else text.QUIET)
    cells = {
        "id": one["id"],
        "what": what,
        "name": one["name"],
        "to": to,
        "state": state,
        "used": used,
        "expires": expiry,
    }
    terms = (to and f"to {to}", used and f"used {used}", expiry and f"expires {expiry}")
    return text.Row(text.row(one["id"], what, text.quoted(one["name"]), one["state"], *terms), cells)
