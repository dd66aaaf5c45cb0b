"""Sets up and takes down the parts of ax on a machine: harnesses, `auto_setup`, the service and the daemon.

Each part first looks at how things stand, so a dry run gives the plan, and a second run changes nothing.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ax import install, text
from ax.calls.connection import STATUS_SECONDS
from ax.cli.command import Run, write
from ax.cli.host import doctor
from ax.daemon import containers, launch, ownership, service, web_service
from ax.install import auto_setup, changes, finding, guide, planning
from ax.protocol import VERSION, wire
from ax.protocol.errors import AxError, file_error
from ax.protocol.harnesses import SESSION_VARIABLES
from ax.protocol.requests.hosts import DaemonStatus, Renotify, RequireOwner
from ax.protocol.requests.remote import AllowControl, ForbidControl, ShowControl

_ACCEPT_INBOUND = (
    "If you let it bypass permissions, it holds each notice of mail until you approve it. "
    "To stop that, run: ax install claude --accept-inbound"
)
_REPLANS = 4
_WORDS = {"mcp": "MCP server", "controller": "trusted controller"}


class Choices(NamedTuple):
    harnesses: Sequence[str]
    service: bool
    linger: bool
    accept_inbound: bool
    control: Sequence[str] | None
    """Control is turned on, with these folders to start agents in. None leaves it as it is."""


@dataclass
class Outcome:
    """Collects what was done to each part or, in a dry run, what would be."""

    dry_run: bool
    rows: list[tuple[str, str]] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    """This names the parts that differed from what was wanted."""
    harnesses: list[str] = field(default_factory=list)
    changes: list[install.Change] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[tuple[str, AxError]] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)
    """These are further fields of the JSON result."""

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Keep this part's failure from stopping the others."""
        try:
            with install_errors():
                yield
        except OSError as error:
            self.fail(name, file_error("use", error.filename, error))
        except AxError as error:
            self.fail(name, error)

    def fail(self, name: str, error: AxError) -> None:
        self.rows.append((name, f"failed: {error.message}"))
        self.failures.append((name, error))

    def change(self, name: str, planned: str, done: str) -> None:
        self.rows.append((name, planned if self.dry_run else done))
        self.changed.add(name)

    def add_steps(self, name: str, *sentences: str) -> None:
        if sentences and (step := f"{name}: {' '.join(sentences)}") not in self.steps:
            self.steps.append(step)

    def warn(self, *warnings: str) -> None:
        self.warnings += [warning for warning in warnings if warning not in self.warnings]

    def table(self) -> list[str]:
        return [f"  {name:<11}{words}" for name, words in self.rows]

    def show(self, run: Run, lines: list[str]) -> None:
        """Print the lines, or the data. Then raise if a part has failed."""
        changed = set() if self.dry_run else self.changed
        data: dict[str, Any] = {
            "dry_run": self.dry_run,
            "harnesses": [{"name": name, "changed": name in changed} for name in self.harnesses],
            "service": {
                "installed": service.is_installed(run.connection.home),
                "changed": "service" in changed,
            },
            "parts": [{"name": name, "detail": words} for name, words in self.rows],
            "steps": self.steps,
            "warnings": self.warnings,
            **self.more,
        }
        if not self.failures:
            run.show(data, lambda _, __: lines)
            return
        if not run.as_json:
            write(text.join(lines))
        failures = [{"part": name} | error.as_dict() for name, error in self.failures]
        names = ", ".join(dict.fromkeys(name for name, _ in self.failures))
        fixes = " ".join(f"For {name}: {_fix(error)}" for name, error in self.failures)
        raise AxError(
            self.failures[0][1].code, f"These parts failed: {names}.", fixes, failures=failures, **data
        )


def in_harness() -> bool:
    return bool(os.environ.keys() & SESSION_VARIABLES)


def require_owner(run: Run) -> None:
    """Raise unless the owner is calling. A daemon that cannot start stops only a caller in a harness."""
    try:
        run.call(RequireOwner())
    except AxError as error:
        refused = error.code in ("owner_only", "wrong_owner", "mounted_home", "sandbox_blocked")
        if refused or (in_harness() and not run.connection.caller.as_owner):
            raise


