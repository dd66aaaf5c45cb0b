"""Judges the tasks of a chaos run from what takers and senders logged. It imports nothing of ax."""

import collections
import json

KINDS = ("two results", "wrong result", "unanswered", "unsettled", "too few done", "idle taker")
_SHARE_DONE = 0.99


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def judge(senders, takers, tally):
    """Return the violations. `senders` is the entries of all senders, and `takers` has each taker's."""
    sent = {one["task"]: one["body"] for one in senders if one["event"] == "sent"}
    failed = {one["task"] for one in senders if one["event"] == "failed"}
    answers = collections.defaultdict(dict)
    for one in (one for one in senders if one["event"] == "answered"):
        answers[one["task"]][one["id"]] = (one["by"], one["body"])
    accepted, violations = collections.defaultdict(list), []
    for taker, entries in takers.items():
        violations += _judge_taker(taker, entries, sent, accepted, tally)

    for task in sent:
        results, got = accepted[task], list(answers[task].values())
        if len(results) > 1 or len(got) > 1:
            violations.append(("two results", task, f"{results} were accepted, and its sender got {got}"))
        elif not got and (results or task not in failed):
            violations.append(("unanswered", task, f"its sender got no answer, and {results} were accepted"))
        elif got != results or (got and task in failed):
            violations.append(("wrong result", task, f"{results} were accepted, and its sender got {got}"))
    done = sum(bool(answers[task]) for task in sent)
    tally.update({"tasks sent": len(sent), "tasks done": done, "tasks failed": len(failed)})
    if done < _SHARE_DONE * len(sent):
        violations.append(("too few done", "the queue", f"{done} of {len(sent)} tasks are done"))
    return violations


def _judge_taker(taker, entries, sent, accepted, tally):
    """Add its accepted results to `accepted`, and yield its violations."""
    by_event = collections.defaultdict(list)
    for one in entries:
        by_event[one["event"]].append(one)
    for one in (one for one in by_event["took"] if sent.get(one["task"]) != one["body"]):
        yield "wrong result", one["task"], f"{taker} took what nobody sent"
    counted, refused, unsent = (
        {one["result"] for one in by_event[event]} for event in ("accepted", "refused", "never stored")
    )
    for one in by_event["replying"]:
        fates = sum(one["result"] in some for some in (counted, refused, unsent))
        if fates != 1:
            yield "unsettled", one["task"], f"{taker} was told of {fates} fates of {one['result']}"
        if one["result"] in counted:
            accepted[one["task"]].append((taker, one["body"]))
    tally.update({"takes": len(by_event["took"]), f"tasks done by {taker}": len(counted)})
    tally["results refused for a lost lease"] += len(refused)
    tally["results stored while the queue was away"] += len(by_event["stored"])
    if not counted:
        yield "idle taker", taker, "it has done no task"
