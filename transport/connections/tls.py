"""Sets up TLS 1.3 between pinned certificates, and sends and receives frames over it."""

import contextlib
import os
import socket
import ssl
from collections.abc import Iterable, Iterator
from typing import Self

import trio

from crypto.identity import Identity
from transport.connections.frames import MAX_OPENING_FRAME, Frame, FrameBuffer, pack
from transport.errors import LinkClosed

# This limits what comes before a link or a pairing, which is the handshake and the first frames.
OPENING_SECONDS = 10

# Writes are cut to this size, because OpenSSL's buffer grows to the largest write and never shrinks. A full
# frame of mail fits in one.
_WRITE_BYTES = 400 * 1024


class UnknownCertificate(LinkClosed):
    """The other side holds a key that is not trusted here."""


def server_context(identity: Identity, trusted: Iterable[bytes]) -> ssl.SSLContext:
    # A certificate is optional, because a joiner has none that this host knows. One that is shown must be
    # trusted.
    context = _context(ssl.PROTOCOL_TLS_SERVER, ssl.CERT_OPTIONAL)
    context.num_tickets = 0  # A resumed session would skip the certificates.
    _load(context, identity)
    for certificate in trusted:
        context.load_verify_locations(cadata=certificate)
    return context


def client_context(identity: Identity, trusted: bytes) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, ssl.CERT_REQUIRED)
    _load(context, identity)
    context.load_verify_locations(cadata=trusted)
    return context


def joiner_context() -> ssl.SSLContext:
    """Return a context that trusts anyone and shows no certificate, since pairing proves both sides."""
    return _context(ssl.PROTOCOL_TLS_CLIENT, ssl.CERT_NONE)


def _context(protocol: int, verify: ssl.VerifyMode) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = verify
    return context


def _load(context: ssl.SSLContext, identity: Identity) -> None:
    """Load the host's key through pipes, because `ssl` takes only paths.

    The key file's own path will not do, since the file may have changed after it was checked.
    """
    with _piped(identity.certificate_pem) as certificate, _piped(identity.key_pem) as key:
        context.load_cert_chain(certificate, key)


@contextlib.contextmanager
def _piped(content: bytes) -> Iterator[str]:
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "wb") as stream:
            stream.write(content)  # This cannot block, since the content is far less than a pipe holds.
        yield f"/dev/fd/{source}"


class Connection:
    """Carries frames over TLS. However the stream ends, its methods raise `LinkClosed`."""

    def __init__(self, stream: trio.abc.Stream, context: ssl.SSLContext) -> None:
        self.frames = FrameBuffer()
        self.certificate: bytes | None = None
        if isinstance(stream, trio.SocketStream):
            # trio lets the kernel hold only 16 KiB unsent, so a link would stand still during each store job.
            with contextlib.suppress(AttributeError, OSError):  # Not every build of Python has the option.
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _WRITE_BYTES)
        # Frames carry their length, so TLS's own goodbye adds nothing, and waiting for it could hang.
        self._tls = trio.SSLStream(
            stream, context, server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER, https_compatible=True
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def handshake(self) -> None:
        try:
            await self._tls.do_handshake()
        except trio.BrokenResourceError as error:
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                raise UnknownCertificate("its certificate is not trusted") from error
            raise LinkClosed("the TLS handshake failed") from error
        self.certificate = self._tls.getpeercert(binary_form=True)

    async def send(self, frame: Frame) -> None:
        data = memoryview(pack(frame))
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                await self._tls.send_all(data[start : start + _WRITE_BYTES])
        except trio.BrokenResourceError as error:
            raise LinkClosed("the connection broke") from error

    async def receive(self) -> Frame:
        """Return the next frame, within the small size limit that applies until a link is up."""
        while (frame := self.frames.pop(MAX_OPENING_FRAME)) is None:
            await self.fill()
        return frame

    async def fill(self) -> None:
        """Wait for more bytes, and add them to `frames`."""
        try:
            data = await self._tls.receive_some()
        except trio.BrokenResourceError as error:
            raise LinkClosed("the connection broke") from error
        if not data:
            raise LinkClosed("the other side closed the connection")
        self.frames.feed(data)

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._tls.transport_stream)
