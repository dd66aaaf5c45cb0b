"""Defines what a request may hold, and reads it. The OpenAPI file is made from these same models."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from ax.calls.inline_files import NO_PATHS, File
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.results import Attention

LONGEST_WAIT_SECONDS = 3600
OWNER = "owner"

_TO_WAIT = 'Send with "request": true, and then GET /api/v1/inbox?reply_to=ID&wait=SECONDS.'
_INSTEAD = NO_PATHS | {
    "wait": _TO_WAIT,
    "timeout": _TO_WAIT,
    "reply_to": "POST to /api/v1/messages/ID/reply.",
    "agent": "A token acts as its own mailbox.",
}
"""A body may not have these fields, which ax takes elsewhere."""


class Input(BaseModel):
    """This has no fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Letter(Input):
    """A new message and a reply both have these fields."""

    text: str = ""
    """The text, of up to 1 MiB. It may be empty if there is a subject, data or a file."""
    subject: str | None = None
    """One line, of up to 200 characters."""
    cc: Annotated[list[str], Field(fail_fast=True)] = []
    """Addresses that get a copy."""
    request: bool = False
    """Ask for an answer."""
    attention: Attention = "next-checkpoint"
    """How soon the recipient is to notice it."""
    kind: str | None = None
    """A label for programs."""
    data: Any = None
    """Any JSON, of up to 256 KiB and 32 levels."""
    files: Annotated[list[File], Field(fail_fast=True)] = []
    """Up to 64 files, of 16 MiB in all."""
    ttl: Annotated[float, Field(gt=0, le=limits.LONGEST_LIFETIME_SECONDS)] | None = None
    """For how many seconds delivery is tried. The default is three days."""
    key: Annotated[str, Field(min_length=1)] | None = None
    """Makes the send safe to repeat. The header Idempotency-Key does the same."""
    dry_run: bool = False
    """Check the message and say where it would go, but store nothing."""


class NewMessage(Letter):
    to: Annotated[str, Field(min_length=1)]
    """NAME, HOST/NAME, @TAG or @all. With `owner`, it is a question for the person."""
    fyi: bool = False
    """Make a message to `owner` a note, which needs no answer."""
    handoff_thread: Annotated[str, Field(min_length=1)] | None = None
    """Hand over the thread that has the message with this ID."""


class Reply(Letter):
    keep_open: bool = False
    """Do not mark the request handled."""


class PageQuery(Input):
    limit: Annotated[int, Field(ge=1, le=limits.LARGEST_PAGE)] = limits.PAGE
    """The size of the page."""
    after: str = ""
    """The `next_after` of the page before."""


class InboxQuery(PageQuery):
    wait: Annotated[float, Field(ge=0, le=LONGEST_WAIT_SECONDS)] = 0
    """For how many seconds to wait while the page would be empty."""
    reply_to: str = ""
    """Give only the reply to the message with this ID, which you sent."""
    all: bool = False
    """List fetched mail too, newest first."""


class AgentsQuery(PageQuery):
    host: str = ""
    """List only this host's."""
    all_hosts: bool = True
    """With no `host`, list those of every peer too."""
    match: str = ""
    """Words in the name, description, tags or folder."""
    tags: list[str] = []
    """List only those with these tags."""


Model = TypeVar("Model", bound=Input)


def from_json(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body or b"{}", strict=True)
    except ValidationError as error:
        raise _refusal(model, error, "field") from None


def from_query(model: type[Model], query: QueryParams) -> Model:
    lists = {name for name, field in model.model_fields.items() if field.annotation == list[str]}
    try:
        return model.model_validate(
            {name: query.getlist(name) if name in lists else query[name] for name in query}
        )
    except ValidationError as error:
        raise _refusal(model, error, "parameter") from None


def _refusal(model: type[Input], error: ValidationError, noun: str) -> AxError:
    """Word the first fault. An unknown name goes first, since it is often why another is missing."""
    faults = error.errors(include_url=False, include_context=False, include_input=False)
    fault = min(faults, key=lambda one: one["type"] != "extra_forbidden")
    name = ".".join(map(str, fault["loc"]))[:200]
    if not name:
        return AxError("usage", f"The body is not a JSON object. {fault['msg']}.", "Send one, in UTF-8.")
    if fault["type"] != "extra_forbidden" or len(fault["loc"]) > 1:
        message = f"The {noun} {name!r} is wrong. {fault['msg']}."
        return AxError("usage", message, "See /api/v1/openapi.json.", field=name)
    known = f"Choose from: {', '.join(model.model_fields)}." if model.model_fields else "Leave it out."
    hint = _INSTEAD.get(name, known) if noun == "field" else known
    return AxError("usage", f"This request has no {noun} {name!r}.", hint, field=name)
