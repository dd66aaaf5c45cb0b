"""Makes the checks of promises. A check is given the host that has started after a cut."""

import contextlib
import sqlite3
from pathlib import Path

from ax.protocol.errors import AxError
from ax.protocol.requests import access, owner


def is_host(host_id, settings):
    async def check(host):
        assert host.id == host_id
        assert Path(host.home.config).read_text() == settings

    return check


def is_in(draft, state):
    async def check(host):
        assert (await host.status(draft.id))["state"] == state

    return check


def has(draft):
    async def check(host):
        ask = await console(host)
        [content] = await ask(owner.ReadContents(host.name, [draft.id]))
        assert content and content["body"] == draft.text
        assert await ask(owner.ReadFile(draft.id, 0)) == draft.files[0][1]

    return check


def none_lacks_its_file(drafts):
    """A message may be absent, if it was not yet accepted, or pruned. Otherwise its file is whole."""

    async def check(host):
        ask = await console(host)
        for draft in drafts:
            try:
                assert await ask(owner.ReadFile(draft.id, 0)) == draft.files[0][1]
            except AxError as error:
                if error.code not in ("unknown_message", "pruned"):
                    raise

    return check


async def console(host):
    """Sign a device in, and return how it asks. It can read any mail, and that changes no state."""
    link = await host.call(access.MakeLink())
    device = await host.call(access.SignIn("console"), secret=link["secret"])
    return lambda request: host.call(request, secret=device["secret"])


def messages_in(store):
    """Return the IDs of the messages in a copy of a store, which must be sound."""
    with contextlib.closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {message_id for (message_id,) in db.execute("SELECT id FROM messages")}
