import errno
import hashlib
import os

import pytest

from ax_platform import system
from axd.store.blobs import Blobs
from crypto.records import File


def test_a_file_whose_name_could_not_be_synced_is_asked_for_again(tmp_path, monkeypatch):
    blobs, file = (
        Blobs(str(tmp_path / "files")),
        File(name="a", size=4, sha256=hashlib.sha256(b"text").digest()),
    )

    def fail_for_folders(path):
        if os.path.isdir(path):
            raise OSError(errno.EIO, "The disk fails")

    with monkeypatch.context() as patch:
        patch.setattr(system, "sync", fail_for_folders)
        with pytest.raises(OSError, match="The disk fails"):
            blobs.append("peer", file, 0, b"text")
    assert blobs.lacks_from("peer", file) == 0
    blobs.append("peer", file, 0, b"text")
    assert blobs.lacks_from("peer", file) is None
