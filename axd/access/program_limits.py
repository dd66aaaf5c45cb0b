"""Keeps a program's token within what it was given: what it asks, how much it waits, and what it learns."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from ax.protocol.errors import AxError
from ax.protocol.requests import conversations, mail
from ax_platform import system
from axd.delivery.core import Waiters
from axd.delivery.naming import parse_address
from axd.store.hosts.credentials import Credential
from registry.addresses import Address, Group, InSession, InWorkspace


async def serve(
    waiters: Waiters, token: Credential, request: object, work: Callable[[], Awaitable[object]]
) -> object:
    """Return the result of the work for a request, as far as the token may have it."""
    _check(token, request)
    is_wait = isinstance(request, mail.Wait | mail.AwaitArrival)
    with _waiting(waiters) if is_wait else contextlib.nullcontext():
        return await (_suggesting_no_names(work) if token.kind == "sender" else work())


def _check(token: Credential, request: object) -> None:
    """Refuse what a token may not ask, within the kinds of request that it may make."""
    match request:
        case mail.Send(drafts=drafts) if any(one.refs for one in drafts):
            cause = "name a file on the host. Send the file's content instead"
        case mail.Send(drafts=drafts) if token.kind == "sender" and any(map(_reads_mail, drafts)):
            cause = "reply or hand off, since it is only for sending"
        case mail.Send(drafts=drafts) if token.kind == "sender" and _names_other_group(token, drafts):
            cause = "write to a group that its --to does not name, since that would list agents"
        case mail.Send(drafts=drafts) if token.recipients is None and _names_place(drafts):
            cause = "write to a folder or a session that its --to does not name. Write to HOST/NAME"
        case mail.Status(owner=True):
            cause = "look at the mail of others"
        case mail.Fetch() | mail.Wait() if request.save_to is not None:
            cause = "name a folder on the host"
        case mail.Fetch() if not request.ids:
            cause = "fetch without naming IDs, since it could not ask again for an answer that was lost"
        case mail.Wait() if not request.peek:
            cause = "fetch by waiting. Peek, and then fetch by ID"
        case conversations.Mark() if token.recipients and (request.note or request.state == "escalated"):
            cause = "escalate or add a note, since --to limits whom it writes to"
        case _:
            return
    raise AxError("forbidden", f"This token may not {cause}.")


def _reads_mail(draft: mail.Draft) -> bool:
    return draft.reply_to is not None or draft.handoff is not None


def _addresses(drafts: Sequence[mail.Draft]) -> set[Address]:
    return {parse_address(text) for one in drafts for text in (one.to, *one.cc) if text is not None}


def _names_other_group(token: Credential, drafts: Sequence[mail.Draft]) -> bool:
    others = _addresses(drafts).difference(map(parse_address, token.recipients or ()))
    return any(isinstance(one, Group) for one in others)


def _names_place(drafts: Sequence[mail.Draft]) -> bool:
    """The answer to such an address would tell which folders and sessions a host has."""
    return any(isinstance(one, InWorkspace | InSession) for one in _addresses(drafts))


@contextlib.contextmanager
def _waiting(waiters: Waiters) -> Iterator[None]:
    """Tokens get a quarter of the descriptors, since the daemon refuses every wait from three eighths on."""
    if waiters.of_tokens >= (most := system.raise_descriptor_limit() // 4):
        message = f"Tokens already hold {most} waits on this host, which is all that it has room for."
        raise AxError("rate_limited", message, "Try again when some have ended.")
    waiters.of_tokens += 1
    try:
        yield
    finally:
        waiters.of_tokens -= 1


async def _suggesting_no_names(work: Callable[[], Awaitable[object]]) -> object:
    try:
        result = await work()
    except AxError as error:
        if "choices" in error.details:  # The hint repeats them.
            error.hint, error.next = "Check it. A token that only sends gets no suggestions.", None
        _empty_choices(error.details)
        raise
    _empty_choices(result)
    return result


def _empty_choices(shown: object) -> None:
    if isinstance(shown, dict):
        if "choices" in shown:
            shown["choices"] = []
        _empty_choices(shown.get("recipients"))
    elif isinstance(shown, list):
        for one in shown:
            _empty_choices(one)
