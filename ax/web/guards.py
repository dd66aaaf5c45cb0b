"""Keeps other sites out: it checks each request's Host and Origin, and tells browsers what a page may do."""

import contextlib
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ax.protocol.errors import AxError
from ax.web.gateway import failure

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "manifest-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = [
    (b"content-security-policy", "; ".join(_POLICY).encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    # With `no-referrer`, some browsers would send `Origin: null` with the console's own requests.
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]

_Site = tuple[str, str | None, int | None]


class Guards:
    """Wraps the whole application, so that no route can be reached around it."""

    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app = app
        self._url = url
        self._public = _site(url)
        self._public_scheme = urlsplit(url).scheme

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (failure(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> AxError | None:
        """Any name but the public one could be another site's, pointed at this machine by its DNS."""
        headers, (address, port) = Headers(scope=scope), scope["server"]
        host, origin = headers.get("host", ""), headers.get("origin")
        direct = _site(f"{scope['scheme']}://{host}")
        is_direct = direct in [(scope["scheme"], name, port) for name in (address, "localhost")]
        if not is_direct and _site(f"{self._public_scheme}://{host}") != self._public:
            hint = "Use the address that `ax web` printed, or give this one to `ax web --url`."
            return AxError("forbidden", f"This server does not answer as {host[:200]!r}.", hint)
        if origin is not None and _site(origin) not in (self._public, *([direct] if is_direct else ())):
            message = f"A page of {origin[:200]!r} may not call this server."
            return AxError("forbidden", message, "Call it from a program, which sends no Origin.")
        return None


def _site(url: str) -> _Site | None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.username is None:
            return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    return None
