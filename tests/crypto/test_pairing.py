"""The pairing exchange gives both sides the same keys only if their codes match."""

import pytest

from crypto.codec import ProtocolError
from crypto.pairing import Exchange, WrongCode

CODE = "417-acorn-zebra-fox-otter-plum"


def agreed(code=CODE, certificate=b"certificate"):
    joiner, inviter = Exchange("joiner", code, certificate), Exchange("inviter", CODE, b"certificate")
    joiner.agree(inviter.opening)
    inviter.agree(joiner.opening)
    return joiner, inviter


def test_the_same_code_opens_each_others_messages():
    joiner, inviter = agreed()
    for sender, receiver in (joiner, inviter), (inviter, joiner), (joiner, inviter):
        assert receiver.unseal(sender.seal(b"card")) == b"card"


@pytest.mark.parametrize("difference", [{"code": CODE.replace("fox", "frog")}, {"certificate": b"a relay's"}])
def test_another_code_or_certificate_opens_nothing(difference):
    joiner, inviter = agreed(**difference)
    with pytest.raises(WrongCode):
        inviter.unseal(joiner.seal(b"card"))


def test_a_message_cannot_be_reflected_replayed_or_emptied():
    joiner, inviter = agreed()
    box = joiner.seal(b"card")
    inviter.unseal(box)
    for side, message in (joiner, box), (inviter, box), (inviter, b""):
        with pytest.raises(WrongCode):
            side.unseal(message)


def test_a_malformed_opening_is_a_protocol_error():
    inviter = Exchange("inviter", CODE, b"")
    low_order = [b"A\x01" + bytes(31), b"A" + bytes(32)]
    for opening in b"", b"A", b"A" + b"\xff" * 32, inviter.opening, b"A" + inviter.opening[1:], *low_order:
        with pytest.raises(ProtocolError):
            inviter.agree(opening)
