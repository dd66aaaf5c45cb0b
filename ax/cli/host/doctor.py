"""`ax doctor`. The daemon checks itself; the service and the harnesses' settings are checked here."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ax import install, text
from ax.cli.command import Run, command, write
from ax.daemon import service
from ax.install import guide
from ax.protocol.errors import AxError
from ax.protocol.requests.hosts import CheckHealth, DaemonStatus

if TYPE_CHECKING:
    from ax.protocol.results import Check


@command(example="ax doctor")
def doctor(run: Run) -> None:
    """Check the daemon, store, keys, network, peers and harnesses. Each fault comes with its fix."""
    checks = [*_daemon(run), *_installs()]
    if any(check["name"] == "peers" for check in checks) and not service.is_installed(run.connection.home):
        detail = (
            "This host has peers and no service, so no mail arrives after a reboot until a command is run."
        )
        checks.append(
            {"name": "service", "state": "warning", "detail": detail, "fix": "Run: ax daemon install"}
        )
    lines = [line for check in checks for line in _lines(check)]
    faults = [check for check in checks if check["state"] == "fault"]
    if not faults:
        run.show({"checks": checks}, lambda _, __: lines)
        return
    if not run.as_json:
        write(text.join(lines))
    raise AxError("unhealthy", faults[0]["detail"], faults[0]["fix"], checks=checks)


def _daemon(run: Run) -> Iterator[Check]:
    try:
        checks, state = run.call(CheckHealth(), patience=None), run.call(DaemonStatus())
    except AxError as error:
        fix = " ".join(filter(None, (error.hint, error.next and f"Run: {error.next}")))
        yield {"name": "daemon", "state": "fault", "detail": error.message, "fix": fix}
        return
    yield {
        "name": "daemon",
        "state": "ok",
        "detail": f"ax {state['version']}, process {state['pid']}",
        "fix": None,
    }
    yield from checks


def _installs() -> Iterator[Check]:
    for harness in install.HARNESSES:
        try:
            parts = install.installed(harness, os.environ, guide.text(harness))
            obstacles = install.obstacles(harness, os.environ)
        except install.InstallError as error:
            yield {"name": harness, "state": "fault", "detail": error.message, "fix": error.hint}
            continue
        lacking = [f"{part} {state}" for part, state in parts.items() if state != "current"]
        if parts.get("hooks") != "missing":
            for cause, fix in obstacles:
                yield {"name": harness, "state": "warning", "detail": cause, "fix": fix}
        if not lacking and not obstacles:
            yield {"name": harness, "state": "ok", "detail": "ax is installed", "fix": None}
        elif lacking and (shutil.which(harness) or set(parts.values()) != {"missing"}):
            yield {
                "name": harness,
                "state": "warning",
                "detail": f"Not fully installed: {', '.join(lacking)}.",
                "fix": f"Run: ax install {harness}",
            }


def _lines(check: Check) -> list[str]:
    return [
        f"{check['state']:<8}{check['name']:<9} {check['detail']}",
        *([f"{'':<18}{check['fix']}"] if check["fix"] else []),
    ]
