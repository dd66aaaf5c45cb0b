"""Sign-in links, and the devices that they make."""

import pytest
import trio

from ax.protocol.requests import Paging, fleet, mail, owner
from ax.protocol.requests.access import Identify, MakeLink, SignIn
from ax.protocol.requests.remote import Audit
from tests.support.archive import backed_up, restored
from tests.support.cluster import refused

DAY = 24 * 3600


@pytest.fixture
async def host(cluster, autojump_clock):
    made = await cluster.host("a")
    made.without_harnesses()
    return made


async def signed_in(host, name="phone", by=None):
    return await host.call(SignIn(name), secret=(await host.call(MakeLink(), secret=by))["secret"])


async def test_a_link_works_once_and_for_ten_minutes(host, autojump_clock):
    link, late = [(await host.call(MakeLink()))["secret"] for _ in range(2)]
    await refused("forbidden", host.call(owner.Feed(Paging()), secret=link))
    device = await host.call(SignIn(" My\nphone "), secret=link)
    await refused("unauthorized", host.call(SignIn("other"), secret=link))
    host.skew += 600
    await refused("unauthorized", host.call(SignIn("other"), secret=late))
    [listed] = (await host.call(fleet.ListTokens()))["items"]
    assert (listed["id"], listed["kind"], listed["name"]) == (device["id"], "device", "My phone")
    stored = b"".join(path.read_bytes() for path in host.folder.glob("ax/store.db*"))
    assert not any(secret.encode() in stored for secret in (link, device["secret"]))


async def test_a_device_lasts_thirty_days_from_its_last_use(host, autojump_clock):
    secret = (await signed_in(host))["secret"]
    for _ in range(3):
        host.skew += 29 * DAY
        await host.call(Identify(), secret=secret)
    host.skew += 30 * DAY
    await refused("unauthorized", host.call(Identify(), secret=secret))


async def test_a_device_is_the_owner_and_no_mailbox_and_is_named_in_the_audit_log(host, autojump_clock):
    ann, device = await host.agent("ann"), await signed_in(host)
    draft = mail.Draft("m_" + "a" * 20, "Hello", "ann")
    await refused("forbidden", host.call(mail.Send([draft]), secret=device["secret"], agent="ann"))
    await host.call(mail.Send([draft], owner=True), secret=device["secret"])
    assert (await ann.fetch(draft.id))["owner"]
    await host.call(owner.Pause(True), secret=device["secret"])
    assert (await host.call(Audit()))["items"][0]["caller"] == f"device phone {device['id']}"


async def test_a_revocation_ends_a_devices_open_requests_and_its_unused_links(host, autojump_clock):
    lost, kept = await signed_in(host, "laptop"), await signed_in(host)
    link = await host.call(MakeLink(), secret=lost["secret"])
    cursor = (await host.call(owner.Tail(owner.Selection(), None)))["cursor"]
    async with trio.open_nursery() as nursery:
        waiting = host.call(owner.Tail(owner.Selection(), cursor), secret=lost["secret"])
        nursery.start_soon(refused, "unauthorized", waiting)
        await trio.sleep(1)
        await host.call(fleet.RevokeToken(lost["id"]), secret=kept["secret"])
    await refused("unauthorized", host.call(SignIn("thief"), secret=link["secret"]))
    assert (await host.call(fleet.RevokeToken(kept["id"]), secret=kept["secret"]))["state"] == "revoked"


async def test_revoking_all_and_a_restore_each_sign_every_device_out(host, autojump_clock):
    first = await signed_in(host)
    path = backed_up(host)
    assert [one["id"] for one in (await host.call(fleet.RevokeAllTokens()))["items"]] == [first["id"]]
    await refused("unauthorized", host.call(Identify(), secret=first["secret"]))
    await restored(host, path)
    await refused("unauthorized", host.call(Identify(), secret=first["secret"]))
