"""Defines the requests by which a browser signs in, and their results."""

from typing import NamedTuple, TypedDict


class MakeLink(NamedTuple):
    """Make the secret of a sign-in link."""


class Link(TypedDict):
    secret: str
    expires_at: str


class SignIn(NamedTuple):
    """Use up the link whose secret the caller presents, and become a device of this name."""

    name: str


class Device(TypedDict):
    id: str
    name: str
    secret: str


class Identify(NamedTuple):
    """Say what the caller's secret stands for."""


class Identity(TypedDict):
    id: str
    kind: str
    name: str
    host: str
