"""Defines `ax queue`, which gives each task to one free agent."""

import click

from ax.calls import queues
from ax.cli.command import Duration, Run, acting, command, group, owning, paged
from ax.protocol.requests import Paging
from ax.protocol.requests.queues import CreateQueue, JoinQueue, LeaveQueue, ListQueues, ListTasks, RemoveQueue
from ax.text import mail
from ax.text import queues as render

queue = group("queue", "Share work: each task sent to a queue goes to one agent.", "ax queue list")


@command(group=queue, example="ax queue create reviews --lease 30m --tries 2")
@click.argument("name")
@click.option("--lease", type=Duration(), help="How long a silent taker keeps a task. Default: 10m.")
@click.option("--tries", type=int, metavar="N", help="How often a task is handed out. Default: 3.")
@click.option("--team", metavar="NAME", help="Put it in this team, as a mailbox can be.")
@click.option(
    "--takers", multiple=True, metavar="HOST,HOST", help="Only these hosts may take. Default: your own hosts."
)
@owning
def create(
    run: Run, name: str, lease: float | None, tries: int | None, team: str | None, takers: tuple[str, ...]
) -> None:
    """Make a queue on this host, or replace its settings. `ax send` gives it tasks."""
    hosts = [host.strip() for some in takers for host in some.split(",")]
    if not all(hosts):
        raise click.UsageError("--takers has an empty name. Give hosts, such as localhost,desk.")
    run.show(run.call(CreateQueue(name, lease, tries, team, hosts)), render.created)


@command(group=queue, example="ax queue remove reviews")
@click.argument("name")
@owning
def remove(run: Run, name: str) -> None:
    """Remove a queue of this host. Its unfinished tasks fail, and their senders are told."""
    run.show(run.call(RemoveQueue(name), repeatable=False), render.removed)


@command("list", group=queue, example="ax queue list desk/reviews --all")
@click.argument("address", metavar="[QUEUE]", required=False)
@click.option("--all", "everything", is_flag=True, help="With QUEUE, its finished tasks too.")
@paged
@acting
def list_(run: Run, address: str | None, everything: bool, paging: Paging) -> None:
    """List the queues on every host, or one queue's tasks, oldest first."""
    if address is None:
        run.show(run.call(ListQueues(paging)), render.queues)
    else:
        run.show(run.call(ListTasks(address, everything, paging)), render.tasks)


@command(group=queue, example="ax queue join desk/reviews")
@click.argument("address", metavar="QUEUE")
@acting
def join(run: Run, address: str) -> None:
    """Be woken when you are idle and a task is open."""
    run.show(run.call(JoinQueue(address)), render.joined)


@command(group=queue, example="ax queue leave desk/reviews")
@click.argument("address", metavar="QUEUE")
@acting
def leave(run: Run, address: str) -> None:
    """Stop being woken for a queue. You keep the tasks that you have."""
    run.show(run.call(LeaveQueue(address)), render.left)


@command(group=queue, example="ax queue take desk/reviews --timeout 10m")
@click.argument("address", metavar="QUEUE")
@click.option("--timeout", type=Duration(), help="Default: 0, no limit.")
@click.option("--save-to", metavar="DIR", help="Save attachments here, and text that is too long to show.")
@acting
def take(run: Run, address: str, timeout: float | None, save_to: str | None) -> None:
    """Lease the oldest open task and print it, or block until there is one.

    `ax reply` finishes it. `ax messages mark` fails it with rejected, and gives it back with deferred.
    """
    task = queues.take(run.connection, address, timeout, save_to=save_to, output=run.output)
    run.show_fetched(task, mail.message)
