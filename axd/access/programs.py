"""Makes a program's token with its mailbox, and says whether the token may still act as that."""

import math

from ax.protocol import limits
from ax.protocol.errors import AxError, too_large
from ax.protocol.ids import new_id
from ax.protocol.requests.access import CreateToken, ProgramToken
from axd.access import checking
from axd.base.local_host import LocalHost
from axd.base.timestamps import timestamp
from axd.delivery import control_records
from axd.delivery.core import Core
from axd.delivery.naming import Names, local_name, parse_address
from axd.sessions import takeover
from axd.store.hosts import credentials, mailboxes
from axd.store.hosts.credentials import TO_OWNER, Credential, CredentialKind
from axd.store.hosts.mailboxes import Mailbox
from axd.store.writer import Transaction
from registry.addresses import Group, Named

_LONGEST_SECONDS = 100 * 365 * 24 * 3600


async def create(core: Core, request: CreateToken) -> ProgramToken:
    if request.mailbox is None and (request.send_only or request.to or not request.metrics):
        raise AxError("usage", "Name the mailbox that the token acts as.", "Only --metrics alone needs none.")
    if request.seconds is not None and not 0 < request.seconds <= _LONGEST_SECONDS:
        message = "--expires must be more than 0 and at most 100 years."
        raise AxError("usage", message, "Leave it out for a token that lasts until it is revoked.")
    if len(request.to) > limits.RECIPIENTS:
        raise too_large("The number of --to addresses", str(limits.RECIPIENTS), "Give a group, as @TAG.")
    lifetime_ms = None if request.seconds is None else math.ceil(1000 * request.seconds)

    def job(tx: Transaction) -> ProgramToken:
        names = Names(core.local, tx)
        mailbox = None if request.mailbox is None else _find_or_make(core.local, tx, request.mailbox)
        kind: CredentialKind = "sender" if request.send_only else "mailbox" if mailbox else "metrics"
        token, secret = checking.new_credential(tx, kind, mailbox.name if mailbox else "", lifetime_ms)
        recipients = tuple(_pinned(core.local, names, address) for address in request.to) or None
        bound = token._replace(mailbox=mailbox and mailbox.id, recipients=recipients, metrics=request.metrics)
        credentials.save(tx, bound)
        return {
            "id": token.id,
            "token": secret,
            "address": mailbox and f"{names.host(core.local.id)}/{mailbox.name}",
            "expires_at": timestamp(token.expires_at) if token.expires_at else None,
            "warnings": [
                f"No mailbox here is called {name}, so mail to it fails until one is. Is --to spelt right?"
                for name in _local_names(core.local, recipients or ())
                if mailboxes.by_name(tx, name) is None
            ],
        }

    return await core.store.run(job)


def mailbox_of(tx: Transaction, token: Credential) -> Mailbox:
    """Return the mailbox that a token acts as, or raise if it no longer may."""
    mailbox = mailboxes.get(tx, token.mailbox) if token.mailbox else None
    assert mailbox, "no mailbox with a token is ever deleted, only marked as removed"
    takeover.refuse_token(tx, mailbox)
    return mailbox


def _find_or_make(local: LocalHost, tx: Transaction, text: str) -> Mailbox:
    name = local_name(local, tx, text, "invalid_name")
    if name == TO_OWNER:
        raise AxError("invalid_name", "Mail from `owner` could be taken for yours.", "Choose another name.")
    if (mailbox := mailboxes.by_name(tx, name)) is None:
        mailboxes.save(
            tx, mailbox := Mailbox(new_id("b"), name, mailboxes.NO_FOLDER, takeover.TOKENS_HARNESS)
        )
        control_records.issue_listings(local, tx)
    elif mailbox.is_queue:
        raise AxError("name_taken", f"{name} is a queue.", "Give the program a name of its own.")
    elif takeover.is_a_sessions(tx, mailbox):
        message = f"{name} belongs to a session, and a token would speak as that agent."
        raise AxError(
            "not_your_mailbox", message, "Give the program a name of its own.", next="ax agent list"
        )
    return mailbox


def _pinned(local: LocalHost, names: Names, text: str) -> str:
    """Put the host's ID in an address, so that a host which later takes the same name gains nothing."""
    if text.lower() == TO_OWNER:
        return TO_OWNER
    address = parse_address(text)
    if isinstance(address, Group):
        return text
    peer = names.resolve(address.host) if address.host else None
    return f"{peer.id if peer else local.id}/{text.partition('/')[2] or text}"


def _local_names(local: LocalHost, pinned: tuple[str, ...]) -> list[str]:
    return [one.name for one in map(parse_address, pinned) if isinstance(one, Named) and one.host == local.id]
