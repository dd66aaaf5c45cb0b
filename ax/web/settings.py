"""Checks where and how `ax web` is to serve, before anything is started or installed."""

import ipaddress
import re
import socket
import ssl
from typing import NamedTuple

from ax.daemon.console_address import is_local, is_loopback
from ax.protocol.errors import AxError

_LISTEN = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\s]+)):(?P<port>\d{1,5})", re.ASCII)
_URL = re.compile(r"(https?://(?:\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::(\d{1,5}))?)/?", re.ASCII)
_LAST_PORT = 65535


class Settings(NamedTuple):
    listen: str
    url: str | None
    tls_cert: str | None
    tls_key: str | None
    console: bool
    rate_limit: int

    def check(self) -> None:
        """Raise unless this can be served, with no secret crossing a network in the clear."""
        host, _ = self._address()
        url = self._given_url()
        if (self.tls_cert is None) != (self.tls_key is None):
            raise AxError("usage", "--tls-cert and --tls-key go together.", "Give both.")
        if self.tls_cert and self.tls_key:
            _check_certificate(self.tls_cert, self.tls_key)
        is_proxied = url is not None and url.startswith("https:")
        if url and not is_proxied and (self.tls_cert or not is_local(url)):
            raise AxError("web_insecure", f"{url} has no TLS.", "Give --url an https address.")
        if not (is_loopback(host) or self.tls_cert or is_proxied):
            message = f"Other machines can reach {self.listen}, and would send their secrets in the clear."
            hint = "Give --tls-cert and --tls-key, or an https --url for a proxy such as `tailscale serve`."
            raise AxError("web_insecure", message, hint)

    def bind(self) -> socket.socket:
        host, port = self._address()
        try:
            listener = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except (OSError, TypeError) as error:  # A name that cannot be encoded gives a TypeError.
            cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
            hint = "Choose another --listen. If `ax web` runs already, `ax web login` prints a link."
            raise AxError("listen_failed", f"Cannot listen on {self.listen}: {cause}.", hint) from error
        # Connections inherit this. asyncio sets it only on a socket that was made with TCP named outright.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def public_url(self, listener: socket.socket) -> str:
        host, (bound, port, *_) = self._address()[0], listener.getsockname()
        if ipaddress.ip_address(bound).is_unspecified:
            host = socket.gethostname()
        host = f"[{host}]" if ":" in host else host.lower()
        return self._given_url() or f"{'https' if self.tls_cert else 'http'}://{host}:{port}"

    def flags(self) -> list[str]:
        """Return the arguments that give `ax web` these settings."""
        values = {"--url": self.url, "--tls-cert": self.tls_cert, "--tls-key": self.tls_key}
        given = [word for flag, value in values.items() if value for word in (flag, value)]
        given += [] if self.console else ["--no-console"]
        return ["--listen", self.listen, "--rate-limit", str(self.rate_limit), *given]

    def _address(self) -> tuple[str, int]:
        found = _LISTEN.fullmatch(self.listen.strip())
        if not found or int(found["port"]) > _LAST_PORT:
            hint = "Write it as 127.0.0.1:7736 or [::1]:7736."
            raise AxError("usage", f"--listen {self.listen!r} is not HOST:PORT.", hint)
        return found["six"] or found["host"], int(found["port"])

    def _given_url(self) -> str | None:
        if self.url is None:
            return None
        found = _URL.fullmatch(self.url.strip().lower())
        if not found or int(found[2] or 0) > _LAST_PORT:
            hint = "Write it as https://desk.example.ts.net, since ax needs a whole site to itself."
            raise AxError("usage", "--url is not a scheme, a host and perhaps a port, with no path.", hint)
        return found[1]


def _check_certificate(certificate: str, key: str) -> None:
    try:
        # With no password given, OpenSSL would ask for one, which a service cannot answer.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = (
            "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        )
        hint = "Give PEM files, and a key with no passphrase."
        raise AxError("file_error", f"Cannot use {certificate} and {key}: {cause}.", hint) from error
