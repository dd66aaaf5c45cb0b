import pytest

from ax.protocol.errors import AxError
from axd.base import config


@pytest.fixture
def load(tmp_path):
    def loaded(content=None, **env):
        if content is not None:
            (tmp_path / "config.toml").write_bytes(content)
        return config.load(str(tmp_path / "config.toml"), env)

    return loaded


def test_no_file_is_needed(load, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "Zoë's Mac.local")
    found = load()
    assert (found.name, found.endpoint, found.mdns) == ("zoe-s-mac", None, True)


def test_variables_override_the_file_unless_they_are_empty(load):
    content = b'\xef\xbb\xbfName = "Desk"\r\nlisten = 7000\r\nmdns = true\r\n'
    found = load(content, AX_NAME=" ")
    assert (found.name, found.endpoint, found.mdns) == ("desk", ("", 7000), True)
    found = load(content, AX_NAME="lap", AX_LISTEN="[::1]:0", AX_MDNS="Off")
    assert (found.name, found.endpoint, found.mdns) == ("lap", ("::1", 0), False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name = ", "config.toml"),
        (b'name = "\xff"', "UTF-8"),
        (b'name = "a b"', "not a valid name"),
        (b'name = "a"\nNAME = "b"', "twice"),
        (b"lisen = 1", "listen"),
        (b"listen = 65536", "port"),
        (b"listen = true", "listen"),
        (b'mdns = "perhaps"', "mdns"),
        (b"quota_messages = 0", "quota_messages"),
        (b"wake_interval = nan", "wake_interval"),
        (b"prune_after = 30d", "needs quotes"),
        (b"prune_after = 30", "prune_after has no unit"),
        (b'prune_after = "3650"', "prune_after has no unit"),
        (b'prune_after = "0"', "none to keep all mail"),
        (b'prune_after = "0d"', "less than an hour"),
        (b'prune_after = "6m"', "less than an hour"),
        (b'prune_after = "30 days"', 'not a duration. Write one such as "30d"'),
        (b'prune_after = "-30d"', "not a duration"),
        (b'prune_after = ""', "not a duration"),
        (b"prune_after = false", "not a duration"),
        (b"prune_after = 2026-12-24", "not a duration"),
    ],
)
def test_a_bad_setting_is_named(load, content, cause):
    with pytest.raises(AxError, match="invalid_config") as caught:
        load(content)
    assert cause in caught.value.message.rpartition("/")[2]


@pytest.mark.parametrize(("written", "hours"), [("30d", 720), (" 1.5D ", 36), ("1h", 1), ("7200s", 2)])
def test_prune_after_is_a_duration_and_is_unset_by_default(load, written, hours):
    assert load().prune_seconds is None
    assert load(f'prune_after = "{written}"'.encode(), AX_NAME="lap").prune_seconds == 3600 * hours


@pytest.mark.parametrize("variable", ["AX_NAME", "AX_LISTEN", "AX_MDNS"])
def test_a_bad_variable_is_not_blamed_on_the_file(load, variable):
    with pytest.raises(AxError, match=f"Cannot use {variable}"):
        load(b"", **{variable: "no good"})
