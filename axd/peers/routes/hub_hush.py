"""Defines the statements of a hush: a moment in which a host is not notified, because it is about to collect.

PostgreSQL wakes every listening connection of a database for a notification, whatever its channel. In a large
hub that costs far more than all else that a parcel needs. So a host that has just sent mail hushes while the
receipts come in, and then collects them in one go.

Each host has two advisory locks, and nobody ever waits for either. The host holds `hushed` during a hush.
Whoever stores a parcel for it shares `arriving` until the commit, so that the host can tell whether an
unannounced parcel may yet appear. ax 0.2 takes neither lock, and so always notifies and is always notified.
"""

import hashlib

from sqlalchemy import BigInteger, Boolean, bindparam, case, false, func, select

_hushed, _arriving = bindparam("hushed", type_=BigInteger), bindparam("arriving", type_=BigInteger)
_nobody_hushes = func.pg_try_advisory_xact_lock_shared(_hushed, type_=Boolean)

# These use CASE since the order of the calls matters, and AND promises none.
IS_TO_BE_TOLD = case((func.pg_try_advisory_xact_lock_shared(_arriving), _nobody_hushes), else_=True)
_is_over = case((_nobody_hushes, func.pg_try_advisory_xact_lock(_arriving)), else_=false())

BEGIN = select(func.pg_try_advisory_lock(_hushed))
IS_OVER = select(_is_over)
END = select(case((func.pg_advisory_unlock(_hushed), _is_over)))


def locks(schema: str, host: str) -> dict[str, int]:
    """Return the keys of a host's locks. They have 64 bits, since hosts that shared one would miss mail."""
    digest = hashlib.sha256(f"{schema} {host}".encode()).digest()
    return {
        "hushed": int.from_bytes(digest[:8], signed=True),
        "arriving": int.from_bytes(digest[8:16], signed=True),
    }
