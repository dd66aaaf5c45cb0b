import asyncio

import pytest
from starlette.requests import Request

from ax.protocol.errors import AxError
from ax.web import gateway


def test_a_body_that_stops_arriving_is_given_up(monkeypatch):
    monkeypatch.setattr(gateway, "_STALL_SECONDS", 0)
    request = Request({"type": "http", "headers": []}, receive=asyncio.Event().wait)
    with pytest.raises(AxError, match="stopped arriving"):
        asyncio.run(gateway.read_body(request))
