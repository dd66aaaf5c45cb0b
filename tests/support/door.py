"""A program that holds a token, and calls a real `ax web` with it."""

import itertools
from urllib.parse import urlencode

from ax.protocol.requests.agents import ShowAgent
from tests.support.machines import eventually

_numbers = itertools.count()


class Program:
    """Calls the API with a token for a new mailbox, made with these flags."""

    def __init__(self, web, *flags):
        self.web = web
        self.name = f"program{next(_numbers)}"
        made = web.machine.ax("token", "create", self.name, *flags)
        self.id, self.token, self.address = made["id"], made["token"], f"{web.machine.name}/{self.name}"

    def request(self, method, path, **more):
        return self.web.request(method, f"/api/v1{path}", token=self.token, **more)

    def get(self, path, **query):
        return self.request("GET", f"{path}?{urlencode(query, doseq=True)}")

    def post(self, path, headers=None, **fields):
        return self.request("POST", path, json=fields or None, headers=headers)

    def unread(self):
        return [header["id"] for header in self.get("/inbox").data["items"]]

    def until_awaiting(self, what):
        """Return once this mailbox waits for "mail" or a "reply" or, with None, for nothing."""
        eventually(lambda: self.web.machine.call(ShowAgent(self.name))["awaits"] == what)
