"""Programs' tokens: the mailbox that each acts as, and all that it may not do."""

import json

import pytest
import trio

from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, agents, conversations, fleet, hosts, mail, owner
from ax.protocol.requests.access import CreateToken, Identify, MakeLink, ReadMetrics, SignIn
from ax.protocol.requests.remote import AllowControl, Audit, StartAgent
from ax_platform import system
from tests.support.cluster import Agent, refused


class Program(Agent):
    def __init__(self, host, made):
        self.host, self.id, self.secret = host, made["id"], made["token"]

    async def call(self, request, **more):
        return await self.host.call(request, secret=self.secret, **more)


async def program(host, name="ci", **terms):
    return Program(host, await host.call(CreateToken(name, **terms)))


@pytest.fixture
async def pair(cluster):
    a, b = await cluster.paired("a", "b")
    for host in (a, b):
        host.without_harnesses()
    return a, b


async def test_a_token_asks_an_agent_on_another_host_as_its_own_mailbox(pair, autojump_clock):
    a, b = pair
    ann, bob, ci = await a.agent("ann"), await b.agent("bob"), await program(a)
    draft = mail.Draft(new_id("m"), "Is it green?", "b/bob", request=True)
    await ci.call(mail.Send([draft]), agent=ann.name, as_owner=True)
    asked = await bob.wait()
    assert (asked["from"], asked["owner"]) == ("a/ci", False)
    await bob.reply(asked["id"], "Yes.")
    header = await ci.wait(peek=True, reply_to=draft.id)
    assert [(await ci.fetch(header["id"]))["body"] for _ in range(2)] == ["Yes.", "Yes."]
    stored = b"".join(path.read_bytes() for path in a.folder.glob("ax/store.db*"))
    assert ci.secret.encode() not in stored
    assert (await a.call(Audit()))["items"][0]["target"] == ci.id


async def test_a_token_sees_no_other_mailboxs_mail(pair, autojump_clock):
    a, _ = pair
    ann, _, ci = await a.agent("ann"), await a.agent("bob"), await program(a)
    private = (await ann.send("bob", files=[("secret.txt", b"secret")]))["id"]
    for request in (mail.Status(private), mail.Fetch([private]), conversations.ReadAttachment(private, 0)):
        await refused("unknown_message", ci.call(request, agent="ann"))
    for request in (mail.Status(private, owner=True), owner.ReadFile(private, 0), mail.Cancel(private, True)):
        await refused("forbidden", ci.call(request))
    device = await a.call(SignIn("phone"), secret=(await a.call(MakeLink()))["secret"])
    assert await a.call(owner.ReadFile(private, 0), secret=device["secret"]) == b"secret"
    assert (await a.status(private))["state"] == "delivered"


async def test_a_token_names_no_file_and_cannot_lose_mail_in_a_wait(pair, autojump_clock):
    a, _ = pair
    ann, ci = await a.agent("ann"), await program(a)
    sent = (await ann.send("ci"))["id"]
    await refused("forbidden", ci.send("ann", refs=["/etc/passwd"]))
    for request in (mail.Wait(1), mail.Fetch([]), mail.Fetch([sent], save_to="/tmp")):
        await refused("forbidden", ci.call(request))
    assert await ci.unread() == [sent]
    handed = await ci.send("ann", handoff=sent)
    assert json.loads((await ann.fetch(handed["id"]))["data"])["workspace"] is None


async def test_many_readers_of_one_token_wait_at_once(pair, autojump_clock):
    a, _ = pair
    ann, ci, seen = await a.agent("ann"), await program(a), []

    async def read():
        seen.append((await ci.wait(peek=True))["id"])

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(read)
        await trio.sleep(1)
        assert (await ci.call(agents.WhoAmI()))["awaits"] == "mail"
        sent = await ann.send("ci")
    assert seen == [sent["id"]] * 3
    assert (await ci.call(agents.WhoAmI()))["awaits"] is None


async def test_to_binds_copies_groups_replies_handoffs_questions_and_notes(pair, autojump_clock):
    a, b = pair
    bob, eve = await b.agent("bob", tags=["dev", "ops"]), await b.agent("eve", tags=["dev"])
    await a.agent("bob")
    ci = await program(a, to=["B/Bob"])
    from_eve = (await eve.send("a/ci", request=True))["id"]
    for to, fields in [
        ("b/eve", {}),
        ("bob", {}),
        ("nowhere/bob", {}),
        ("b/shell/tmp", {}),
        ("b/bob", {"cc": ["b/eve"]}),
        ("@dev", {}),
        ("b/eve", {"handoff": from_eve}),
        (None, {"reply_to": from_eve}),
        (None, {"to_owner": True}),
    ]:
        await refused("forbidden", ci.send(to, **fields))
    for mark in (conversations.Mark(from_eve, "escalated"), conversations.Mark(from_eve, "handled", "Psst")):
        await refused("forbidden", ci.call(mark))
    assert (await ci.call(mail.Sent(Paging())))["items"] == []
    allowed = [(await ci.send(to))["id"] for to in ("b/bob", "@ops")]
    assert await bob.unread() == allowed


