"""Fills stores quickly, and measures work by SQLite's own count of steps, which no busy machine changes."""

import contextlib

from axd.store.mail import tallies

_STEPS_PER_CALL = 20

# An ID has no 0, 1, 8 or 9.
_ID = "'m_' || replace(replace(replace(replace(printf('%020d', i), 0, 'a'), 1, 'b'), 8, 'c'), 9, 'd')"


async def multiply(host, message_id, total):
    """Copy a message until `total` are stored, since sending them takes long. A copy cannot travel."""
    [(seq, last)] = await host.sql(
        "SELECT seq, (SELECT max(seq) FROM messages) FROM messages WHERE id = ?", message_id
    )
    numbers = f"WITH RECURSIVE n(i) AS (SELECT {last + 1} UNION ALL SELECT i + 1 FROM n WHERE i < {total})"

    def job(tx):
        with tallies.following(tx, list(range(last + 1, total + 1))):
            for table, key, new in (
                ("messages", "seq", {"seq": "i", "id": _ID}),
                ("deliveries", "message", {"message": "i", "arrival": "i"}),
                ("holds", "message", {"message": "i"}),
            ):
                columns = tx.driver.execute(f"PRAGMA table_info({table})")
                values = ", ".join(new.get(one[1], f'"{one[1]}"') for one in columns)
                copies = f"{numbers} SELECT {values} FROM n, {table} WHERE {key} = {seq}"
                tx.driver.execute(f"INSERT INTO {table} {copies}")

    await host.core.store.run(job)


def add_mailboxes(driver, count):
    """Add mailboxes whose names sort before most others, and return those names."""
    names, letters = [f"a{number:04}" for number in range(count)], str.maketrans("0189", "wxyz")
    driver.executemany(
        "INSERT INTO mailboxes (id, name, workspace, harness, team, tags, removed) "
        "VALUES (?, ?, '/w', 'shell', 'default', '[]', 0)",
        [("b_" + name.translate(letters).rjust(20, "a"), name) for name in names],
    )
    return names


class Meter:
    """Counts the steps of a connection."""

    def __init__(self, driver):
        self.steps = 0
        driver.set_progress_handler(self._count, _STEPS_PER_CALL)

    def _count(self):
        self.steps += _STEPS_PER_CALL


@contextlib.contextmanager
def job_costs(host):
    """Collect the steps of each job and each look at the host's store during the block."""
    store, reader, costs = host.core.store, host.core.reader, []

    def measuring(run, meter):
        def measured(*arguments):
            before = meter.steps
            try:
                return run(*arguments)
            finally:
                costs.append(meter.steps - before)

        return measured

    store._attempt = measuring(store._attempt, Meter(store._driver))
    reader.look = measuring(reader.look, Meter(reader._driver))
    try:
        yield costs
    finally:
        del store._attempt, reader.look
        store._driver.set_progress_handler(None, 0)
        reader._driver.set_progress_handler(None, 0)
