"""Lists the calls that a page makes by name, with JSON fields. Most are one request of the daemon's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import segno
from pydantic import TypeAdapter, ValidationError

from ax.calls import mail, starting
from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.requests import access, fleet, hosts, owner, queues, remote
from ax.protocol.requests.mail import Cancel, Draft, Retry, Send
from ax.web.console import markdown

T = TypeVar("T")


class Write(NamedTuple):
    """Send as the owner. The page chooses the ID, so that a second try stores nothing new."""

    id: str
    to: str
    text: str
    answers: str | None = None
    request: bool = False


class Start(NamedTuple):
    agent: remote.StartAgent
    text: str | None = None


ORDERS = (
    *(remote.Approve, remote.Deny, remote.AnswerPrompt),
    *(remote.TailAgent, remote.AbortAgent, remote.StopAgent, Start),
    *(Retry, owner.Pause),
)
"""These are never repeated, since a lost answer may hide that they were carried out."""
_OTHERS = (
    *(access.SignIn, access.Identify, fleet.ListTokens, fleet.RevokeToken),
    *(Write, Cancel, owner.ReadFeed, owner.ClearFeed),
    *(owner.Log, owner.LogThread, owner.ReadContents, owner.ReadFile),
    *(fleet.ListMembers, fleet.RevokeMembers, hosts.ListHubs, hosts.CheckHealth),
    *(remote.ShowControl, remote.Audit, queues.ListQueues, queues.ListTasks),
)
_BY_NAME: dict[str, type[Any]] = {kind.__name__: kind for kind in (*ORDERS, *_OTHERS)}

_adapter: Callable[..., TypeAdapter[Any]] = functools.cache(TypeAdapter)


def named(name: str) -> type[Any]:
    if name not in _BY_NAME:
        raise AxError("usage", "The console has no such call.", "Reload the page, in case ax was upgraded.")
    return _BY_NAME[name]


def parse(kind: type[T], body: bytes) -> T:
    try:
        parsed: T = _adapter(kind).validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise AxError("usage", f"{kind.__name__} cannot take {where[:100]}: {first['msg']}.") from None
    return parsed


def make(connection: Connection, asked: Any) -> Any:
    """Make the call, and add to each message's text the tree that a page draws."""
    match asked:
        case Write():
            return mail.send(connection, Send([Draft(**asked._asdict())], owner=True))[0]
        case Start():
            return starting.start(connection, asked.agent, asked.text)
        case owner.ReadFeed():
            page = connection.call(asked)
            return {**page, "items": [_with_tree(item) for item in page["items"]]}
        case owner.ReadContents():
            return [content and _with_tree(content) for content in connection.call(asked)]
    return connection.call(asked, repeatable=type(asked) not in ORDERS)


def _with_tree(content: dict[str, Any]) -> dict[str, Any]:
    tree = markdown.tree(content.pop("body"))
    return {**content, "tree": tree}


def shareable(link: access.Link, public_url: str) -> dict[str, str]:
    """Return a sign-in link as a URL, and as a picture of that for another device's camera."""
    url = f"{public_url}/#login={link['secret']}"
    picture = segno.make_qr(url).svg_data_uri(light="white", omitsize=True)
    return {"url": url, "picture": picture, "expires_at": link["expires_at"]}
