"""Stores typed values as JSON in text columns."""

import logging
from typing import Any

import msgspec
from sqlalchemy import Dialect, Text, TypeDecorator

log = logging.getLogger(__name__)


def as_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


class Json(TypeDecorator[Any]):
    """Stores a typed value as JSON text.

    If `if_damaged` is given, it replaces a value that cannot be read, so that one bad row fails no query.
    """

    impl = Text
    cache_ok = True

    def __init__(self, kind: Any, if_damaged: Any = None) -> None:
        super().__init__()
        self.kind = kind
        self.if_damaged = if_damaged
        self._decoder = msgspec.json.Decoder(kind)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return as_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self.parse(value)

    def parse(self, text: str) -> Any:
        try:
            return self._decoder.decode(text)
        except (msgspec.DecodeError, TypeError):
            if self.if_damaged is None:
                raise
            log.error("the store holds a damaged %s", self.kind.__name__)
            return self.if_damaged
