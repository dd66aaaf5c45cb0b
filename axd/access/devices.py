"""Signs a browser in: a link that works once is exchanged for a device's own secret."""

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.access import Device, Identity, Link, SignIn
from axd.access import checking
from axd.base.timestamps import timestamp
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.store.hosts import credentials
from axd.store.hosts.credentials import Credential
from axd.store.writer import Transaction

_LINK_MS = 10 * 60 * 1000


async def make_link(core: Core, issuer: Credential | None) -> Link:
    def job(tx: Transaction) -> Link:
        credentials.drop_lapsed_links(tx)
        link, secret = checking.new_credential(tx, "link", "", _LINK_MS)
        now = issuer and credentials.by_id(tx, issuer.id)  # It may have been revoked since it was checked.
        credentials.save(tx, link._replace(issuer=now.id, revoked=now.revoked) if now else link)
        return {"secret": secret, "expires_at": timestamp(tx.now + _LINK_MS)}

    return await core.store.run(job)


async def sign_in(core: Core, link: Credential, request: SignIn) -> Device:
    name = " ".join(request.name.split())[: limits.LABEL_CHARACTERS] or "browser"

    def job(tx: Transaction) -> Device:
        if (now := credentials.by_id(tx, link.id)) is None or now.revoked:
            raise AxError("unauthorized", "That link has just been used or revoked.", "Make another.")
        credentials.drop(tx, link.id)
        device, secret = checking.new_credential(tx, "device", name, checking.DEVICE_MS)
        credentials.save(tx, device._replace(used_at=tx.now, issuer=link.issuer))
        return {"id": device.id, "name": name, "secret": secret}

    return await core.store.run(job)


async def identify(core: Core, credential: Credential) -> Identity:
    host = await core.store.run(lambda tx: Names(core.local, tx).host(core.local.id))
    return {"id": credential.id, "kind": credential.kind, "name": credential.name, "host": host}
