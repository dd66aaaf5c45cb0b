"""Says where things are under `AX_HOME`. `ax-hook` loads this, so what is rarely needed is imported late."""

import os

_LONGEST_SOCKET_PATH = 103  # This is the limit on macOS. Linux allows 107.


class Home:
    def __init__(self, root: "str | os.PathLike[str] | None" = None) -> None:
        self.root = os.path.realpath(os.path.expanduser(root or os.environ.get("AX_HOME") or "~/.ax"))
        self.config = os.path.join(self.root, "config.toml")
        self.store = os.path.join(self.root, "store.db")
        self.files = os.path.join(self.root, "files")
        self.log = os.path.join(self.root, "axd.log")
        self.lock = os.path.join(self.root, "axd.lock")
        self.start_lock = os.path.join(self.root, "start.lock")

    def create(self) -> None:
        os.makedirs(self.root, mode=0o700, exist_ok=True)

    @property
    def socket(self) -> str:
        path = os.path.join(self.root, "axd.sock")
        return path if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH else self._short_socket()

    @property
    def fingerprint(self) -> str:
        import hashlib

        return hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]

    def _short_socket(self) -> str:
        from ax_platform.for_hook import short_folder

        folder, private = short_folder()
        if not private:
            from ax.protocol.errors import AxError

            raise AxError(
                "daemon_unavailable",
                f"AX_HOME is too long for a socket's path, and {folder} is not private to you.",
                "Remove that folder, or choose a shorter AX_HOME.",
                retry="after_fix",
            )
        return f"{folder}/{self.fingerprint}.sock"