def set_up(run: Run, choices: Choices, *, dry_run: bool) -> Outcome:
    containers.refuse_mounted(run.connection.home)
    outcome = Outcome(dry_run)
    for found in finding.find(run.connection.home, os.environ, choices.harnesses):
        inbound = choices.accept_inbound and found.harness == "claude"
        with outcome.part(found.harness):
            _harness(outcome, found, accept_inbound=inbound)
            if planning.holds_notices(*found) and not inbound:
                outcome.add_steps(found.harness, _ACCEPT_INBOUND)
    if not outcome.harnesses:
        names = ", ".join(install.HARNESSES)
        outcome.warn(f"No harness was found. ax knows {names}. Run `ax init` again once you have one.")
    if choices.accept_inbound and "claude" not in outcome.harnesses:
        outcome.warn("--accept-inbound is only for Claude Code, so it did nothing.")
    with outcome.part("mailboxes"):
        if _switch_auto_setup(run, outcome, on=True):
            purpose = "so that each session gets a mailbox by itself"
            outcome.change("mailboxes", f"turn on auto_setup, {purpose}", f"turned on auto_setup, {purpose}")
        else:
            outcome.rows.append(("mailboxes", "auto_setup is on"))
    if choices.service:
        with outcome.part("service"):
            _install_service(run, outcome, linger=choices.linger)
    with outcome.part("daemon"):
        _start_daemon(run, outcome)
        if not dry_run:
            for harness in outcome.changed.intersection(outcome.harnesses):
                run.call(Renotify(harness))
            _check(run, outcome)
    if choices.control is not None:
        with outcome.part("control"):
            _allow_control(run, outcome, choices.control)
    return outcome


def take_down(run: Run, *, dry_run: bool) -> Outcome:
    outcome, home = Outcome(dry_run), run.connection.home
    for found in finding.find(home, os.environ):
        with outcome.part(found.harness):
            _harness(outcome, found, remove=True)
    with outcome.part("mailboxes"):
        if _switch_auto_setup(run, outcome, on=False):
            outcome.change("mailboxes", "turn off auto_setup", "turned off auto_setup")
    if not dry_run:
        _forbid_control(run, outcome)
    with outcome.part("web"):
        if web_service.is_installed(home):
            if not dry_run:
                outcome.warn(*web_service.uninstall(home)["warnings"])
            outcome.change("web", "remove its service", "removed its service")
    with outcome.part("service"):
        if service.is_installed(home):
            if not dry_run:
                outcome.warn(*service.uninstall(home)["warnings"])
            outcome.change("service", "remove it", "removed")
    with outcome.part("daemon"):
        if not dry_run:
            launch.stop(home)
        outcome.change("daemon", "stop it", "stopped, until a command needs it")
    with outcome.part("lingering"):
        if service.owns_lingering(home):
            if not dry_run:
                service.set_lingering(home, on=False)
            outcome.change("lingering", "turn it off, since ax turned it on", "turned it off again")
            outcome.warn("If another service of yours needs lingering, run: loginctl enable-linger")
    return outcome


def edit_harness(harness: str, env: Mapping[str, str], *, dry_run: bool, **wishes: bool) -> install.Plan:
    """A running harness may write its settings at any moment, so a plan that is overtaken is made again."""

    def attempt() -> install.Plan:
        plan = install.plan(harness, skill=guide.text(harness), env=env, **wishes)
        if not dry_run:
            for change in plan.changes:
                ownership.refuse_sudo(change.path)
            plan.apply()
        return plan

    for _ in range(_REPLANS):
        with contextlib.suppress(changes.ChangedMeanwhile):
            return attempt()
    return attempt()


@contextlib.contextmanager
def install_errors(run: Run | None = None) -> Iterator[None]:
    """Raise the installer's errors as ax's own. With `run`, first print any edits to make by hand."""
    try:
        yield
    except install.InstallError as error:
        if run and not run.as_json:
            write(text.join(error.edits.splitlines()))
        details: dict[str, Any] = {"edits": error.edits} if error.edits else {}
        raise AxError(error.code, error.message, error.hint, **details) from error


def _harness(outcome: Outcome, found: finding.Found, *, remove: bool = False, **wishes: bool) -> None:
    name, env = found
    if name not in outcome.harnesses:
        outcome.harnesses.append(name)
    folder, before = planning.config_folder(name, env), install.installed(name, env, guide.text(name))
    try:
        plan = edit_harness(name, env, dry_run=outcome.dry_run, remove=remove, **wishes)
    except install.InstallError as error:
        if error.edits:
            error.hint = (
                f"`ax {'uninstall' if remove else 'install'} {name}` shows the edits to make by hand."
            )
        raise
    outcome.changes += plan.changes
    outcome.add_steps(name, *plan.steps)
    outcome.warn(*(warning.removeprefix("Warning: ") for warning in plan.warnings))
    if not plan.changes:
        outcome.rows.append((name, f"{'nothing to remove from' if remove else 'up to date in'} {folder}"))
    elif remove:
        outcome.change(name, f"take ax out of {folder}", f"took ax out of {folder}")
    else:
        lacking = [_WORDS.get(part, part) for part, state in before.items() if state != "current"]
        lacking += ["no hold on notices in bypass mode"] if wishes["accept_inbound"] else []
        what = f"{folder}: {', '.join(lacking)}"
        if set(before.values()) == {"missing"}:
            outcome.change(name, f"add to {what}", f"added to {what}")
        else:
            outcome.change(name, f"update in {what}", f"updated in {what}")


