"""One taker of a chaos run: a process that answers a queue's tasks, and logs all that it is told.

It is started with its home, its mailbox, the queue and the path of its log.
"""

import json
import os
import random
import sys
import time

from ax.calls import queues
from ax.calls.connection import LOST, Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, mail

_WORK_SECONDS = 0.02
_DOWN = (*LOST, "daemon_unavailable", "disk_full")


def work(connection, queue, log):
    while True:
        task = _insist(lambda: queues.take(connection, queue, client="taker"))
        connection.post(mail.Shown())
        log(event="took", task=task["id"], body=task["body"])
        time.sleep(random.uniform(0, _WORK_SECONDS))
        result = new_id("m")
        draft = mail.Draft(result, f"{result} answers {task['body']}", reply_to=task["id"])
        log(event="replying", task=task["id"], result=result, body=draft.text)
        try:
            [sent] = _insist(lambda draft=draft: connection.call(mail.Send([draft])))
        except AxError as error:
            if error.code != "lease_lost":
                raise
            log(event="refused", result=result)
        else:
            log(event="accepted" if sent["accepted"] else "stored", result=result)


def _insist(call):
    """Wait until the disk has room, or until the run has started the daemon again in its host's network."""
    while True:
        try:
            return call()
        except AxError as error:
            if error.code not in _DOWN:
                raise
        time.sleep(0.1)


def main():
    home, agent, queue, path = sys.argv[1:]
    connection = Connection(Home(home), Caller(os.getcwd(), {}, agent=agent), starts_daemon=False)
    with open(path, "ab", buffering=0) as file:  # A line is one write, so a kill cannot tear it.
        work(connection, queue, lambda **entry: file.write(json.dumps(entry).encode() + b"\n"))


if __name__ == "__main__":
    main()
