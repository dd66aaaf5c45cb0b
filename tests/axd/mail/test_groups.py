"""Copies, broadcasts and the directory."""

from ax.protocol.requests import Paging, agents
from ax.protocol.requests.conversations import Mark, Pending
from tests.support.cluster import refused, until


def reached(sent):
    return {one["to"]: one["state"] for one in sent["recipients"]}


async def addresses(agent, **filters):
    return [one["address"] for one in (await agent.call(agents.ListAgents(**filters)))["items"]]


async def test_a_copy_wakes_nobody_and_owes_no_answer(two):
    _, b, ann, bob = two
    eve = await b.agent("eve")
    sent = await ann.send("b/bob", request=True, cc=["b/eve", "B/Bob"], attention="interrupt")
    assert [(one["to"], one["role"]) for one in sent["recipients"]] == [("b/bob", "to"), ("b/eve", "cc")]
    assert await b.sql("SELECT role FROM deliveries WHERE notice IS NOT NULL") == [("to",)]
    assert (await eve.call(Pending(None, False, Paging())))["items"] == []
    await eve.call(Mark(sent["id"], "closed"))
    assert (await bob.fetch(sent["id"]))["open"]


async def test_a_mistyped_local_copy_stores_nothing(two):
    await refused("unknown_recipient", two.ann.send("b/bob", cc=["nobody"]))
    assert await two.a.sql("SELECT 1 FROM messages") == []


async def test_a_broadcast_includes_an_absent_hosts_last_known_mailboxes(two, autojump_clock):
    a, b, ann, bob = two
    await a.agent("amy", tags=["review"])
    eve = await b.agent("eve", tags=["Review"])
    await b.drained()
    await two.stop_b()
    await a.restart()
    everyone, tagged = await ann.send("@all"), await ann.send("@review")
    assert reached(everyone) == {"a/amy": "delivered", "b/bob": "waiting", "b/eve": "waiting"}
    assert reached(tagged) == {"a/amy": "delivered", "b/eve": "waiting"}
    await b.start()
    await a.reaches(tagged["id"], "delivered")
    assert (await bob.unread(), await eve.unread()) == ([everyone["id"]], [everyone["id"], tagged["id"]])


async def test_a_member_that_was_removed_meanwhile_fails_alone(two, autojump_clock):
    a, b, ann, _ = two
    await b.agent("eve")
    await b.drained()
    a.cluster.net.partition(a.ip, b.ip)
    await b.call(agents.RemoveAgent("eve"))
    sent = await ann.send("@all", settle=False)
    a.cluster.net.heal(a.ip, b.ip)
    assert len(await until(ann.reports)) == 1
    assert reached(await a.status(sent["id"])) == {"b/bob": "delivered", "b/eve": "failed"}


async def test_an_empty_group_is_an_error(two):
    await refused("unknown_recipient", two.ann.send("@nobody"))


async def test_a_guest_cannot_list_itself_into_a_broadcast(two, cluster, autojump_clock):
    guest = await cluster.host("guest")
    await guest.agent("gus")
    await two.a.trust(guest, guest=True, allow=["ann"])
    await guest.trust(two.a)
    await guest.drained()
    assert list(reached(await two.ann.send("@all"))) == ["b/bob"]


async def test_the_directory_filters_by_words_and_tags_on_every_host(two):
    a, b, ann, _ = two
    await a.agent("amy", description="Owns the Parser", tags=["rust"])
    # The folder is searched too, and its path may well have a plain "tests" in it.
    await b.agent("eve", description="parser (tests)", tags=["rust", "ci"])
    assert await addresses(ann, match="PARSER") == ["a/amy"]
    assert await addresses(ann, match="PARSER", all_hosts=True) == ["a/amy", "b/eve"]
    assert await addresses(ann, match="(tests) parser", all_hosts=True) == ["b/eve"]
    assert await addresses(ann, tags=["@rust", "ci"], all_hosts=True) == ["b/eve"]


async def test_an_absent_host_is_listed_as_last_known_and_never_as_live(two, autojump_clock):
    await two.b.agent("eve", "one")
    assert (await two.ann.call(agents.ShowAgent("b/eve")))["attached"] is True
    await two.b.drained()
    await two.stop_b()
    shown = await two.ann.call(agents.ShowAgent("b/eve"))
    assert (shown["attached"], shown["session"]) == (None, None)
    assert "last known" in shown["warnings"][0]
    page = await two.ann.call(agents.ListAgents(all_hosts=True))
    assert (len(page["items"]), [one["host"] for one in page["errors"]]) == (3, ["b"])


async def test_a_private_mailbox_opens_only_to_its_latest_handle(two):
    a, _, ann, bob = two

    async def setup(**flags):
        return await a.call(agents.Setup("ann", **flags), workspace=str(ann.workspace))

    old = (await setup(private=True))["handle"]
    sent = await bob.send("a/ann")
    await refused("handle_required", ann.inbox())
    await refused("handle_required", a.call(agents.WhoAmI(), workspace=str(ann.workspace)))
    assert old not in str(await ann.call(agents.Setup(), agent=old))
    assert old not in (ann.workspace / "agent.ax.toml").read_text()
    new = (await setup(reissue=True))["handle"]
    assert old not in str((await refused("no_agent", ann.fetch(sent["id"], agent=old))).as_dict())
    assert (await ann.fetch(sent["id"], agent=new))["body"] == "text"
