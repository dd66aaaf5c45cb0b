"""A team sees and reaches only its own members."""

import pytest

from ax.protocol.ids import new_id
from ax.protocol.requests import agents, mail
from tests.support.cluster import refused


@pytest.fixture
async def rita(two):
    """Of team red, as is `b/rob`. Ann and Bob are of the default team."""
    await two.b.agent("rob", team="red")
    await two.b.drained()
    return await two.a.agent("rita", "session", team="red")


async def names(host, **caller):
    return [one["name"] for one in (await host.call(agents.ListAgents(all_hosts=True), **caller))["items"]]


async def test_mail_does_not_cross_teams(two, rita):
    for address in ("ann", "b/bob", f"b/shell{two.bob.workspace}"):
        await refused("unknown_recipient", rita.send(address))
    await refused("unknown_recipient", rita.send("b/rob", cc=["ann"]))
    assert (await rita.send("@all"))["to"] == "b/rob"
    assert await two.ann.unread() == await two.bob.unread() == []


async def test_an_answer_reaches_an_asker_that_has_changed_team(two):
    asked = await two.ann.send("b/bob", request=True)
    await two.a.agent("ann", team="red")
    assert (await two.bob.reply(asked["id"]))["state"] == "delivered"


async def test_a_listing_keeps_to_the_team_however_the_caller_is_known(two, rita):
    below = rita.workspace / "src"
    below.mkdir()
    for caller in (
        {"agent": "rita"},
        {"session": "session"},
        {"workspace": str(rita.workspace)},
        {"cwd": str(below)},
        {"session": "session", "workspace": str(two.ann.workspace)},
    ):
        assert await names(two.a, **caller) == ["rita", "rob"], caller


async def test_a_person_outside_any_workspace_sees_every_team(two, rita):
    everyone = ["ann", "rita", "bob", "rob"]
    assert await names(two.a) == await names(two.a, workspace=str(two.a.folder)) == everyone


async def test_a_workspace_with_several_mailboxes_can_still_list(two, rita):
    await two.a.call(agents.Setup("rosa", team="red"), workspace=str(rita.workspace))
    assert await names(two.a, workspace=str(rita.workspace)) == ["rita", "rosa", "rob"]


async def test_near_matches_name_no_other_team(two, rita):
    attempts = [
        ("unknown_recipient", lambda agent: agent.call(agents.ShowAgent("anna"))),
        ("unknown_recipient", lambda agent: agent.call(agents.ShowAgent("b/bobb"))),
        ("unknown_recipient", lambda agent: agent.send("anna")),
        ("unknown_recipient", lambda agent: agent.send("b/bobb")),
        ("no_agent", lambda agent: agent.call(agents.WhoAmI(), agent="anna", workspace=str(two.a.folder))),
        ("no_agent", lambda agent: agent.call(agents.RemoveAgent("anna"))),
    ]
    for code, attempt in attempts:
        assert (await refused(code, attempt(two.ann))).details["choices"]
        assert (await refused(code, attempt(rita))).details["choices"] == []


async def test_a_taken_name_shows_no_other_teams_folder(two, rita):
    error = await refused("name_taken", rita.call(agents.Setup("ann"), workspace=str(rita.workspace)))
    assert str(two.ann.workspace) not in str(error.as_dict())


async def test_the_owners_broadcast_names_no_other_team(two, rita):
    [sent] = await two.a.call(mail.Send([mail.Draft(new_id("m"), "text", "@all")], owner=True))
    assert len(sent["recipients"]) == 4
    assert "b/bob" not in str(await rita.fetch(sent["id"]))
