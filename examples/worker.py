"""Work for a queue: give each task's text to a command, and answer with what that prints.

    ax agent setup --name counter
    python worker.py desk/counts wc -w

A task fails if the command does. If the worker is interrupted or breaks, its task goes to the next taker.
"""

import argparse
import contextlib
import subprocess
import sys

import ax


def do(client: ax.Client, task: ax.Message, command: list[str]) -> None:
    # The sender's text is only ever the command's input, and never a part of the command.
    done = subprocess.run(
        command, input=task["body"], capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode == 0:
        client.reply(task["id"], done.stdout.strip() or "Done.")
    else:
        client.mark(task["id"], "rejected", done.stderr.strip()[-1000:] or f"Exit status {done.returncode}.")


def work(queue: str, command: list[str], patience: float) -> None:
    with ax.Client() as client:
        while True:
            try:
                with client.take(queue, timeout=patience) as task:
                    do(client, task, command)
            except ax.AxError as error:
                if error.code == "timeout":
                    return
                if error.code != "lease_lost":
                    raise
                print(error.message, file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a queue's tasks with a command's output.")
    parser.add_argument("--idle", type=float, default=0, help="stop after this many seconds with no task")
    parser.add_argument("queue")
    parser.add_argument("command", nargs=argparse.PARSER)
    given = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        work(given.queue, given.command, given.idle)
