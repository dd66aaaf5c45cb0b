"""Says how the daemon is run, and installs it as a service of the user's."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from ax.daemon import ownership
from ax.protocol.errors import AxError, file_error
from ax.protocol.harnesses import CONFIG_VARIABLES
from ax.protocol.paths import Home
from ax_platform import system
from ax_platform.interface import ServiceError

# Python runs isolated, so that nothing in a workspace can be imported in place of `crypto` or `registry`.
COMMAND = (sys.executable, "-I", "-X", "utf8", "-m", "axd")

WITHOUT_A_MANAGER = "Without a service manager, have your login or cron run `ax daemon start`."

_KEPT = ("HOME", "PATH", "TMPDIR", "XDG_RUNTIME_DIR", *CONFIG_VARIABLES)
_OF_ONE_CALLER = ("AX_AGENT", "AX_SESSION", "AX_FORMAT", "AX_JOIN")
_OF_A_PROGRAM = ("AX_TOKEN", "AX_URL", "AX_KEY", "AX_WAIT")  # The guide to CI and its example set these.


class Service(TypedDict):
    installed: bool
    path: str
    warnings: list[str]


def secrets_file(home: Home) -> Path:
    # `Home` cannot hold this, because a client of ax 0.1 that outlives an upgrade still has its own `Home`.
    return Path(home.root, "secret-variables")


def secrets(home: Home) -> set[str]:
    """Name the variables that hold hubs' passwords. A daemon needs their values, and no file may get them."""
    try:
        return set(system.read_small(secrets_file(home)).decode(errors="replace").split())
    except FileNotFoundError:
        return set()


def environment(home: Home) -> dict[str, str]:
    """Return the variables that a daemon keeps from this process. They hold no token and name no session."""
    ours = {name for name in os.environ if name.startswith("AX_")}.difference(_OF_ONE_CALLER, _OF_A_PROGRAM)
    kept = {*_KEPT, *ours}.intersection(os.environ) - secrets(home)
    return {name: os.environ[name] for name in sorted(kept)} | {"AX_HOME": home.root}


def name_suffix(home: Home) -> str:
    """Return what tells this home's service from that of the default home."""
    return "" if home.root == Home("~/.ax").root else f"-{home.fingerprint[:8]}"


def is_installed(home: Home) -> bool:
    return Path(_service(home).path).exists()


def start(home: Home) -> bool:
    """Return True if there is a service and its manager has taken the request."""
    return is_installed(home) and _tried(_service(home).start)


def has_manager(home: Home) -> bool:
    return _tried(_service(home).check_manager)


def prepare(home: Home) -> system.Service:
    """Return what `install` needs, or raise if this machine cannot have the service. This changes nothing."""
    return checked(_service(home), WITHOUT_A_MANAGER)


def checked(service: system.Service, without_a_manager: str) -> system.Service:
    ownership.refuse_sudo(service.path)
    try:
        service.check_manager()
    except ServiceError as error:
        raise AxError("service_failed", str(error), without_a_manager) from error
    return service


def is_current(home: Home, service: system.Service) -> bool:
    """Say whether the service runs this ax. Its variables may differ, as those of two terminals do."""
    command, variables, _ = _lasting_command("axd")
    wanted = service.definition(command, variables | {"AX_HOME": home.root}).splitlines()
    return is_installed(home) and set(wanted) <= set(system.read_small(service.path).splitlines())


def install(home: Home, service: system.Service) -> Service:
    return enable(home, service, "axd", [], WITHOUT_A_MANAGER)


def enable(
    home: Home, service: system.Service, program: str, arguments: list[str], without_a_manager: str
) -> Service:
    """Have the manager run `ax` or `axd` from the next login on."""
    path = Path(service.path)
    existed, (command, variables, warnings) = path.exists(), _lasting_command(program)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(service.definition(command + arguments, environment(home) | variables))
        service.enable()
    except OSError as error:
        raise file_error("write", path, error) from error
    except ServiceError as error:
        if not existed:
            path.unlink()
        raise AxError("service_failed", str(error), without_a_manager) from error
    return {"installed": True, "path": str(path), "warnings": service.warnings() + warnings}


def uninstall(home: Home) -> Service:
    return remove(_service(home), "daemon")


def remove(service: system.Service, what_it_runs: str) -> Service:
    path, warnings = Path(service.path), []
    ownership.refuse_sudo(service.path)
    if path.exists() and not _tried(service.disable):
        warnings.append(f"The service manager did not answer, so a running {what_it_runs} was not stopped.")
    path.unlink(missing_ok=True)
    return {"installed": False, "path": str(path), "warnings": warnings}


def may_offer_lingering(home: Home) -> bool:
    """An owner who has turned lingering off again after ax turned it on is not overruled."""
    return _service(home).lingers() is False and not _lingering_mark(home).exists()


def owns_lingering(home: Home) -> bool:
    """Say whether ax turned lingering on. It is the whole account's setting, so ax undoes only its own."""
    return _lingering_mark(home).exists()


def set_lingering(home: Home, *, on: bool) -> None:
    """If the system refuses, the setting is the owner's to change from then on, and the error says how."""
    _lingering_mark(home).unlink(missing_ok=True)
    try:
        _service(home).set_lingering(on=on)
    except ServiceError as error:
        fix = f"Run `sudo loginctl {'enable' if on else 'disable'}-linger $USER`."
        raise AxError("service_failed", str(error), fix) from error
    if on:
        _lingering_mark(home).touch(0o600)


def _lingering_mark(home: Home) -> Path:
    return Path(home.root, "turned-on-lingering")


def _lasting_command(program: str) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the service's command, the variables that it needs, and a warning if it may not last."""
    from ax.protocol import programs  # It is imported late, to spare the command that starts a daemon.

    script, command = programs.find(program, os.environ), [*COMMAND[:-1], program]
    if script and programs.is_versioned(sys.executable) and not programs.is_versioned(script):
        # An upgrade will delete this Python. A script, too, imports nothing from the current folder.
        return [script], {"PYTHONUTF8": "1"}, []
    if programs.is_versioned(sys.executable) or (script and programs.is_cached(script)):
        return command, {}, [f"{sys.executable} may not last. Run this again after each upgrade of ax."]
    return command, {}, []


def _service(home: Home) -> system.Service:
    return system.Service(name_suffix(home))


def _tried(action: Callable[[], None]) -> bool:
    try:
        action()
    except ServiceError:
        return False
    return True
