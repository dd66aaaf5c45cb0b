"""Defines `ax web`, which serves the console and the door for programs, and its service and sign-in links."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, cast

import click
from click.core import ParameterSource

from ax import text
from ax.calls.connection import absolute
from ax.cli import repeated_flags
from ax.cli.command import Run, command, is_person, options, write
from ax.daemon import console_address, web_service
from ax.protocol.errors import AxError
from ax.protocol.requests.access import MakeLink
from ax.protocol.requests.fleet import RequirePerson
from ax.protocol.requests.hosts import ListHubs

if TYPE_CHECKING:
    from ax.web.settings import Settings


class Served(TypedDict):
    url: str
    login_url: str | None
    expires_at: str | None


def _with_settings(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say how to serve, which reach the command as one argument, `settings`."""

    @options(
        click.option(
            "--listen", metavar="HOST:PORT", default="127.0.0.1:7736", help="Default: 127.0.0.1:7736."
        ),
        click.option("--url", metavar="PUBLIC_URL", help="The address that browsers and programs use."),
        click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this PEM certificate."),
        click.option("--tls-key", metavar="FILE", help="The certificate's private key."),
        click.option("--no-console", is_flag=True, help="Serve only programs, and no page."),
        click.option(
            "--rate-limit",
            type=click.IntRange(1, 10**6),
            default=50,
            metavar="N",
            help="Requests a second for each token. Default: 50.",
        ),
    )
    @functools.wraps(function)
    def wrapper(
        run: Run,
        listen: str,
        url: str | None,
        tls_cert: str | None,
        tls_key: str | None,
        no_console: bool,
        rate_limit: int,
        **others: Any,
    ) -> None:
        from ax.web.settings import Settings

        certificate, key = (absolute(path) if path else None for path in (tls_cert, tls_key))
        settings = Settings(listen, url, certificate, key, not no_console, rate_limit)
        settings.check()
        function(run, settings, **others)

    return wrapper


class _ServingGroup(repeated_flags.Group):
    """This group is a command too, which runs when none of those below it is named."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(invoke_without_command=True, subcommand_metavar="[COMMAND]", **settings)


@command("web", example="ax web --url https://desk.example.ts.net", cls=_ServingGroup)
@_with_settings
@click.option("--as-service", is_flag=True, hidden=True)
def _serve(run: Run, settings: Settings, as_service: bool) -> None:
    """Serve the console for browsers, and HTTP and MCP for programs.

    It prints a link that signs one browser in, and runs until it is interrupted.
    """
    context = click.get_current_context()
    if context.invoked_subcommand:
        given = {
            name for name in context.params if context.get_parameter_source(name) != ParameterSource.DEFAULT
        }
        if given - {"form"}:
            raise click.UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    # Either request starts the daemon, or replaces an older one. The first also keeps an agent from
    # choosing where the person's links and notifications lead.
    run.call(RequirePerson() if settings.console else ListHubs())
    with settings.bind() as listener, contextlib.ExitStack() as stack:
        from ax.web import serving

        url = settings.public_url(listener)

        def greet() -> None:
            if settings.console:
                stack.enter_context(console_address.announced(run.connection.home, url))
            has_link = settings.console and not as_service
            _show(run, _with_link(run, url) if has_link else Served(url=url, login_url=None, expires_at=None))
            run.connection.close()

        serving.serve(run.connection.home, settings, listener, greet)


web = cast(click.Group, _serve)


@command(group=web, example="ax web login")
def login(run: Run) -> None:
    """Print a fresh sign-in link for the running console."""
    run.call(RequirePerson())
    if (url := console_address.read(run.connection.home)) is None:
        hint = "Run `ax web`, which prints a link, or keep it running with `ax web install`."
        raise AxError("web_not_running", "No `ax web` serves the console here.", hint)
    _show(run, _with_link(run, url))


@command(group=web, example="ax web install --url https://desk.example.ts.net")
@_with_settings
def install(run: Run, settings: Settings) -> None:
    """Run it as a systemd or launchd service, which prints no link."""
    run.call(RequirePerson())
    home = run.connection.home
    installed = web_service.install(home, settings.flags(), check_port=lambda: settings.bind().close())
    steps = ["To sign a browser in: ax web login"] if settings.console else []
    run.show(installed, lambda done, _: [f"Installed {done['path']}", *done["warnings"], *steps])


@command(group=web, example="ax web uninstall")
def uninstall(run: Run) -> None:
    """Stop and remove the service. Devices and tokens stay valid until they are revoked."""
    run.show(
        web_service.uninstall(run.connection.home),
        lambda done, _: ["`ax web` has no service now.", *done["warnings"]],
    )


def _with_link(run: Run, url: str) -> Served:
    link = run.call(MakeLink())
    return {"url": url, "login_url": f"{url}/#login={link['secret']}", "expires_at": link["expires_at"]}


def _show(run: Run, served: Served) -> None:
    run.show(served, _described)
    if served["login_url"] and not (run.as_json or console_address.is_local(served["url"])):
        write(_qr_code(served["login_url"]))


def _described(served: Served, _: text.Command) -> list[str]:
    if served["login_url"] is None:
        return [f"Serving {served['url']}"]
    return [
        f"The console is at {served['url']}",
        "This link signs one browser in, once, within ten minutes:",
        served["login_url"],
    ]


def _qr_code(url: str) -> str:
    import segno

    drawn = io.StringIO()
    segno.make(url, error="L").terminal(drawn, compact=True, border=2)
    lines = drawn.getvalue().splitlines()
    if is_person(sys.stdout):  # The blocks are the light squares, so a light terminal would invert the code.
        lines = [click.style(line, fg="bright_white", bg="black") for line in lines]
    return "".join(f"{line}\n" for line in lines)
