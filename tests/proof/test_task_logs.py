"""The judge of a chaos run's tasks can fail: it finds each fault that is put into sound logs."""

import collections

import pytest

from tests.programs.chaos import task_logs

SENT = {"event": "sent", "task": "t", "body": "question"}
ANSWERED = {"event": "answered", "task": "t", "id": "a", "by": "h1/one", "body": "answer"}
FAILED = {"event": "failed", "task": "t"}


def did(result, fate="accepted"):
    return [
        {"event": "took", "task": "t", "body": "question"},
        {"event": "replying", "task": "t", "result": result, "body": "answer"},
        {"event": fate, "result": result},
    ]


@pytest.mark.parametrize(
    ("sender", "taker", "found"),
    [
        ([ANSWERED, ANSWERED], did("r1", "refused") + did("r2"), set()),
        ([ANSWERED], did("r1") + did("r2"), {"two results"}),
        ([ANSWERED, ANSWERED | {"id": "b"}], did("r1"), {"two results"}),
        ([ANSWERED | {"by": "h2/other"}], did("r1"), {"wrong result"}),
        ([ANSWERED, FAILED], did("r1"), {"wrong result"}),
        ([ANSWERED], did("r1", "stored") + did("r2"), {"unsettled"}),
        ([FAILED], did("r1"), {"unanswered", "too few done"}),
        ([], [], {"unanswered", "too few done", "idle taker"}),
        ([FAILED], did("r1", "refused"), {"too few done", "idle taker"}),
    ],
)
def test_each_fault_is_found(sender, taker, found):
    violations = task_logs.judge([SENT, *sender], {"h1/one": taker}, collections.Counter())
    assert {kind for kind, *_ in violations} == found