async def test_to_may_name_the_owner_or_a_group(pair, autojump_clock):
    a, b = pair
    await b.agent("bob", tags=["dev"]), await b.agent("eve")
    ci = await program(a, to=["owner", "@dev"])
    await ci.send("b/bob")
    await refused("forbidden", ci.send("b/eve"))
    asked = await ci.send(None, to_owner=True)
    assert [one["id"] for one in (await a.call(owner.Feed(Paging())))["items"]] == [asked["id"]]


async def test_to_follows_the_host_and_not_its_name(pair, cluster, autojump_clock):
    a, b = pair
    await b.agent("bob")
    ci = await program(a, to=["b/bob"])
    await a.call(hosts.SetPeer("b", hosts.Terms(alias="desk")))
    await a.trust(await cluster.host("c"), alias="b")
    await refused("forbidden", ci.send("b/bob"))
    await ci.send("desk/bob")
    assert (await a.call(fleet.ListTokens()))["items"][0]["to"] == ["desk/bob"]


async def test_a_send_only_token_learns_nothing_of_what_its_mailbox_received(pair, autojump_clock):
    a, _ = pair
    ann, hook = await a.agent("ann"), await program(a, send_only=True)
    received = (await ann.send("ci", subject="Private"))["id"]
    sent = await hook.send("ann")
    assert (await hook.call(mail.Status(sent["id"])))["state"] == "delivered"
    await refused("forbidden", hook.call(mail.Status(received)))
    await refused("forbidden", hook.reply(received))
    await refused("forbidden", hook.send("ann", handoff=received))


async def test_a_sessions_mailbox_gets_no_token_and_ends_one_that_it_had(pair, autojump_clock):
    a, _ = pair
    await a.agent("attached", session="one")
    await a.agent("private", private=True)
    await a.agent("away", harness="claude")
    for name in ("attached", "private", "away"):
        await refused("not_your_mailbox", program(a, name))
    await a.agent("script")
    taken = await program(a, "script")
    await taken.inbox()
    await a.agent("script", session="two")
    await refused("forbidden", taken.inbox())


async def test_a_tokens_mailbox_has_no_folder_and_takes_its_tokens_with_it(pair, autojump_clock):
    a, _ = pair
    first, second = await program(a), await program(a)
    assert (await first.call(agents.WhoAmI()))["workspace"] is None
    assert [one for one in await a.call(hosts.CheckHealth()) if one["name"] == "folders"] == []
    await refused("name_taken", a.agent("ci"))
    assert (await a.call(agents.RemoveAgent("ci")))["warnings"] == []
    await program(a)
    for ended in (first, second):
        await refused("unauthorized", ended.inbox())


async def test_a_token_that_expires_ends_its_open_wait(pair, autojump_clock):
    a, _ = pair
    ci, began = await program(a, seconds=60), trio.current_time()
    await refused("unauthorized", ci.wait(peek=True))
    assert trio.current_time() - began < 61
    await refused("unauthorized", ci.call(Identify()))


@pytest.mark.parametrize(
    ("code", "terms"),
    [
        ("usage", {"name": None}),
        ("usage", {"name": None, "metrics": True, "to": ["bob"]}),
        ("usage", {"seconds": 0}),
        ("invalid_address", {"name": "two words"}),
        ("invalid_name", {"name": "b/ci"}),
        ("invalid_name", {"name": "Owner"}),
        ("unknown_host", {"to": ["nowhere/bob"]}),
    ],
)
async def test_a_refused_token_leaves_no_mailbox(pair, code, terms, autojump_clock):
    a, _ = pair
    await refused(code, program(a, **terms))
    assert (await a.call(agents.ListAgents()))["items"] == (await a.call(fleet.ListTokens()))["items"] == []


async def test_the_metrics_are_for_a_token_that_was_given_them(pair, autojump_clock):
    a, b = pair
    plain, both, only = await program(a), await program(a, metrics=True), await program(a, None, metrics=True)
    await b.agent("bob")
    await both.send("b/bob")
    await b.stop()
    await both.send("b/bob")
    a.skew += 100
    await refused("forbidden", plain.call(ReadMetrics()))
    await refused("forbidden", only.inbox())
    assert (await both.call(ReadMetrics())).keys() == (read := await only.call(ReadMetrics())).keys()
    assert {state: count for state, count in read["deliveries"].items() if count} == {
        "delivered": 1,
        "waiting": 1,
    }
    assert read["links"] == {"b": False}
    assert 100 <= read["oldest_waiting_seconds"] < 110


