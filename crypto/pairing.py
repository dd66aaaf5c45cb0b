"""Turns a spoken code into keys with SPAKE2, and seals the rest of a pairing with them. It does no I/O.

Each side sends `opening`, passes the other's to `agree`, and from then on uses `seal` and `unseal`. The
joiner seals first. So the inviter says nothing that depends on the code until it has judged the guess, and
each guess is counted.
"""

import hashlib
import hmac
from typing import Literal

from nacl import bindings
from nacl.exceptions import CryptoError

from crypto.codec import ProtocolError

Role = Literal["joiner", "inviter"]


class WrongCode(ProtocolError):
    """The two sides hold different codes, or someone stands between them."""


class Exchange:
    def __init__(self, role: Role, code: str, certificate: bytes) -> None:
        """Begin the exchange. `certificate` is the inviter's, as TLS showed it.

        It goes into the keys, so pairing fails if someone in between ends TLS with another certificate.
        """
        # spake2 loads `cryptography`, which a daemon that is not pairing has no use for.
        from spake2 import SPAKE2_A, SPAKE2_B

        side = SPAKE2_A if role == "joiner" else SPAKE2_B
        self._spake = side(code.encode(), idA=b"ax pairing 1", idB=hashlib.sha256(certificate).digest())
        self._role = role
        self._other: Role = "inviter" if role == "joiner" else "joiner"
        self._sealed = self._unsealed = 0
        self._secret: bytes | None = None
        self.opening: bytes = self._spake.start()

    def agree(self, opening: bytes) -> None:
        side, point = opening[:1], opening[1:]
        # These are checked here because spake2 raises a different type of exception for each.
        if (
            side != (b"B" if self._role == "joiner" else b"A")
            or len(point) != 32
            or point == self.opening[1:]
            or not bindings.crypto_core_ed25519_is_valid_point(point)
        ):
            raise ProtocolError("the pairing exchange is malformed")
        self._secret = self._spake.finish(opening)

    def seal(self, message: bytes) -> bytes:
        self._sealed += 1
        return bindings.crypto_secretbox_easy(message, self._sealed.to_bytes(24), self._key(self._role))

    def unseal(self, box: bytes) -> bytes:
        self._unsealed += 1
        try:
            return bindings.crypto_secretbox_open_easy(
                box, self._unsealed.to_bytes(24), self._key(self._other)
            )
        except CryptoError as error:
            raise WrongCode("the codes differ") from error

    def _key(self, speaker: Role) -> bytes:
        assert self._secret is not None, "agree() comes first"
        return hmac.digest(self._secret, f"ax pairing {speaker}".encode(), "sha256")
