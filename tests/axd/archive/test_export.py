"""Exports, and what their check catches."""

import codecs
import json

import pytest

from ax.protocol.errors import AxError
from ax.protocol.requests import agents, hosts
from ax.protocol.requests.conversations import Mark
from axd.archive import export_format
from tests.support.archive import exported, pruned, verified
from tests.support.cluster import until

BODY = 'Zürich \u2028\x1b[2J\x9b "quoted"\r\n日本'


@pytest.fixture
async def talk(two):
    """The export of a request, its outcome and its reply."""
    a, _, ann, bob = two
    asked = (await ann.send("b/bob", BODY, subject="Plan", request=True, files=[("f", b"x")]))["id"]
    await bob.fetch(asked)
    await bob.reply(asked, "agreed")
    await until(ann.unread)
    return exported(a)


def parsed(content, kind="message"):
    return [line for line in map(json.loads, content.decode().splitlines()) if line["type"] == kind]


def fault(content):
    with pytest.raises(AxError) as caught:
        verified(content)
    assert caught.value.code == "invalid_export"
    return caught.value.details["line"], caught.value.message


def rewritten(content, old, new, key=None):
    """With every hash made right again, and sealed anew if there is a key."""
    assert old in content
    chain, output = export_format.Chain(), []
    for line in content.replace(old, new, 1).splitlines():
        start = line[: -export_format.CHAIN_BYTES]
        if key and json.loads(line)["type"] == "seal":
            start = export_format.start_of(
                export_format.fields_of(
                    export_format.Seal(key.sign(export_format.SEAL_PREFIX + chain.hash)[:64])
                )
            )
        output.append(chain.link(start) + b"\n")
    return b"".join(output)


async def test_an_export_is_readable_verifies_and_fetches_nothing(two, talk):
    asked, answer = parsed(talk)
    assert (asked["from"], asked["to"], asked["subject"], asked["body"]) == ("a/ann", ["b/bob"], "Plan", BODY)
    assert (answer["body"], answer["parent"]) == ("agreed", asked["id"])
    assert [(one["by"], one["state"]) for one in parsed(talk, "outcome")] == [("b", "handled")]
    assert all(line.isprintable() for line in talk.decode().split("\n"))
    result = verified(talk)
    assert (result["messages"], result["outcomes"], result["exporter"]["id"]) == (2, 1, two.a.id)
    assert {one["id"]: one["records"] for one in result["signers"]} == {two.a.id: 1, two.b.id: 2}
    assert await two.ann.unread() == [answer["id"]]


@pytest.mark.parametrize("flips", [[1], pytest.param([0x20, 0x80, 0x07, 0x2A], marks=pytest.mark.slow)])
async def test_no_changed_byte_goes_unnoticed_or_is_put_on_another_line(talk, flips):
    for at in range(len(talk)):
        for flip in flips:
            changed = talk[:at] + bytes([talk[at] ^ flip]) + talk[at + 1 :]
            assert fault(changed)[0] == talk.count(b"\n", 0, at) + 1


async def test_no_line_can_be_removed_added_or_moved_and_the_file_cannot_be_cut(talk):
    whole = talk.splitlines(keepends=True)
    for at, line in enumerate(whole):
        assert fault(b"".join(whole[:at] + whole[at + 1 :]))[0] == at + 1
        assert fault(b"".join([*whole[: at + 1], line, *whole[at + 1 :]]))[0] == at + 2
        if at:
            assert fault(b"".join([*whole[: at - 1], line, whole[at - 1], *whole[at + 1 :]]))[0] == at
            assert "cut short" in fault(b"".join(whole[:at]))[1]
    assert "cut short" in fault(talk[:-2])[1]
    assert "cut short" in fault(b"".join(whole[:-1])[:-1])[1]
    assert "empty" in fault(b"")[1]