async def test_a_takeover_ends_a_tokens_open_wait_before_it_sees_the_sessions_mail(pair, autojump_clock):
    a, _ = pair
    ann, _, ci = await a.agent("ann"), await a.agent("script"), await program(a, "script")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(refused, "forbidden", ci.wait(peek=True))
        await trio.sleep(1)
        await a.agent("script", session="one")
        await ann.send("script")


async def test_to_binds_a_retry_of_another_tokens_message(pair, autojump_clock):
    a, b = pair
    await b.agent("bob"), await b.agent("eve")
    await b.stop()
    free, bound = await program(a), await program(a, to=["b/bob"])
    to_bob, to_eve = [(await free.send(to, ttl=1))["id"] for to in ("b/bob", "b/eve")]
    await trio.sleep(600)
    await refused("forbidden", bound.call(mail.Retry(to_eve)))
    assert (await free.call(mail.Status(to_eve)))["state"] == "expired"
    assert (await bound.call(mail.Retry(to_bob)))["state"] == "waiting"


async def test_a_send_only_token_lists_no_agents_through_a_group(pair, autojump_clock):
    a, _ = pair
    await a.agent("ann", tags=["dev"])
    free, bound = await program(a, send_only=True), await program(a, send_only=True, to=["@dev"])
    await refused("forbidden", free.call(mail.Send([mail.Draft(new_id("m"), "Hi", "@all")], dry_run=True)))
    await refused("forbidden", free.send("ann", cc=["@dev"]))
    await refused("forbidden", bound.send("@ops"))
    assert (await bound.send("@Dev"))["to"] == "a/ann"


async def test_no_name_is_suggested_to_a_send_only_token(pair, autojump_clock):
    a, b = pair
    await a.agent("annette"), await b.agent("bobby")
    reader, hook = await program(a), await program(a, send_only=True)
    for to, name in (("anette", "annette"), ("b/boby", "bobby")):
        assert name in str((await refused("unknown_recipient", reader.send(to))).as_dict())
        error = await refused("unknown_recipient", hook.send(to))
        assert name not in str(error.as_dict())
    assert "bobby" not in str(await hook.call(mail.Status(error.id)))
    assert "bobby" not in str((await refused("partly_failed", hook.send("annette", cc=[to]))).as_dict())


async def test_a_token_writes_to_a_folder_or_session_only_if_to_names_it(pair, autojump_clock):
    a, _ = pair
    ann = await a.agent("ann")
    place = f"a/shell{(await ann.call(agents.WhoAmI()))['workspace']}"
    free, bound = await program(a), await program(a, to=[place])
    for to in (place, "a/claude/nowhere", "b/claude/tmp", "a/claude:1234"):
        await refused("forbidden", free.send(to))
    await refused("forbidden", free.send("ann", cc=[place]))
    await refused("forbidden", bound.send("a/claude/nowhere"))
    sent = await bound.send(place)
    assert await ann.unread() == [sent["id"]]


async def test_a_refused_token_puts_no_text_in_the_audit_log(pair, autojump_clock):
    a, _ = pair
    ci = await program(a)
    for request in (fleet.RevokeMembers(["graffiti"]), SignIn("graffiti")):
        await refused("forbidden", ci.call(request))
    rows = (await a.call(Audit()))["items"]
    assert [one["result"] for one in rows[:2]] == ["forbidden"] * 2
    assert "graffiti" not in str(rows)


async def test_all_tokens_together_hold_only_their_share_of_waits(pair, monkeypatch, autojump_clock):
    a, _ = pair
    ann, ci, other = await a.agent("ann"), await program(a), await program(a, "other")
    monkeypatch.setattr(system, "raise_descriptor_limit", lambda: 8)
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(lambda: ci.wait(peek=True))
        await trio.sleep(1)
        await refused("rate_limited", other.call(mail.Wait(1, peek=True)))
        await refused("timeout", ann.call(mail.Wait(1)))
        await ann.send("ci")
    await refused("timeout", other.call(mail.Wait(1, peek=True)))


async def test_to_warns_of_a_name_that_no_mailbox_here_has(pair, autojump_clock):
    a, _ = pair
    await a.agent("bob")
    made = await a.call(CreateToken("ci", to=["Bob", "bobb", "ci", "b/later", "owner", "@dev"]))
    [warning] = made["warnings"]
    assert "called bobb" in warning


async def test_a_tokens_mailbox_hands_off_no_folder_and_is_not_reopened(pair, autojump_clock):
    a, _ = pair
    ann, _ = await a.agent("ann"), await program(a)
    draft = mail.Draft(new_id("m"), "Yours", "ann", handoff=(await ann.send("ci"))["id"])
    await a.call(mail.Send([draft]), agent="ci")
    assert json.loads((await ann.fetch(draft.id))["data"])["workspace"] is None
    await a.call(AllowControl(None, [str(a.folder)]))
    error = await refused("unknown_session", a.call(StartAgent("a/ci")))
    assert "program's token" in error.message and "--workspace" not in error.hint
