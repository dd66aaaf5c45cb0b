"""Sealing bytes between two hosts, so that whoever holds them on the way can neither read nor change them.

A box rather than a sealed box: it also proves its sender, which covers what travels beside the signed
records, and it costs one key agreement for each peer and not for each parcel.
"""

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from crypto.cards import Card
from crypto.codec import ProtocolError
from crypto.keys import HostKey


class Seal:
    def __init__(self, own: HostKey, other: Card) -> None:
        self._box = Box(PrivateKey(own.sealing_secret), PublicKey(other.sealing_key))
        # Both directions share one key. Without these, a host's own parcel could be passed off as an answer.
        self._outward = f"ax-parcel:{own.id}:{other.id}\n".encode()
        self._inward = f"ax-parcel:{other.id}:{own.id}\n".encode()

    def close(self, plain: bytes) -> bytes:
        return bytes(self._box.encrypt(self._outward + plain))

    def open(self, sealed: bytes) -> bytes:
        try:
            plain = self._box.decrypt(sealed)
        except CryptoError as error:
            raise ProtocolError("its seal is broken") from error
        if not plain.startswith(self._inward):
            raise ProtocolError("it was sealed for another host")
        return plain[len(self._inward) :]
