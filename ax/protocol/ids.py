"""Makes random identifiers."""

import os

_BASE32 = b"abcdefghijklmnopqrstuvwxyz234567" * 8


def new_id(prefix: str, length: int = 20) -> str:
    return f"{prefix}_{os.urandom(length).translate(_BASE32).decode()}"