async def test_right_hashes_do_not_save_a_forgery_and_nor_does_the_exporters_key(two, talk):
    assert "did not sign" in fault(rewritten(talk, b'"state":"fetched"', b'"state":"expired"'))[1]
    assert "did not sign" in fault(rewritten(talk, b'"fetched"', b'"expired"', two.b.key))[1]
    assert verified(rewritten(talk, b'"fetched"', b'"expired"', two.a.key))  # states are only its word
    for old, new, cause in (
        (b'"body":"agreed"', b'"body":"denied"', '"body" is not what was signed'),
        (b'"from":"b/bob"', b'"from":"b/eve"', '"from" is not what was signed'),
        (b'"state":"handled"', b'"state":"rejected"', '"state" is not what was signed'),
        (b'"body":"agreed"', b'"body":"denied","body":"agreed"', "not as ax writes it"),
        (b'"name":"b"', b'"name":"a"', "or its name"),
        (f'"id":"{two.b.id}"'.encode(), b'"id":"' + b"a" * 32 + b'"', "stands for"),
        (b'"version":1', b'"version":2', "newer ax"),
    ):
        assert cause in fault(rewritten(talk, old, new, two.a.key))[1]


async def test_a_copy_from_windows_reads_like_a_clean_one_or_the_error_says_why(talk):
    assert verified(codecs.BOM_UTF8 + talk.replace(b"\n", b"\r\n")) == verified(talk)
    assert "UTF-16" in fault(talk.decode().encode("utf-16"))[1]
    assert "CR alone" in fault(talk.replace(b"\n", b"\r"))[1]
    for layout in ({}, {"indent": 2}):
        anew = "".join(json.dumps(json.loads(line), **layout) + "\n" for line in talk.splitlines())
        assert "written anew" in fault(anew.encode())[1]
    assert "blank" in fault(talk.replace(b"\n", b"\n\n", 1))[1]


async def test_an_editor_may_change_how_the_file_ends_but_no_byte_of_it(talk):
    for ending in (b"", b"\n\n", b"\r\n\r\n", b"\n \t\n\n "):
        assert verified(talk[:-1] + ending) == verified(talk)
    for byte in set(range(256)) - set(b"\n"):
        assert fault(talk[:-1] + bytes([byte]))[0] == talk.count(b"\n")
    assert "after the seal" in fault(talk + b"\n\n{}")[1]


async def test_a_selection_holds_no_other_mail_and_outlives_its_mailbox_and_peer(two, autojump_clock):
    a, b, ann, bob = two
    amy = await a.agent("amy")
    first = (await bob.send("a/ann"))["id"]
    a.skew += 100
    reply, other = (await ann.reply(first))["id"], (await amy.send("amy"))["id"]
    await a.call(agents.RemoveAgent("ann"))
    await a.call(hosts.RemovePeer("b"))

    def ids(**selection):
        content = exported(a, **selection)
        assert verified(content)["messages"] == len(parsed(content))
        return [one["id"] for one in parsed(content)]

    assert ids(agent="ANN") == ids(thread=reply[:12]) == [first, reply]
    assert ids(agent="A/ann") == ids(agent="localhost/ann") == ids(agent=f"{a.id}/ann") == [first, reply]
    assert ids(since=a.now() - 50_000) == [reply, other]
    assert ids(agent="ann", since=a.now() - 50_000) == [reply]
    assert b.id.encode() not in exported(a, agent="amy")
    assert [one["id"] for one in verified(exported(a))["signers"] if one["removed"]] == [b.id]
    for selection, code in (
        ({"agent": "an"}, "no_agent"),
        ({"agent": "b/ann"}, "not the address"),
        ({"thread": "m_0"}, "unknown_message"),
    ):
        with pytest.raises(AxError, match=code):
            exported(a, **selection)


async def test_mail_without_a_sound_record_spoils_no_export(two, autojump_clock):
    a, _, ann, bob = two
    gone = (await ann.send("ann", request=True))["id"]
    await ann.fetch(gone)
    await ann.call(Mark(gone, "handled", "a note"))
    await pruned(a)
    await bob.send("a/nobody", settle=False)
    await until(lambda: a.sql("SELECT 1 FROM messages WHERE record IS NULL"))
    damaged, whole = (await ann.send("ann"))["id"], (await ann.send("ann"))["id"]
    await a.sql(
        "UPDATE messages SET record = ? WHERE id = ?", bytes(64) + (await a.record(damaged))[64:], damaged
    )

    content = exported(a)
    assert [one["why"] for one in parsed(content, "header")] == ["pruned", "refused", "damaged"]
    assert parsed(content, "header")[0]["deliveries"][0]["outcome"] == "handled"
    assert [one["id"] for one in parsed(content)] == [whole]
    assert verified(content)["headers"] == 3
