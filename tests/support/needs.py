"""What a test needs from the machine. A missing need skips the test, except in CI, where it fails it."""

import functools
import os
import shutil
import subprocess

import pytest

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def program(name):
    return shutil.which(name, path=PATH) or missing(f"{name} is not installed")


@functools.cache
def _can_unshare():
    return subprocess.run([program("unshare"), "-rn", "true"], capture_output=True).returncode == 0


def namespaces():
    program("ip")
    program("nsenter")
    if not _can_unshare():
        missing("network namespaces are not available: `unshare -rn true` fails")
