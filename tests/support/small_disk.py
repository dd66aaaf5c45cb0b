"""A machine whose `AX_HOME` is on a small tmpfs, which a test can really fill."""

import contextlib
import shlex
import subprocess

from tests.support import needs
from tests.support.machines import eventually


@contextlib.contextmanager
def on_small_disk(machines, name, size):
    """Yield the machine, its disk, which only its own commands see, and a function that starts its daemon."""
    needs.namespaces()
    disk = machines.folder / "disk"
    disk.mkdir()
    script = f'mount -t tmpfs -o size={size} x "$0" && echo && cat'
    mount = [needs.program("unshare"), "-rm", "sh", "-c", script, disk]
    with subprocess.Popen(mount, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        nsenter = [needs.program("nsenter"), f"-t{holder.pid}", "-U", "-m", "--preserve-credentials", "--"]
        # Entering a mount namespace leaves the working folder.
        enter = ["sh", "-c", f'exec {shlex.join(nsenter)} env -C "$PWD" "$@"', "sh"]
        machine = machines.new(name, fresh=True, prefix=enter, AX_HOME=str(disk / "ax"))

        def serve():
            daemon = subprocess.Popen(
                [*enter, machine.bin / "axd"], env=machine.env, stderr=subprocess.DEVNULL
            )
            machine.started.append(daemon)
            eventually(lambda: machine.sh(f"test -S {disk}/ax/axd.sock").returncode == 0)
            return daemon

        yield machine, disk, serve
