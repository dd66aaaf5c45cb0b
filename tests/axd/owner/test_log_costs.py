"""The owner's conversation with one agent is found without reading all other mail."""

from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, mail, owner
from axd.store.mail import traffic
from axd.store.mail.traffic import Filter, Party
from tests.support.costs import Meter, multiply


async def test_a_conversation_with_the_owner_costs_no_more_in_a_full_store(cluster, autojump_clock):
    host = await cluster.host("a")
    ann, _ = await host.agent("ann"), await host.agent("bob")
    asked = await ann.send(None, "May I?", to_owner=True)
    [told] = await host.call(mail.Send([mail.Draft(new_id("m"), "Yes.", "ann")], owner=True))
    other = await ann.send("bob")

    def steps(tx):
        meter = Meter(tx.driver)
        found = traffic.newest(tx.db, Filter(between=(Party(None, "owner"), Party(None, "ann"))), None, 50)
        tx.driver.set_progress_handler(None, 0)
        assert [head.id for head in found] == [told["id"], asked["id"]]
        return meter.steps

    few = await host.core.store.run(steps)
    await multiply(host, other["id"], 2000)
    assert await host.core.store.run(steps) <= 1.3 * few


async def test_a_mailbox_that_is_named_owner_is_still_found_on_either_host(two, autojump_clock):
    namesake = await two.b.agent("owner")
    await two.b.drained()
    sent = [(await two.ann.send("b/owner"))["id"], (await namesake.send("a/ann"))["id"]]
    for host in (two.a, two.b):
        page = await host.call(owner.Log(owner.Selection(between=("b/owner", "ann")), Paging()))
        assert [one["id"] for one in page["items"]] == sent[::-1]
