"""Lists the requests that go into the audit log, and says how each is described there."""

from collections.abc import Callable
from typing import Any

from ax.protocol.requests import access, alerts, archive, control, fleet, hosts, owner, queues, remote
from axd.alerts import targets
from axd.api import order_table
from axd.auditing import Act


def _allow_control(request: remote.AllowControl) -> Act:
    hosts = "every own host" if request.hosts is None else ", ".join(request.hosts) or "this host"
    folders = f", to start in {', '.join(request.folders)}" if request.folders else ""
    return Act("control on", f"from {hosts}{folders}")


def _pause(request: owner.Pause) -> Act:
    return Act("pause" if request.paused else "resume", request.address or request.host, only_refusal=True)


def _prune(request: archive.Prune) -> Act | None:
    """A prune is many requests, and its first stands for it."""
    is_first = not request.after and not request.dry_run
    return Act("prune", f"older than {request.older_than / 86400:g}d") if is_first else None


# Where a secret may have been typed in place of a name, the target is taken from the result.
_TABLE: dict[type[Any], Callable[[Any], Act | None]] = {
    remote.AllowControl: _allow_control,
    remote.ForbidControl: lambda _: Act("control off"),
    owner.Pause: _pause,
    control.Wake: lambda one: Act("wake", f"{one.name} --{one.route}") if one.route else None,
    alerts.AddAlertTarget: lambda one: Act("notify add", targets.masked(one.url), named_by="name"),
    alerts.RemoveAlertTarget: lambda _: Act("notify remove", named_by="name"),
    hosts.Invite: lambda _: Act("peer invite"),
    hosts.Join: lambda _: Act("peer join", named_by="alias"),
    hosts.AddPeer: lambda _: Act("peer add", named_by="alias"),
    hosts.SetPeer: lambda one: Act("peer set", one.host),
    hosts.RemovePeer: lambda one: Act("peer remove", one.host),
    hosts.AddHub: lambda _: Act("hub add", named_by="name"),
    hosts.RemoveHub: lambda _: Act("hub remove", named_by="name"),
    fleet.InviteMember: lambda one: Act("fleet invite", one.replace),
    fleet.MakeJoinToken: lambda _: Act("fleet invite", named_by="id"),
    fleet.JoinFleet: lambda _: Act("fleet join", named_by="fleet"),
    fleet.SetMember: lambda one: Act("fleet set", one.host),
    fleet.RevokeMembers: lambda one: Act("fleet revoke", " ".join(one.hosts)),
    fleet.LeaveFleet: lambda _: Act("fleet leave", named_by="fleet"),
    fleet.RevokeToken: lambda _: Act("token revoke", named_by="id"),
    fleet.RevokeAllTokens: lambda _: Act("token revoke", "--all"),
    access.CreateToken: lambda _: Act("token create", named_by="id"),
    access.MakeLink: lambda _: Act("web login"),
    access.SignIn: lambda one: Act("web login", one.name, named_by="id"),
    queues.CreateQueue: lambda _: Act("queue create", named_by="name"),
    queues.RemoveQueue: lambda _: Act("queue remove", named_by="name"),
    archive.Prune: _prune,
}


def of(request: tuple[Any, ...]) -> Act | None:
    if order := order_table.TABLE.get(type(request).__name__):
        return order.act(request)._replace(only_refusal=True)  # The host that acts records all else.
    describe = _TABLE.get(type(request))
    return describe(request) if describe else None
