"""The daemon as a service of the user's: a systemd unit on Linux, a launchd agent on macOS."""

import os
import plistlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from ax.protocol.errors import AxError, file_error
from ax.protocol.harnesses import CONFIG_VARIABLES
from ax.protocol.paths import Home

# Isolated, so that nothing in a workspace can be imported in place of `crypto` or `registry`.
COMMAND = (sys.executable, "-I", "-X", "utf8", "-m", "axd")

_KEPT = ("HOME", "PATH", "TMPDIR", "XDG_RUNTIME_DIR", *CONFIG_VARIABLES)
_OF_ONE_CALLER = ("AX_AGENT", "AX_SESSION", "AX_FORMAT")


class Service(TypedDict):
    installed: bool
    path: str
    warnings: list[str]


def secrets_file(home: Home) -> Path:
    # Not on `Home`: a client of ax 0.1 that outlives the upgrade loads this module beside its own `Home`.
    return Path(home.root, "secret-variables")


def secrets(home: Home) -> set[str]:
    """The names of the variables that hold hubs' passwords: a daemon needs them, and no file may get them."""
    try:
        return set(secrets_file(home).read_text(errors="replace").split())
    except FileNotFoundError:
        return set()


def environment(home: Home) -> dict[str, str]:
    """What a daemon keeps of its starter's: no token, and nothing of one session."""
    ours = {name for name in os.environ if name.startswith("AX_")}.difference(_OF_ONE_CALLER)
    kept = {*_KEPT, *ours}.intersection(os.environ) - secrets(home)
    return {name: os.environ[name] for name in sorted(kept)} | {"AX_HOME": home.root}


class Systemd:
    def __init__(self, home: Home) -> None:
        self.name = f"axd{_suffix(home)}.service"
        self.path = Path(
            os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", self.name
        )
        self._home = home

    def text(self) -> bytes:
        variables = (
            f"Environment={_quoted(f'{name}={value}')}\n" for name, value in environment(self._home).items()
        )
        # Only a command line expands `$`, and not in its first word.
        command = [_quoted(COMMAND[0]), *(_quoted(word).replace("$", "$$") for word in COMMAND[1:])]
        return os.fsencode(
            "[Unit]\nDescription=ax: messaging between coding agents\n\n"
            f"[Service]\nExecStart={' '.join(command)}\n{''.join(variables)}"
            "Restart=on-failure\nRestartSec=5\n\n"
            "[Install]\nWantedBy=default.target\n"
        )

    def enable(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.name)

    def start(self) -> None:
        _run("systemctl", "--user", "start", self.name)

    def disable(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.name)

    def warnings(self) -> list[str]:
        try:
            if _run("loginctl", "show-user", str(os.getuid()), "--property=Linger").strip() == "Linger=yes":
                return []
        except AxError:
            pass  # unknown, so the advice stands
        return ["The daemon runs only while you are logged in. To keep it up: loginctl enable-linger"]


class Launchd:
    def __init__(self, home: Home) -> None:
        self.name = f"ax.axd{_suffix(home)}"
        self.path = Path.home() / "Library/LaunchAgents" / f"{self.name}.plist"
        self._home = home
        self._domain = f"gui/{os.getuid()}"

    def text(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": list(COMMAND),
                "EnvironmentVariables": environment(self._home),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},  # `ax daemon stop` stays stopped
            }
        )

    def enable(self) -> None:
        _tried(self.disable)  # launchd keeps the old definition of a job that is loaded
        _run("launchctl", "bootstrap", self._domain, str(self.path))

    def start(self) -> None:
        _run("launchctl", "kickstart", f"{self._domain}/{self.name}")

    def disable(self) -> None:
        _run("launchctl", "bootout", f"{self._domain}/{self.name}")

    def warnings(self) -> list[str]:
        return []


def manager(home: Home) -> Systemd | Launchd:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def is_installed(home: Home) -> bool:
    return manager(home).path.exists()


def start(home: Home) -> bool:
    """True if there is a service and its manager has taken the request."""
    return is_installed(home) and _tried(manager(home).start)


def install(home: Home) -> Service:
    service, existed = manager(home), is_installed(home)
    try:
        service.path.parent.mkdir(parents=True, exist_ok=True)
        service.path.write_bytes(service.text())
    except OSError as error:
        raise file_error("write", service.path, error) from error
    try:
        service.enable()
    except AxError:
        if not existed:
            service.path.unlink()
        raise
    return {"installed": True, "path": str(service.path), "warnings": service.warnings()}


def uninstall(home: Home) -> Service:
    service = manager(home)
    disabled = not is_installed(home) or _tried(service.disable)
    service.path.unlink(missing_ok=True)
    warnings = (
        [] if disabled else ["The service manager did not answer, so a running daemon was not stopped."]
    )
    return {"installed": False, "path": str(service.path), "warnings": warnings}


def _suffix(home: Home) -> str:
    return "" if home.root == Home("~/.ax").root else f"-{home.fingerprint[:8]}"


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"}
    return f'"{word.translate(str.maketrans(escapes))}"'


def _tried(action: Callable[[], None]) -> bool:
    try:
        action()
    except AxError:
        return False
    return True


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=30, check=False
        )
        if not done.returncode:
            return done.stdout
        cause = done.stderr.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise AxError(
        "service_failed",
        f"`{' '.join(command)}` failed: {cause.rstrip('.')}.",
        "Without a service manager, have your login or cron run `ax daemon start`.",
    )
