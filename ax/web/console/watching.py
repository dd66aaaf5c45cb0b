"""Answers the long poll that keeps a page live, with only those parts of the overview that it draws."""

import hashlib
from typing import Any, Literal, NamedTuple

import anyio

from ax.protocol import limits
from ax.protocol.overview import Overview, Waiting
from ax.protocol.requests.owner import Oversee
from ax.web.console import markdown, prompt_fields
from ax.web.gateway import Visitor

_HOLD_SECONDS = 20  # Proxies end a request that stays silent for much longer.
_GATHER_SECONDS = 0.1
_GATHER_STEP_SECONDS = 0.02
_CARD_CHARACTERS = 600  # A card weighs about this much besides its text.
_BATCH_CHARACTERS = 32 * limits.KIB
_WRITTEN_BY_AGENTS = ("escalation", "question", "answer", "note")


class Cards(NamedTuple):
    known: frozenset[str] = frozenset()
    """The page has the cards with these keys."""
    batches: int = 1
    """It shows this many batches of the feed. Each is small enough for a phone on a poor connection."""
    linked: str | None = None
    """It shows the item with this ID too, however far down the feed that is."""


class Watch(NamedTuple):
    version: int | None = None
    parts: frozenset[Literal["agents", "peers", "queue", "queue_has_more"]] = frozenset()
    cards: Cards | None = None


async def news(visitor: Visitor, asked: Watch) -> dict[str, Any]:
    """Return how things stand, once that may differ from `version` or the poll has been held long enough."""
    seen = await _overview(visitor, limits.PAGE if "queue" in asked.parts else 1, asked.version)
    answer: dict[str, Any] = {
        "version": seen["version"],
        "host": seen["host"],
        "hosts": [seen["host"], *(peer["alias"] for peer in seen["peers"] if not peer["guest"])],
        "paused": seen["paused"],
        "awaited": seen["awaited"],
        "errors": seen["errors"],
        "count": len(seen["feed"]),
        **{part: seen[part] for part in asked.parts},
    }
    if "agents" in asked.parts:
        answer["waiting"] = [
            {"address": one["address"], "cause": one["cause"], "id": one["id"]} for one in seen["feed"]
        ]
    if asked.cards:
        answer |= await anyio.to_thread.run_sync(_cards, seen["feed"], asked.cards)
    return answer


async def _overview(visitor: Visitor, rows: int, version: int | None) -> Overview:
    async def ask(since: int | None = None) -> Overview:
        # This is not repeated for a new daemon, whose versions begin again.
        seen: Overview = await visitor.call(Oversee(rows, since), repeatable=False)
        return seen

    if version is not None:
        with anyio.move_on_after(_HOLD_SECONDS):
            return await ask(version)
    # The other hosts get a moment to answer, so that a page begins with the most urgent cards of all.
    deadline = anyio.current_time() + _GATHER_SECONDS
    seen = await ask()
    # Asking with a version would not do, since the daemon then rests for longer than this.
    while seen["awaited"] and anyio.current_time() < deadline:
        await anyio.sleep(_GATHER_STEP_SECONDS)
        seen = await ask()
    return seen


def _cards(feed: list[Waiting], asked: Cards) -> dict[str, Any]:
    """Return the cards that the page lacks, the keys of those that have left, and how many did not fit."""
    waiting = {_key(item): item for item in feed}
    cards, left_out, room = [], 0, asked.batches * _BATCH_CHARACTERS
    for key, item in waiting.items():
        if key in asked.known:
            pass
        elif room > 0 or (asked.linked and asked.linked == item["id"]):
            cards.append(_card(key, item))
        else:
            left_out += 1
        prompt_input = item["prompt"] and item["prompt"]["input"]
        room -= _CARD_CHARACTERS + len(prompt_input or item["text"] or "")
    return {"cards": cards, "gone": list(asked.known - waiting.keys()), "left_out": left_out}


def _key(item: Waiting) -> str:
    """Return what tells an item from others. An agent that gets a mailbox meanwhile keeps its prompt."""
    whose = item["session"] if item["cause"] == "prompt" else item["mailbox"]
    identity = ascii((item["host"], item["cause"], item["id"], whose))
    return hashlib.sha256(identity.encode()).hexdigest()[:20]


def _card(key: str, item: Waiting) -> dict[str, Any]:
    card: dict[str, Any] = {**item, "key": key}
    if prompt := item["prompt"]:
        card["prompt"] = prompt_fields.shown(prompt)
    elif item["cause"] in _WRITTEN_BY_AGENTS:
        card["tree"] = markdown.tree(card.pop("text") or "")
    return card
