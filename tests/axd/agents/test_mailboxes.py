import pytest

from ax.protocol.requests import agents, mail
from registry import agent_toml
from tests.support.cluster import refused


@pytest.fixture
async def host(cluster, autojump_clock):
    return await cluster.host("a")


def folder(host, name):
    path = host.folder / name
    path.mkdir(parents=True, exist_ok=True)
    return path


async def setup(host, workspace, session=None, **fields):
    return await host.call(agents.Setup(**fields), workspace=str(workspace), session=session)


def listed(workspace):
    return [pointer.name for pointer in agent_toml.read(workspace) or []]


async def test_one_workspace_spelled_in_several_ways_has_one_mailbox(host, autojump_clock):
    app = folder(host, "My App")
    (host.folder / "link").symlink_to(app)
    made = [await setup(host, path) for path in (app, f"{app}/", f"{app}/../My App", host.folder / "link")]
    assert len({one["id"] for one in made}) == 1
    assert listed(app) == ["my-app-shell"]
    assert (await setup(host, folder(host, "other/My App")))["name"] == "my-app-shell-2"


async def test_setup_again_keeps_what_it_leaves_out(host, autojump_clock):
    app = folder(host, "app")
    first = await setup(host, app, name="Ann", harness="aider", description="Tests", tags=["ci"], team="red")
    again = await setup(host, app, name="ANN")
    fields = ("id", "name", "harness", "description", "tags", "team")
    assert [again[name] for name in fields] == [first["id"], "ann", "aider", "Tests", ["ci"], "red"]


async def test_setup_defaults_to_the_git_root_and_keeps_its_file_out_of_git(host, autojump_clock):
    git = folder(host, "app/.git")
    (git / "HEAD").write_text("ref: refs/heads/main\n")
    made = await host.call(agents.Setup(), cwd=str(folder(host, "app/src")))
    assert made["workspace"] == str(git.parent)
    assert (git / "info" / "exclude").read_text() == "agent.ax.toml\n"


async def test_setup_refuses_what_cannot_be_a_mailbox(host, autojump_clock):
    app = folder(host, "app")
    await setup(host, app, name="ann")
    await refused("name_taken", setup(host, folder(host, "other"), name="ann"))
    await refused("invalid_name", setup(host, app, name="no/slash"))
    for workspace in (host.folder / "missing", host.home.root, host.folder.parent):
        await refused("invalid_workspace", setup(host, workspace, name="amy"))
    assert await host.sql("SELECT name FROM mailboxes") == [("ann",)]
    assert "keys" in (await setup(host, host.folder, name="amy"))["warnings"][0]


async def test_a_second_session_needs_a_name_or_a_takeover(host, autojump_clock):
    app = folder(host, "app")
    await setup(host, app, "one", name="ann")
    await refused("already_attached", setup(host, app, "two"))
    await refused("not_your_mailbox", host.call(agents.WhoAmI(), agent="ann", session="two"))
    await refused("not_your_mailbox", host.call(agents.RemoveAgent("ann"), session="two"))
    assert (await setup(host, app, "two", takeover=True))["session"]["id"] == "two"
    await refused("not_your_mailbox", host.call(agents.WhoAmI(), agent="ann", session="one"))


async def test_who_is_acting_is_never_guessed(host, autojump_clock):
    app, deep = folder(host, "app"), folder(host, "app/src/deep")

    async def acting(**caller):
        return (await host.call(agents.WhoAmI(), **{"cwd": str(deep), **caller}))["name"]

    assert (await refused("no_agent", acting())).next == "ax agent setup"
    await setup(host, app, name="ann")
    assert await acting() == "ann"

    await setup(host, app, "session", name="amy")
    assert (await refused("ambiguous_agent", acting())).details["choices"] == ["amy", "ann"]
    await refused("ambiguous_agent", setup(host, app))
    assert await acting(session="session") == "amy"
    assert await acting(session="session", agent="ANN") == "ann"
    await refused("no_agent", acting(agent="ann", workspace=str(folder(host, "other"))))
    assert "ann" in (await refused("no_agent", acting(agent="anne"))).details["choices"]


async def test_a_copied_or_damaged_pointer_selects_nothing(host, autojump_clock):
    ann, copy = await host.agent("ann"), folder(host, "copy")
    (copy / agent_toml.NAME).write_bytes((ann.workspace / agent_toml.NAME).read_bytes())
    assert "ax agent move ann" in (await refused("no_agent", host.call(agents.WhoAmI(), cwd=str(copy)))).hint

    (ann.workspace / agent_toml.NAME).write_text("[[mailbox")
    await refused("invalid_workspace_file", host.call(agents.WhoAmI(), cwd=str(ann.workspace)))
    (ann.workspace / agent_toml.NAME).unlink()
    await setup(host, ann.workspace)
    assert listed(ann.workspace) == ["ann"]


async def test_a_move_keeps_the_mail_and_the_neighbours(two, autojump_clock):
    _, b, ann, bob = two
    before = await setup(b, bob.workspace, "session", name="bob")
    await setup(b, bob.workspace, name="bea")
    sent, new = await ann.send("b/bob"), folder(b, "new")
    moved = await b.call(agents.MoveAgent("bob", str(new)))
    assert (moved["id"], moved["workspace"], moved["session"]) == (before["id"], str(new), None)
    assert (listed(bob.workspace), listed(new)) == (["bea"], ["bob"])
    assert await bob.unread() == [sent["id"]]


async def test_removal_fails_unfetched_mail_and_tells_each_sender(two, autojump_clock):
    a, b, ann, bob = two
    bea = await b.agent("bea")
    read, remote, local = await ann.send("b/bob"), await ann.send("b/bob"), await bea.send("bob")
    await bob.fetch(read["id"])
    await b.call(agents.RemoveAgent("bob"))

    assert "removed" in (await a.reaches(remote["id"], "failed"))["reason"]
    assert (await a.status(read["id"]))["state"] == "fetched"
    for sender, sent in ((ann, remote), (bea, local)):
        [report] = await sender.reports()
        assert sent["id"] in report["body"]
    assert not (bob.workspace / agent_toml.NAME).exists()


async def test_a_reused_name_inherits_no_mail_and_no_replies(two, autojump_clock):
    _, b, ann, bob = two
    old, asked = await ann.send("b/bob"), await bob.send("a/ann")
    await b.call(agents.RemoveAgent("bob"))
    heir = await b.agent("bob")

    await refused("unknown_message", heir.fetch(old["id"]))
    await refused("unknown_message", heir.call(mail.Status(asked["id"])))
    await refused("unknown_recipient", ann.reply(asked["id"]))
    new = await ann.send("b/bob")
    assert [one["id"] for one in await heir.inbox(everything=True)] == [new["id"]]


async def test_one_mailbox_cannot_read_anothers_mail(two, autojump_clock):
    _, b, ann, bob = two
    bea, sent = await b.agent("bea"), await ann.send("b/bob", "secret")
    await refused("unknown_message", bea.fetch(sent["id"]))
    await refused("unknown_message", bea.call(mail.Status(sent["id"])))
    await refused("unknown_message", ann.fetch(sent["id"]))
    assert "secret" not in str([await bob.inbox(), await bob.call(mail.Status(sent["id"]))])
    assert (await bob.fetch(sent["id"]))["body"] == "secret"
