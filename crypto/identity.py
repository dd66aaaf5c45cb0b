"""Creates and loads a host's key file, a PEM file with its seed and certificate that is written once."""

import base64
import binascii
import os
import re
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ax_platform import system
from crypto.certificates import check_certificate, make_certificate
from crypto.codec import ProtocolError
from crypto.keys import SEED_BYTES, HostKey

KEY_FILE = "host.key"

# These bytes precede the seed in an Ed25519 PKCS #8 key (RFC 8410).
_PKCS8 = bytes.fromhex("302e020100300506032b657004220420")


class DamagedIdentity(Exception):
    """The key file exists and cannot be used. A new key would be a new host, so it is never replaced."""


@dataclass(frozen=True)
class Identity:
    key: HostKey
    certificate: bytes
    path: Path

    @property
    def key_pem(self) -> bytes:
        return _pem("PRIVATE KEY", _PKCS8 + self.key.seed)

    @property
    def certificate_pem(self) -> bytes:
        return _pem("CERTIFICATE", self.certificate)


def create_identity(directory: Path) -> Identity:
    """Make a new host in `directory`. Raises `FileExistsError` if it has one."""
    key = HostKey(secrets.token_bytes(SEED_BYTES))
    identity = Identity(key, make_certificate(key), directory.absolute() / KEY_FILE)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory, prefix=f".{KEY_FILE}.") as draft:
        draft.write(identity.key_pem + identity.certificate_pem)
        draft.flush()
        os.fsync(draft.fileno())
        # A rename would be atomic too, but it would overwrite an existing key.
        os.link(draft.name, identity.path)
    system.sync_with_parents(directory)
    return identity


def load_identity(directory: Path) -> Identity:
    """Load a host's key. Raises `FileNotFoundError` if there is none, or `DamagedIdentity`."""
    path = directory.absolute() / KEY_FILE
    content = system.read_small(path)
    try:
        private = _unpem("PRIVATE KEY", content)
        if not private.startswith(_PKCS8) or len(private) != len(_PKCS8) + SEED_BYTES:
            raise ProtocolError("the private key is not an Ed25519 key")
        key = HostKey(private.removeprefix(_PKCS8))
        certificate = _unpem("CERTIFICATE", content)
        check_certificate(certificate, key.public)
    except ProtocolError as error:
        raise DamagedIdentity(f"{path} is damaged: {error}") from error
    return Identity(key, certificate, path)


def _pem(label: str, der: bytes) -> bytes:
    lines = "\n".join(re.findall(".{1,64}", base64.b64encode(der).decode()))
    return f"-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n".encode()


def _unpem(label: str, content: bytes) -> bytes:
    block = re.search(f"(?ms)^-----BEGIN {label}-----\r?\n(.*?)^-----END {label}-----\r?$".encode(), content)
    if block is None:
        raise ProtocolError(f"it holds no {label.lower()}")
    try:
        return base64.b64decode(b"".join(block[1].split()), validate=True)
    except binascii.Error as error:
        raise ProtocolError(f"the {label.lower()} is not valid base64") from error
