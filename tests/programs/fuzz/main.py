"""Fuzz ax with atheris, each target in a process of its own with an empty HOME.

A target's corpus and the CPU time that it has had are kept in .tools/fuzz, so a run that was stopped goes on
where it was. Remove that folder to start afresh.
"""

import argparse
import faulthandler
import importlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from tests.programs.fuzz.mutation import mutate

KEPT = Path(".tools/fuzz")
_MODULES = ("daemon", "routes", "fleet", "rights", "answers")
_TRACED = ("ax", "axd", "crypto", "ax_platform", "registry", "transport")
# atheris 3.0 never frees the result of a comparison that it traces, which in SQLAlchemy is an expression.
# This module builds so many that a target would pass libFuzzer's limit of 2 GiB within minutes.
_UNTRACED = ("axd.store.mail.history",)
# One input may take this much CPU. A whole batch of handoffs, each of a long thread, takes a minute or two.
_SPINNING_SECONDS = 300
_STUCK_SECONDS = 3600  # on the clock, which says little on a busy machine


def targets():
    for module in _MODULES:
        importlib.import_module(f"tests.programs.fuzz.{module}")
    return importlib.import_module("tests.programs.fuzz.parsers").TARGETS


class Account:
    """What one target has had and found, in all of its runs."""

    def __init__(self, name):
        self.folder = KEPT / name
        self.corpus = self.folder / "corpus"
        self._file = self.folder / "spent.json"
        self.seconds, self.inputs = json.loads(self._file.read_text()) if self._file.exists() else (0, 0)

    def save(self):
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps([self.seconds, self.inputs]))
        draft.replace(self._file)

    def findings(self):
        return sorted(self.folder.glob("found-*"))


def _keep_time(account, seconds):
    """End the process when the target has had its CPU time. libFuzzer's own limits go by the clock."""
    offset = account.seconds - time.process_time()
    inputs, last_progress = account.inputs, account.seconds
    while account.seconds < seconds or account.inputs == inputs:
        if account.inputs != inputs:
            inputs, last_progress = account.inputs, account.seconds
        elif account.seconds - last_progress > _SPINNING_SECONDS:
            faulthandler.dump_traceback()
            os.abort()  # libFuzzer then saves the input.
        time.sleep(0.5)
        account.seconds = offset + time.process_time()
        account.save()
    os._exit(0)


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=_TRACED, exclude=_UNTRACED):
        target = targets()[name]
    account = Account(name)
    account.corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (account.corpus / f"seed-{number}").write_bytes(seed)

    def mutator(data, most, seed):
        rng = random.Random(seed)
        if rng.random() < 0.3:
            return atheris.Mutate(data, most)
        return mutate(data if rng.random() < 0.7 else rng.choice(target.seeds), rng, target.seeds)[:most]

    def run(data):
        try:
            target(data)
        except ExceptionGroup:
            traceback.print_exc()  # atheris does not show what a group holds
            raise
        account.inputs += 1

    options = ["-max_len=16384", f"-timeout={_STUCK_SECONDS}", f"-report_slow_units={_STUCK_SECONDS}"]
    options.append(f"-artifact_prefix={account.folder}/found-")
    atheris.Setup([name, str(account.corpus), *options], run, custom_mutator=mutator)
    threading.Thread(target=_keep_time, args=(account, seconds), daemon=True).start()
    atheris.Fuzz()


def supervise(name, seconds):
    """Give the target the rest of its time, print its row of the table, and say whether all is well."""
    failed = False
    if Account(name).seconds < seconds:
        with tempfile.TemporaryDirectory() as home:
            child = subprocess.run(
                [sys.executable, "-m", "tests.programs.fuzz.main", name, f"--seconds={seconds}", "--child"],
                env={"HOME": home, "TMPDIR": home, "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        if failed := child.returncode != 0:
            print(re.sub(r"(?m)^(#\d+|INFO:).*\n", "", child.stdout), file=sys.stderr)
    account = Account(name)
    findings, corpus = account.findings(), len(list(account.corpus.glob("*")))
    verdict = " ".join(["FAILED", *map(str, findings)]) if failed or findings else "ok"
    print(f"{name:18}{account.seconds:12.0f}{account.inputs:12,}{corpus:8,}  {verdict}", flush=True)
    return verdict == "ok"


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("target", nargs="*", help="default: all")
    parser.add_argument(
        "--seconds", type=int, default=300, help="of CPU for each target, with earlier runs (default: 300)"
    )
    parser.add_argument(
        "--replay", type=Path, help="run one target on a finding, to be removed once it passes"
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        return fuzz(given.target[0], given.seconds)
    known = targets()
    if set(given.target) - known.keys() or (given.replay and len(given.target) != 1):
        parser.error(f"name a target: {', '.join(known)}")
    if given.seconds < 1:
        parser.error("--seconds must be at least 1")
    if given.replay:
        return known[given.target[0]](given.replay.read_bytes())
    print(f"{'Target':18}{'CPU seconds':>12}{'Inputs':>12}{'Corpus':>8}", flush=True)
    passed = [supervise(name, given.seconds) for name in given.target or known]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
