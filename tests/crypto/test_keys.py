import pytest

from crypto.codec import ProtocolError, shape
from crypto.keys import HostId, HostKey, SigningKey, verify

# RFC 8032, section 7.1, tests 1 to 3: seed, public key, message, signature.
VECTORS = [
    (
        "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
        "",
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
        "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b",
    ),
    (
        "4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb",
        "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c",
        "72",
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00",
    ),
    (
        "c5aa8df43f9f837bedb7442f31dcb7b166d38535076f094b85ce3a2e0b4458f7",
        "fc51cd8e6218a1a38da47ed00230f0580816ed13ba3303ac5deb911548908025",
        "af82",
        "6291d657deec24024827e69c3abe01a30ce548a284743a445e3680d7db5ac3ac"
        "18ff9b538d16f290ae67f760984dc6594a7c15e9716ed28dc027beceea1ec40a",
    ),
]


@pytest.mark.parametrize("vector", VECTORS, ids=["empty", "one byte", "two bytes"])
def test_signatures_match_rfc_8032(vector):
    seed, public, message, signature = map(bytes.fromhex, vector)
    key = SigningKey(seed)
    assert (key.public, key.sign(message)) == (public, signature + message)
    verify(public, signature + message)


def test_no_altered_or_shortened_signature_passes():
    key = SigningKey(bytes(32))
    signed = key.sign(b"text")
    for at in range(len(signed)):
        for forged in signed[:at], signed[:at] + bytes([signed[at] ^ 1]) + signed[at + 1 :]:
            with pytest.raises(ProtocolError):
                verify(key.public, forged)


def test_a_low_order_key_verifies_nothing():
    neutral = b"\x01" + bytes(31)
    with pytest.raises(ProtocolError):
        verify(neutral, neutral + bytes(32) + b"any text at all")


def test_the_id_of_a_key_never_changes():
    assert shape(HostKey(bytes.fromhex(VECTORS[0][0])).id, HostId) == "eh7ddx5bksrgcytl7bkai36se4nxx3kl"


def test_derived_keys_are_stable_and_distinct():
    key, other = HostKey(bytes(32)), HostKey(b"\x01" * 32)
    assert key.mailbox_key("a").public == HostKey(bytes(32)).mailbox_key("a").public
    derived = [key.mailbox_key("a"), key.mailbox_key("b"), other.mailbox_key("a"), key]
    assert len({each.public for each in derived} | {key.sealing_public, other.sealing_public}) == 6
