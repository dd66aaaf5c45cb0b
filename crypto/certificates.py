"""Makes the X.509 certificate that carries a host's key into TLS, and checks those of other hosts."""

import ssl
from datetime import UTC, datetime

from crypto.codec import ProtocolError
from crypto.keys import HostKey, host_id, verify

# These are the DER bytes of the fields that are the same in every host's certificate. Comparing bytes spares
# the daemon from loading `cryptography`.
_ED25519 = bytes.fromhex("300506032b6570")
_COMMON_NAME = bytes.fromhex("302b312930270603550403 0c20")
_PUBLIC_KEY = bytes.fromhex("302a300506032b6570 032100")
_ALWAYS_VALID = b"\x30\x20" + b"\x17\x0d700101000000Z" + b"\x18\x0f99991231235959Z"
_SIGNATURE = bytes.fromhex("034100")


def make_certificate(key: HostKey) -> bytes:
    """Make the key's certificate. The same key always gives the same bytes, valid whatever the clock says."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding

    private = Ed25519PrivateKey.from_private_bytes(key.seed)
    # OpenSSL finds a trust anchor by its subject, so hosts that shared one would hide each other.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, key.id)])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=private.public_key(),
        serial_number=1,
        not_valid_before=datetime(1970, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),
    ).add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    return builder.sign(private, None).public_bytes(Encoding.DER)


def check_certificate(certificate: bytes, public: bytes) -> None:
    """Raise `ProtocolError` unless this is `public`'s own certificate, fit to be a trust anchor."""
    body, algorithm, signature = _fields(certificate, 3)
    _version, _serial, _algorithm, issuer, validity, subject, key, _extensions = _fields(body, 8)
    if key != _PUBLIC_KEY + public:
        raise ProtocolError("the certificate is for another key")
    if not issuer == subject == _COMMON_NAME + host_id(public).encode():
        raise ProtocolError("the certificate does not name its host")
    if validity != _ALWAYS_VALID:
        raise ProtocolError("the certificate is not valid from 1970 to 9999")
    if algorithm != _ED25519 or not signature.startswith(_SIGNATURE):
        raise ProtocolError("the certificate is not signed with Ed25519")
    verify(public, signature.removeprefix(_SIGNATURE) + body)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except ssl.SSLError as error:
        raise ProtocolError("TLS cannot load the certificate") from error


def _fields(sequence: bytes, count: int) -> list[bytes]:
    """Split one DER sequence into exactly `count` whole elements."""
    position, end = _content(sequence, 0)
    fields = []
    while position < end:
        _, after = _content(sequence, position)
        fields.append(sequence[position:after])
        position = after
    if end != len(sequence) or len(fields) != count:
        raise ProtocolError("the certificate is malformed")
    return fields


def _content(data: bytes, element: int) -> tuple[int, int]:
    """Return where the content of the DER element at offset `element` starts and ends."""
    start = element + 2
    length = int.from_bytes(data[element + 1 : start])
    if length & 0x80:
        digits = length & 0x7F
        length = int.from_bytes(data[start : start + digits])
        start += digits
    if start + length > len(data):
        raise ProtocolError("the certificate is cut short")
    return start, start + length
