"""Cuts the power in a recording, starts a daemon on what is left, and checks the promises made by then."""

import dataclasses
import os
import random
import time
import traceback
from typing import NamedTuple
from unittest import mock

import trio

from ax.protocol.paths import Home
from axd.archive.restoring import swap
from axd.store import opening
from axd.store.migrations.__main__ import upgrade
from tests.programs.power import disk
from tests.programs.power.disk import Odds
from tests.support.cluster import NEW_YEAR, Cluster, Host

STORE, FILES, FOLDERS = "store", "files", "folders"

_ALWAYS_TRIED = (Odds(names=0, content=0), Odds(names=1, content=0), Odds(names=1, content=1))


class Failure(NamedTuple):
    promise: str
    report: str


def failures(recording, draws, seed):
    """Yield what is broken by a cut just before each sync ends, and by one at the very end.

    A cut just after a sync needs no turn of its own: it is the next cut, with every later change dropped.
    """
    rng = random.Random(seed)
    return _failures(recording, recording.history, recording.promises, _cuts(recording), draws, rng)


def breaks_without(recording, promise, kind):
    """Say whether some cut breaks this promise, if the work that led to it makes no syncs of this kind."""
    history = recording.history
    kept = [sync for sync in history.syncs if sync.ended < promise.begun or _kind(sync.node) != kind]
    cuts = [cut for cut in _cuts(recording) if promise.made <= cut <= promise.ended]
    found = _failures(
        recording, dataclasses.replace(history, syncs=kept), [promise], cuts, 1, random.Random(0)
    )
    return any(failure.promise == promise.name for failure in found)


def _kind(node):
    if node.is_folder:
        return FOLDERS
    return STORE if os.path.basename(node.path).startswith("store.db") else FILES


def _cuts(recording):
    return [*(sync.ended for sync in recording.history.syncs), recording.end]


def _failures(recording, history, promises, cuts, draws, rng):
    folder, tried = recording.machine.cwd, set()
    for cut in cuts:
        due = [promise for promise in promises if promise.made <= cut <= promise.ended]
        drawn = [Odds(rng.random(), rng.random() ** 0.3, rng.random() ** 3) for _ in range(draws)]
        for odds in (*_ALWAYS_TRIED, *drawn):
            image = history.image(cut, odds, rng)
            if (case := hash((*image.items(), *map(id, due)))) in tried:
                continue
            tried.add(case)
            for name, error in trio.run(_reboot, recording.machine, image, due):
                sizes = {path: len(content) for path, content in image.items() if content is not None}
                cause = "".join(traceback.format_exception(error))
                yield Failure(name, f"After a cut at {cut} of {folder}.trace, with {odds}:\n{sizes}\n{cause}")


async def _reboot(machine, image, promises):
    """Start a daemon on the image, in this process and with no network. Return what fails, and how."""
    broken = []
    try:
        async with trio.open_nursery() as nursery:
            host = Host(Cluster(nursery, machine.cwd.parent, os.devnull), machine.name, "192.0.2.1", {})
            host.home, host.skew = Home(machine.home), time.time() - NEW_YEAR / 1000
            disk.write_image(image, machine.cwd)
            host.home.create()
            swap.finish(host.home)
            with mock.patch.object(opening, "migrate", upgrade):  # A child would take ten times as long.
                await host.start()
            host.without_harnesses()
            assert await host.sql("PRAGMA integrity_check") == [("ok",)]
            for promise in promises:
                try:
                    await promise.check(host)
                except Exception as error:
                    broken.append((promise.name, error))
            await host.stop()
    except Exception as error:
        return [(name, error) for name in ("the daemon starts", *(promise.name for promise in promises))]
    return broken
