"""`deliver_waiting` is a short cut through the table of states, and has to agree with the long way."""

import pytest

from axd.delivery import transitions
from axd.delivery.states import Event, Stage
from axd.store.mail import deliveries
from crypto.records import Reason

ASLEEP = Reason(code="no_session", text="no session running")


def effects(tx, move):
    """Return all that a move stores, announces and logs, and undo it."""
    tx.driver.execute("SAVEPOINT trial")
    tx.topics.clear()
    tx.lines.clear()
    move()
    seen = [line for line in tx.driver.iterdump() if "sqlite_" not in line], set(tx.topics), list(tx.lines)
    tx.driver.execute("ROLLBACK TO trial")
    return seen


@pytest.mark.parametrize("stage", Stage)
async def test_it_does_what_apply_does_for_waiting_mail_and_leaves_all_else(cluster, autojump_clock, stage):
    a, b, c = await cluster.paired("a", "b", "c")
    ann = await a.agent("ann")
    await b.stop()
    await c.stop()
    ids = [(await ann.send("b/bob", cc=["c/cy", "b/bea"], request=True, settle=False))["id"] for _ in "12"]
    await a.sql("UPDATE peers SET attempts = attempts + 7")
    await a.sql("UPDATE deliveries SET state = ?, uncertain = ?", stage.state, stage.uncertain)
    said = {(ids[0], 0): ASLEEP, (ids[0], 1): None, (ids[0], 2): None, (ids[1], 2): ASLEEP, (ids[1], 9): None}
    expected = [(ids[0], 0), (ids[0], 2), (ids[1], 2)] if stage.state == "waiting" else []

    def compare(tx):
        rows, moved = deliveries.of_ids(tx, a.id, ids), set()
        moves = [transitions.Move(rows[place], Event.DELIVERED, said[place]) for place in expected]
        short = effects(tx, lambda: moved.update(transitions.deliver_waiting(a.core.local, tx, b.id, said)))
        return moved, short, effects(tx, lambda: transitions.apply(a.core, tx, moves))

    moved, short, long = await a.core.store.run(compare)
    assert moved == set(expected)
    assert short == long
