"""Installs `ax web` as a service of the user's, beside the daemon's own."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from ax.daemon import console_address, service
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax_platform import system
from ax_platform.interface import ServiceError

_START_SECONDS = 20
_WITHOUT_A_MANAGER = "Without a service manager, run `ax web` under tmux or your own supervisor."


def is_installed(home: Home) -> bool:
    return Path(_manager(home).path).exists()


def install(home: Home, flags: list[str], check_port: Callable[[], None]) -> service.Service:
    """Start the service with these flags, in place of any that was installed before."""
    manager = service.checked(_manager(home), _WITHOUT_A_MANAGER)
    if is_installed(home):
        with contextlib.suppress(ServiceError):  # It may not be loaded.
            manager.disable()
    else:
        check_port()
    installed = service.enable(home, manager, "ax", ["web", "--as-service", *flags], _WITHOUT_A_MANAGER)
    try:
        manager.start()
    except ServiceError as error:
        raise AxError("service_failed", str(error), next="ax web uninstall") from error
    if "--no-console" not in flags:
        _await_console(home, manager)
    if not service.is_installed(home):
        advice = "`ax web` does not start a daemon that has stopped. To keep one up: ax daemon install"
        installed["warnings"].append(advice)
    return installed


def uninstall(home: Home) -> service.Service:
    return service.remove(_manager(home), "`ax web`")


def _await_console(home: Home, manager: system.Service) -> None:
    """Wait until `ax web login` would work, since that is the next thing to be run."""
    deadline = time.monotonic() + _START_SECONDS
    while console_address.read(home) is None:
        if time.monotonic() > deadline:
            message = f"{manager.name} is installed, but has not begun to serve."
            raise AxError("service_failed", message, "To see why, run `ax web` with the same options.")
        time.sleep(0.1)


def _manager(home: Home) -> system.Service:
    return system.Service(service.name_suffix(home), "ax-web")
