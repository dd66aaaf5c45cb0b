"""Reads and checks `config.toml`, and the environment variables that override it."""

import socket
import tomllib
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from ax.protocol import durations
from ax.protocol.errors import AxError
from ax_platform import system
from registry import names
from transport.endpoints import parse_endpoint

DEFAULT_PORT = 7734
_SHORTEST_PRUNE_AFTER = 3600
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


class Config(msgspec.Struct, frozen=True):
    name: str = ""
    listen: str | int | None = None
    mdns: bool = True
    auto_setup: bool = False
    collisions: bool = True
    wake_burst: Annotated[int, Meta(ge=1)] = 30
    wake_interval: Annotated[float, Meta(gt=0, le=86400)] = 30
    max_started: Annotated[int, Meta(ge=1)] = 16
    quota_messages: Annotated[int, Meta(ge=1)] = 100_000
    quota_bytes: Annotated[int, Meta(ge=1)] = 2 * 1024**3
    # The largest message has to fit within this quota.
    quota_carried: Annotated[int, Meta(ge=32 * 1024**2)] = 256 * 1024**2
    quota_waste: Annotated[int, Meta(ge=1)] = 256 * 1024**2
    prune_after: object = None  # Any value is let in, so that `prune_seconds` can say what to write instead.

    @property
    def prune_seconds(self) -> float | None:
        """Return how long finished mail is kept, or None if it is kept until the owner prunes it."""
        if self.prune_after is None:
            return None
        written = str(self.prune_after).strip()
        seconds = durations.seconds(written)
        if seconds is None:
            fault = "is not a duration"
        elif not written[-1].isalpha():  # As seconds, a number that was meant as days would delete too much.
            fault = "has no unit"
        elif seconds < _SHORTEST_PRUNE_AFTER:
            fault = "is less than an hour"
        else:
            return seconds
        raise ValueError(f'prune_after {fault}. Write one such as "30d" or "12h", or none to keep all mail')

    @property
    def endpoint(self) -> tuple[str, int] | None:
        """Return where the owner chose to listen, if anywhere. A bare port is on every interface."""
        if self.listen is None:
            return None
        text = str(self.listen).strip()
        if text.removeprefix(":").isdecimal():
            return "", parse_endpoint(f"localhost:{text.removeprefix(':')}", listening=True)[1]
        return parse_endpoint(text, listening=True)


def load(path: str, env: Mapping[str, str]) -> Config:
    config = _checked(path, _read(path))
    for key in ("name", "listen", "mdns"):
        variable = f"AX_{key.upper()}"
        if text := env.get(variable, "").strip():
            value = _SWITCH.get(text.lower(), text) if key == "mdns" else text
            config = _checked(variable, msgspec.structs.asdict(config) | {key: value})
    hostname = names.derive(socket.gethostname().partition(".")[0], "host")
    return msgspec.structs.replace(config, name=config.name.lower() or hostname)


def _read(path: str) -> dict[str, object]:
    try:
        table = tomllib.loads(system.read_small(path).decode("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        raise _invalid(path, "it is not saved as UTF-8") from error
    except OSError as error:
        raise _invalid(path, error.strerror) from error
    except tomllib.TOMLDecodeError as error:
        raise _invalid(path, f'{error}. If the value there is text, it needs quotes, as in "30d"') from error
    except (ValueError, RecursionError) as error:
        raise _invalid(path, error) from error
    values = {key.lower(): value for key, value in table.items()}
    if len(values) < len(table):
        raise _invalid(path, "a setting is given twice, in different letter case")
    for key in values.keys() - Config.__struct_fields__:
        known = names.near(key, Config.__struct_fields__) or Config.__struct_fields__
        raise _invalid(path, f"there is no setting {key!r} (did you mean {', '.join(known)}?)")
    return values


def _checked(source: str, values: dict[str, object]) -> Config:
    try:
        config = msgspec.convert(values, Config, strict=False)
        if config.name:
            names.parse(config.name)
        _ = config.endpoint, config.prune_seconds
    except names.InvalidName as error:
        raise _invalid(source, f"{error} {names.GRAMMAR}") from error
    except ValueError as error:
        raise _invalid(source, str(error).replace("$.", "")) from error
    return config


def _invalid(source: str, cause: object) -> AxError:
    message = f"Cannot use {source}: {str(cause).rstrip('.')}."
    return AxError("invalid_config", message, "Correct it or remove it, then run the command again.")
