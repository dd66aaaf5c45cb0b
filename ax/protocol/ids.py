"""Makes random identifiers."""

import os

_BASE32 = b"abcdefghijklmnopqrstuvwxyz234567" * 8
_SHARED_LETTERS = 2


def new_id(prefix: str, length: int = 20) -> str:
    return f"{prefix}_{_letters(length)}"


def new_id_beside(other: str) -> str:
    """Return a new ID that begins as `other` does.

    Such IDs lie together in a store's index. A batch of wholly random ones would rewrite a page for each.
    """
    prefix, _, letters = other.partition("_")
    return f"{prefix}_{letters[:_SHARED_LETTERS]}{_letters(len(letters) - _SHARED_LETTERS)}"


def _letters(count: int) -> str:
    return os.urandom(count).translate(_BASE32).decode()
