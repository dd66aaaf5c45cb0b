"""Defines `ax install`, `uninstall`, `skill` and `mcp`, which put ax inside a harness."""

import os

import click

from ax.cli.command import Run, command, owning
from ax.install import Change, guide
from ax.protocol.requests.hosts import Renotify, RequireOwner

_verbose = click.option("--verbose", is_flag=True, help="Show the change to each file.")


@command(example="ax install codex --dry-run")
@click.argument("harness")
@click.option("--dry-run", is_flag=True, help="Show the change, and make none.")
@click.option("--accept-inbound", is_flag=True, help="Lift Claude Code's hold on notices in bypass mode.")
@_verbose
@owning
def install(run: Run, harness: str, dry_run: bool, accept_inbound: bool, verbose: bool) -> None:
    """Add ax's skill, hooks, MCP server and rules to a harness.

    HARNESS is claude, codex, copilot, gemini, opencode or qwen. `ax init` does this for each that it finds.
    """
    _change(run, harness, dry_run, verbose, accept_inbound=accept_inbound)


@command(example="ax uninstall codex")
@click.argument("harness", required=False)
@click.option("--all", "everything", is_flag=True, help="Undo all that `ax init` did, and keep the mail.")
@click.option("--dry-run", is_flag=True, help="Show the change, and make none.")
@_verbose
@owning
def uninstall(run: Run, harness: str | None, everything: bool, dry_run: bool, verbose: bool) -> None:
    """Take ax out of a harness's settings again, or off this machine."""
    if everything == (harness is not None):
        raise click.UsageError("Name one harness, or give --all.")
    if harness is None:
        _uninstall_all(run, dry_run, verbose)
    else:
        _change(run, harness, dry_run, verbose, remove=True)


@command(example="ax skill --harness codex")
@click.option("--harness", help="Add the notes for this harness.")
@click.option("--agent", "name", metavar="NAME", help="Name this mailbox in it.")
def skill(run: Run, harness: str | None, name: str | None) -> None:
    """Print the agent's guide."""
    page = guide.text(harness, name and name[:64])
    run.show({"text": page}, lambda _, __: page.splitlines())


@command(example="claude mcp add ax -- ax mcp")
def mcp(run: Run) -> None:
    """Serve the agent commands as MCP tools, on standard input and output."""
    # The server is long-lived, and would otherwise import this late, when an upgrade may have replaced it.
    import ax.daemon.launch  # noqa: F401
    from ax.mcp import stdin
    from ax.mcp.over_stdio import server

    with stdin.guarded():
        server.run()


def _change(
    run: Run,
    harness: str,
    dry_run: bool,
    verbose: bool,
    *,
    remove: bool = False,
    accept_inbound: bool = False,
) -> None:
    from ax.cli.host import machine_parts

    if not dry_run:
        run.call(RequireOwner())
    with machine_parts.install_errors(run):
        plan = machine_parts.edit_harness(
            harness, os.environ, dry_run=dry_run, remove=remove, accept_inbound=accept_inbound
        )
    if plan.changes and not (dry_run or remove):
        run.call(Renotify(plan.harness))

    changes = [{"path": str(change.path), "diff": change.diff} for change in plan.changes]
    verdict = (
        "Nothing was changed."
        if dry_run or not changes
        else f"{'Removed from' if remove else 'Installed for'} {plan.harness}."
    )
    lines = _diffs(plan.changes) if dry_run or verbose else list(map(_summary, plan.changes))
    data = {
        "harness": plan.harness,
        "dry_run": dry_run,
        "changed": bool(changes) and not dry_run,
        "changes": changes,
        "notes": plan.notes,
    }
    run.show(data, lambda _, __: [*lines, verdict, *plan.notes])


def _uninstall_all(run: Run, dry_run: bool, verbose: bool) -> None:
    from ax.cli.host import machine_parts

    if not dry_run:
        machine_parts.require_owner(run)
    outcome = machine_parts.take_down(run, dry_run=dry_run)
    diffs = _diffs(outcome.changes) if verbose else []
    kept = f"Your mail, keys and peers stay in {run.connection.home.root}."
    lines = [*diffs, *outcome.table(), *outcome.warnings, *outcome.steps]
    outcome.show(run, [*lines, "Nothing was changed." if dry_run else kept])


def _summary(change: Change) -> str:
    verb = "Created" if change.before is None else "Deleted" if change.after is None else "Changed"
    return f"{verb} {change.path}"


def _diffs(changes: list[Change]) -> list[str]:
    return [line for change in changes for line in change.diff.splitlines()]
