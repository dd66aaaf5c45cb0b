import os
import stat

import pytest

from crypto.identity import DamagedIdentity, create_identity, load_identity


def test_an_identity_is_one_private_file_that_loads_back(tmp_path):
    previous = os.umask(0)
    try:
        created = create_identity(tmp_path / "home")
    finally:
        os.umask(previous)
    loaded = load_identity(tmp_path / "home")
    assert (loaded.key.seed, loaded.certificate) == (created.key.seed, created.certificate)
    assert os.listdir(tmp_path / "home") == ["host.key"]
    assert stat.S_IMODE(created.path.stat().st_mode) == 0o600
    assert stat.S_IMODE(created.path.parent.stat().st_mode) == 0o700


def test_a_key_is_never_overwritten(tmp_path):
    first = create_identity(tmp_path)
    with pytest.raises(FileExistsError):
        create_identity(tmp_path)
    assert load_identity(tmp_path).key.id == first.key.id
    assert os.listdir(tmp_path) == ["host.key"]


def test_an_absent_key_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_identity(tmp_path)


def test_a_key_file_that_passed_through_windows_still_loads(tmp_path):
    identity = create_identity(tmp_path)
    identity.path.write_bytes(identity.path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_identity(tmp_path).key.id == identity.key.id


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda ours, theirs: [], "no private key"),
        (lambda ours, theirs: ours[:-2], "no certificate"),
        (lambda ours, theirs: ours[:3] + theirs[3:], "for another key"),
        (lambda ours, theirs: [ours[0], b"\xff\n", *ours[2:]], "not valid base64"),
        (lambda ours, theirs: [ours[0], b"AAAA\n", *ours[2:]], "not an Ed25519 key"),
        (lambda ours, theirs: ours[:5] + ours[6:], "cut short"),
    ],
)
def test_damage_is_named(tmp_path, damage, cause):
    paths = [create_identity(tmp_path / name).path for name in "ab"]
    paths[0].write_bytes(b"".join(damage(*(path.read_bytes().splitlines(True) for path in paths))))
    with pytest.raises(DamagedIdentity, match=cause):
        load_identity(tmp_path / "a")
