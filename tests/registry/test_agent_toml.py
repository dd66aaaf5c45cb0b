import os

import pytest

from registry import agent_toml
from registry.agent_toml import DamagedPointer, Pointer

ANN, AMY = Pointer("ann", "b_1", "shell", "here"), Pointer("amy", "b_2", "codex", "here")


def test_an_entry_replaces_only_its_own_and_the_last_takes_the_file_with_it(tmp_path):
    elsewhere, heir = Pointer("ann", "b_3", "shell", "there"), Pointer("ann", "b_4", "shell", "here")
    for pointer in (ANN, AMY, elsewhere, AMY, heir):
        agent_toml.add(tmp_path, pointer)
    assert agent_toml.read(tmp_path) == [AMY, elsewhere, heir]
    for pointer in (AMY, elsewhere, heir, heir):
        agent_toml.remove(tmp_path, pointer.host, pointer.name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "content",
    ["# Mine\n", "\ufeff# Mine\r\n", "# Mine\nmailbox = []\n", "# Mine\n[other]\nx = 1"],
    ids=["comment", "windows", "inline", "table"],
)
def test_what_a_person_wrote_survives(tmp_path, content):
    (tmp_path / agent_toml.NAME).write_text(content, encoding="utf-8")
    agent_toml.add(tmp_path, ANN)
    agent_toml.add(tmp_path, AMY)
    agent_toml.remove(tmp_path, "here", "ann")
    assert agent_toml.read(tmp_path) == [AMY]
    assert "# Mine" in (tmp_path / agent_toml.NAME).read_text()


@pytest.mark.parametrize(
    "content",
    [
        b"[[mailbox",
        b"\xff",
        b"mailbox = 1",
        b"[[mailbox]]\nname = 'ann'",
        b"x = " + b"[" * 5000,
        b"#" * 2**21,
    ],
    ids=["syntax", "bytes", "type", "field", "deep", "large"],
)
def test_a_damaged_file_is_reported_and_not_overwritten(tmp_path, content):
    (tmp_path / agent_toml.NAME).write_bytes(content)
    with pytest.raises(DamagedPointer):
        agent_toml.add(tmp_path, ANN)
    assert (tmp_path / agent_toml.NAME).read_bytes() == content


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("target")])
def test_only_an_ordinary_file_is_opened(tmp_path, make):
    (tmp_path / "target").touch()
    make(tmp_path / agent_toml.NAME)
    with pytest.raises(DamagedPointer):
        agent_toml.add(tmp_path, ANN)


def test_the_nearest_file_upward_wins(tmp_path):
    deep = tmp_path / "inner" / "deep"
    deep.mkdir(parents=True)
    agent_toml.add(tmp_path, ANN)
    assert agent_toml.nearest(deep) == tmp_path
    agent_toml.add(deep.parent, AMY)
    assert agent_toml.nearest(deep) == deep.parent


def test_an_entry_with_any_text_is_read_back_as_it_was_given(tmp_path):
    odd = [Pointer(name, "b_1", "shell", "here") for name in ('a"\\\n[x]', "é\x7f", "\U0001f600")]
    for pointer in odd:
        agent_toml.add(tmp_path, pointer)
    assert agent_toml.read(tmp_path) == odd
