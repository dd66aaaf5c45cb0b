"""Send each line of standard input to a queue as a task, and print the results as JSON, in the same order.

    ax agent setup --name lead
    git ls-files '*.py' | sed 's/^/Review /' | python fan_out.py desk/reviews

It exits with 1 unless every task is done in time. Tasks that are unfinished by then are withdrawn.
"""

import argparse
import json
import sys
import time

import ax


def result(client: ax.Client, task_id: str, deadline: float) -> dict[str, str | None]:
    try:
        # A timeout of 0 would mean no limit, and a result that has come is returned however short it is.
        reply = client.wait(max(0.001, deadline - time.monotonic()), reply_to=task_id)
    except ax.AxError as error:
        if error.code == "timeout":
            client.resolve(task_id)
        return {"error": error.code, "message": error.message}
    return {"by": reply["task"]["taken_by"], "result": reply["body"]}


def fan_out(queue: str, texts: list[str], seconds: float) -> bool:
    deadline, is_all_done = time.monotonic() + seconds, True
    with ax.Client() as client:
        # Every task is stored before the first wait, so the takers work on them side by side.
        for text, sent in zip(texts, client.send_many((queue, text) for text in texts), strict=True):
            outcome = result(client, sent["id"], deadline)
            is_all_done &= "result" in outcome
            print(json.dumps({"task": text, **outcome}), flush=True)
    return is_all_done


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Send each line to a queue, and gather the results.")
    parser.add_argument("queue")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for all (default: 3600)")
    given = parser.parse_args()
    lines = [line.strip() for line in sys.stdin if line.strip()]
    sys.exit(0 if fan_out(given.queue, lines, given.timeout) else 1)
