"""The power-cut test is only as harsh as its disk, and only as exact as its reading of a trace."""

import random

from tests.programs.power import tracing
from tests.programs.power.disk import SECTOR_BYTES, Odds


def spelled(data):
    return "".join(f"\\x{byte:02x}" for byte in data)


def text(data):
    return f'"{spelled(data)}"'


FILE, FOLDER = f"3<{spelled(b'/disk/a')}>", f"4<{spelled(b'/disk')}>"
CREATED = f"1 openat(AT_FDCWD, {text(b'/disk/a')}, O_WRONLY|O_CREAT, 0600) = 3"
NAMED = f"1 fsync({FOLDER}) = 0"


def written(data):
    return f"1 write({FILE}, {text(data)}, {len(data)}) = {len(data)}"


def history_of(*lines):
    return tracing.history("\n".join(lines), "/disk", {}, (), ())


def outcomes(*lines):
    """Return all that the file can hold after a cut at the end. None stands for no file."""
    history, rng = history_of(*lines), random.Random(0)
    return {history.image(1 << 30, Odds(0.5, 0.5, torn=0.5), rng).get("a") for _ in range(300)}


def test_a_later_write_can_outlast_an_earlier_one():
    assert outcomes(CREATED, NAMED, written(b"1"), written(b"2")) >= {b"", b"1", b"\x002", b"12"}


def test_a_write_is_torn_between_sectors():
    ones, zeros = b"1" * SECTOR_BYTES, bytes(SECTOR_BYTES)
    torn = {first + second for first in (ones, zeros) for second in (ones, zeros)}
    assert outcomes(CREATED, NAMED, written(2 * ones)) == {b"", *torn}


def test_a_synced_file_is_whole_but_needs_its_folder_synced_to_have_a_name():
    synced = CREATED, written(b"1"), f"1 fsync({FILE}) = 0"
    assert outcomes(*synced) == {None, b"1"}
    assert outcomes(*synced, NAMED) == {b"1"}


def test_a_sync_does_not_cover_a_write_that_ends_while_it_runs():
    during = f"2 fsync({FILE} <unfinished ...>", written(b"1"), "2 <... fsync resumed>) = 0"
    assert b"" in outcomes(CREATED, NAMED, *during)


def test_an_answer_that_is_heard_during_a_sync_comes_before_its_end():
    heard = len(f"{CREATED}\n1 fsync({FILE}")
    [sync] = history_of(CREATED, f"1 fsync({FILE}) = 0").syncs
    assert sync.began < heard <= sync.ended
