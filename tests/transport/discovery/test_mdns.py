"""An announcement from the LAN is checked before it is used."""

import pytest
from zeroconf import ServiceInfo

from crypto.codec import ProtocolError
from transport.discovery.mdns import SERVICE, read_sighting


def sighting(properties, port=7734):
    addresses = ["10.0.0.1", "fe80::1", "fd00::1"]
    return read_sighting(
        ServiceInfo(SERVICE, f"x.{SERVICE}", port=port, properties=properties, parsed_addresses=addresses)
    )


def test_an_announcement_gives_only_addresses_that_can_be_dialled():
    text = {"id": "a" * 32, "name": "box", "instance": "i", "invite": "", "novelty": b"\xff"}
    assert sighting(text).addresses == ("10.0.0.1:7734", "[fd00::1]:7734")
    assert not sighting(text).invitation
    assert sighting(text, port=0).addresses == ()


@pytest.mark.parametrize("text", [b"", b"\xff\xff", {"id": "a" * 32, "name": "\x1b[2J", "instance": "i"}])
def test_a_malformed_announcement_is_refused(text):
    with pytest.raises(ProtocolError):
        sighting(text)
