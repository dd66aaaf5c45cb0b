"""Holds what Linux and macOS share: locks, private files, signals, and starting and ending processes."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NoReturn

from ax_platform.interface import ServiceError

AnyPath = str | os.PathLike[str]

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
"""These signals ask a process to end."""
OWN_GROUP: dict[str, Any] = {"start_new_session": True}
"""These arguments of `subprocess` start a child with no terminal, in a group that `kill_group` can end."""
NO_FOLLOW = os.O_NOFOLLOW
"""This flag of `os.open` refuses a symbolic link."""
NO_WAIT = os.O_NONBLOCK
"""This flag of `os.open` keeps a named pipe from blocking the call."""

_MOST_DESCRIPTORS = 10240  # macOS may refuse more, although it calls the hard limit unlimited.

user_id = os.getuid


def user_name(uid: int) -> str:
    """Return the user's name, or the number if it has none."""
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def login_shell() -> str:
    import pwd

    with contextlib.suppress(KeyError):  # A container may run as a user that has no entry.
        return pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    return "/bin/sh"


@contextlib.contextmanager
def opened(path: AnyPath, *, create: bool = False, within: int | None = None) -> Iterator[int]:
    """Yield a read-only descriptor of a file or folder. A file that this creates is private."""
    descriptor = os.open(path, os.O_RDONLY | NO_WAIT | (os.O_CREAT if create else 0), 0o600, dir_fd=within)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def opened_folder(real: str, *, create: bool = False) -> Iterator[int]:
    """Yield a descriptor to use as `dir_fd`. The path is opened one folder at a time, following no link."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    descriptor = os.open("/", flags)
    try:
        for part in filter(None, real.split("/")):
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            descriptor, parent = os.open(part, flags, dir_fd=descriptor), descriptor
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(path: AnyPath) -> BinaryIO:
    """Open a file to read. Raise `OSError` for a pipe or a device, which may never end, but not /dev/null."""
    with opened(path) as descriptor:
        status = os.fstat(descriptor)
        if not (stat.S_ISREG(status.st_mode) or os.path.samestat(status, os.stat(os.devnull))):
            cause = "It is a folder" if stat.S_ISDIR(status.st_mode) else "It is a pipe or a device"
            raise OSError(errno.EINVAL, f"{cause}, and not a file", os.fspath(path))
        return open(os.dup(descriptor), "rb")


def read_small(path: AnyPath, limit: int = 1 << 20) -> bytes:
    """Return the content of a file that should be small, such as a key, or raise `OSError`."""
    with open_file(path) as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), os.fspath(path))
    return content


def open_stream(path: AnyPath, seconds: float) -> BinaryIO:
    """Open anything to read. A named pipe that has no writer after this many seconds reads as empty."""
    import select

    with opened(path) as descriptor:
        select.select([descriptor], [], [], seconds)
        os.set_blocking(descriptor, True)
        return open(os.dup(descriptor), "rb")


def is_at(status: os.stat_result, path: AnyPath) -> bool:
    """Say whether the path still names this file. A fault that may pass, as on NFS, counts as yes."""
    try:
        return os.path.samestat(status, os.stat(path))
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR)


def raise_descriptor_limit() -> int:
    """Let this process open as many files as it may, within reason, and return how many that is."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if soft == resource.RLIM_INFINITY:
        return wanted
    if soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def lock(descriptor: int, *, wait: bool = True, shared: bool = False) -> bool:
    """Lock a file or folder until its descriptor closes. Without `wait`, return False if it is taken."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def sync(path: AnyPath) -> None:
    """Get a file's content, or a folder's list of names, onto the disk."""
    with opened(path) as descriptor:
        os.fsync(descriptor)


def sync_with_parents(folder: AnyPath) -> None:
    """Sync a folder and those above it, since any of them may be new, and be lost with all that it holds."""
    sync(folder)
    path = os.path.realpath(folder)
    while path != (path := os.path.dirname(path)):
        with contextlib.suppress(OSError):  # This user may be unable to read it, and then did not make it.
            sync(path)


def make_private(path: AnyPath) -> None:
    """Take away all other users' rights to a file, folder or socket."""
    os.chmod(path, 0o700 if os.path.isdir(path) else 0o600)


def is_private(path: AnyPath) -> bool:
    return not os.stat(path).st_mode & 0o077


def exists(pid: int) -> bool:
    """Say whether this user has a process with the pid. One that has ended counts until it is collected."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def ask_to_end(pid: int) -> None:
    """Ask a process to end, and let it run if it is suspended. It may be gone already."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)


def kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def detach() -> None:
    """Go on in a new process and end this one, so that whoever started it has no child to collect."""
    if os.fork():
        os._exit(0)


def kill_group(pid: int) -> None:
    """End a child that was started with `OWN_GROUP`, and all that it has started. It may be gone already."""
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def become(program: str, arguments: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process with the program, or raise `OSError` and leave it as it was."""
    # Python ignores these signals, and the program would inherit that.
    ignored = {one: signal.signal(one, signal.SIG_DFL) for one in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execve(program, list(arguments), variables)
    finally:
        for one, handler in ignored.items():
            signal.signal(one, handler)


def run_service_command(*command: str) -> str:
    """Return the command's output, or raise `ServiceError`."""
    import subprocess

    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
        if not done.returncode:
            return done.stdout
        cause = " ".join(done.stderr.split())
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise ServiceError(f"`{' '.join(command)}` failed: {cause.rstrip('.')}.")