def _switch_auto_setup(run: Run, outcome: Outcome, *, on: bool) -> bool:
    change = auto_setup.change(run.connection.home, on=on)
    if change and changes.why_read_only(change.path):
        edit = "Add the line `auto_setup = true` to" if on else "Take `auto_setup` out of"
        raise AxError("install_failed", f"{change.path} is read-only.", f"{edit} its source.")
    if change and not outcome.dry_run:
        ownership.refuse_sudo(change.path)
        changes.write([change])
    return change is not None


def _install_service(run: Run, outcome: Outcome, *, linger: bool) -> None:
    home = run.connection.home
    if not service.has_manager(home):
        outcome.rows.append(("service", "none, since there is no service manager here"))
        outcome.warn(
            f"After a reboot, mail from other machines waits until ax is used. {service.WITHOUT_A_MANAGER}"
        )
        return
    manager = service.prepare(home)
    advice = about_logins = manager.warnings()
    if service.is_current(home, manager):
        outcome.rows.append(("service", f"up to date in {manager.path}"))
    else:
        if not outcome.dry_run:
            advice = launch.hand_to_service(home)["warnings"]
        outcome.change("service", f"install {manager.path}", f"installed {manager.path}")
    if linger and service.may_offer_lingering(home):
        advice = [sentence for sentence in advice if sentence not in about_logins]
        _start_lingering(run, outcome)
    outcome.add_steps("service", *advice)


def _start_lingering(run: Run, outcome: Outcome) -> None:
    """A refusal is a step for the owner and no failure, since many systems leave this to root."""
    try:
        if not outcome.dry_run:
            service.set_lingering(run.connection.home, on=True)
    except AxError as error:
        outcome.rows.append(("lingering", f"still off, since {error.message}"))
        outcome.add_steps("lingering", "The daemon runs only while you are logged in.", _fix(error))
    else:
        purpose = "so that your services run while you are logged out"
        outcome.change("lingering", f"turn it on, {purpose} (or --no-linger)", f"turned it on, {purpose}")


def _start_daemon(run: Run, outcome: Outcome) -> None:
    """Leave a daemon of this version running that has read `auto_setup`, which it does only as it starts."""
    home = run.connection.home
    if outcome.dry_run:
        # Even a look at an older daemon might replace it, so a dry run leaves the question open.
        if run.connection.connect(start=False):
            outcome.rows.append(("daemon", "restart it if it is out of date, and run doctor's checks"))
        else:
            outcome.change("daemon", "start it, and run doctor's checks", "")
        return
    state = run.call(DaemonStatus(), patience=STATUS_SECONDS)
    unread = not state.get("auto_setup") and all(name != "mailboxes" for name, _ in outcome.failures)
    if unread or wire.release(state["version"]) < wire.release(VERSION):
        launch.stop_for_successor(home)
        state = run.call(DaemonStatus())
        outcome.changed.add("daemon")
    outcome.rows.append(("daemon", f"ax {state['version']} runs on the host {state['host']['name']}"))


def _allow_control(run: Run, outcome: Outcome, folders: Sequence[str]) -> None:
    """Add to a setting that is on already, so that a second run lets in no further host."""
    if outcome.dry_run:
        starting = f", and start agents under {', '.join(folders)}" if folders else ""
        outcome.change("control", f"let your own hosts answer prompts and steer agents here{starting}", "")
        return
    before = now = run.call(ShowControl())
    if not (before["on"] and set(folders) <= set(before["start_in"])):
        hosts = before["hosts"] if before["on"] else None
        now = run.call(AllowControl(hosts, [*before["start_in"], *folders]))
        outcome.changed.add("control")
    outcome.rows.append(("control", f"on, from {', '.join([now['host'], *now['hosts']])}"))
    if now["others"] or not now["hosts"]:
        outcome.add_steps("control", "To let in hosts that join later, run `ax admin control on` again.")


def _forbid_control(run: Run, outcome: Outcome) -> None:
    try:
        if run.call(ShowControl())["on"]:
            run.call(ForbidControl())
            outcome.change("control", "", "turned off")
    except AxError:
        outcome.warn("The daemon could not be asked whether control is on. To be sure: ax admin control off")


def _check(run: Run, outcome: Outcome) -> None:
    """Run doctor's checks of the daemon. Those of the harnesses and the service were made on the way."""
    checks = list(doctor.daemon_checks(run))
    is_dialling = outcome.changed & {"daemon", "service"}  # A new daemon has had no time to link.
    for check in checks:
        if check["state"] == "fault":
            outcome.fail(check["name"], AxError("unhealthy", check["detail"], check["fix"]))
        elif check["state"] == "warning" and not (is_dialling and check["name"] == "peers"):
            outcome.warn(f"{check['detail']} {check['fix']}")
    if all(check["state"] != "fault" for check in checks):
        outcome.rows.append(("checks", "no fault"))


def _fix(error: AxError) -> str:
    fix = " ".join(filter(None, (error.hint, error.next and f"Run `{error.next}`."))) or "Run `ax doctor`."
    return fix if fix.endswith(".") else f"{fix}."
