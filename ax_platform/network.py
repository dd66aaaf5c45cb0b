"""Asks the operating system about this machine's network interfaces."""

import psutil


def interfaces_down() -> set[str]:
    return {name for name, status in psutil.net_if_stats().items() if not status.isup}
