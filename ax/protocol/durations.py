"""Reads a duration as the command line and `config.toml` write it."""

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(text: str) -> float | None:
    """Return the length of a duration such as 90, 90s, 10m, 2h or 3d, or None for any other text."""
    written = text.strip().lower()
    number = written[:-1] if written[-1:] in _UNITS else written
    if not number.replace(".", "", 1).isdecimal() or len(number) > 12:
        return None
    return float(number) * _UNITS.get(written[-1], 1)
