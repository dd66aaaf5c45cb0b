"""Holds a history against ax's promises. It imports nothing of ax, so that it shares none of its mistakes.

A run tells it what clients asked and were told. For what is true it reads each destination's store
with plain SQL, on a connection of its own, which sees only what is committed.
"""

import collections
import contextlib
import itertools
import json
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

KINDS = ("lost", "duplicated", "false state", "wrong content", "out of order", "unsettled", "untold")
ROUTE_KINDS = ("exposed", "overtaken", "wasted")
OF_TASKS = "task-"
"""The mail of mailboxes whose names begin with this is judged by `task_checker`."""

_ROWS = f"""
SELECT m.id, d.position, d.state, d.mailbox, m.sender, d.arrival
FROM messages m JOIN deliveries d ON d.message = m.seq
WHERE d.host = (SELECT value FROM facts WHERE name = 'host') AND m.source != 'ax'
AND m.sender_name NOT LIKE '{OF_TASKS}%'
"""
_OWN = "SELECT id FROM messages WHERE origin = (SELECT value FROM facts WHERE name = 'host')"
_SENT = "SELECT state, reason FROM messages JOIN deliveries ON message = seq WHERE id = ? AND host = ?"


class Row(NamedTuple):
    id: str
    position: int
    state: str
    mailbox: str | None
    sender: str | None
    arrival: int


@dataclass
class Mail:
    origin: str
    to: list  # of (host, mailbox name), by position
    body: str
    began: int
    deadline: float  # on its origin's clock
    ended: int | None = None  # when its sender learned that it was stored
    refused: bool = False
    cancel_asked: bool = False
    shown: set = field(default_factory=set)  # positions whose reader got it, or may have
    unordered: bool = False  # retried after it expired, or carried by a stray frame
    routed: set = field(default_factory=set)  # hosts that a route brought it to, before they had it
    told: bool = False  # of its expiry or failure
    # By position, these are its states at its destination in histories that a rollback has undone.
    undone: dict = field(default_factory=lambda: collections.defaultdict(set))
    forgotten: bool = False  # Its origin went back to before it was sent.
    # A rollback has let it be fetched though it was called cancelled, until the hosts have caught up.
    revived: bool = False
    claims: dict = field(default_factory=lambda: collections.defaultdict(set))
    readers: collections.Counter = field(default_factory=collections.Counter)


class Checker:
    def __init__(self, stores):
        """`stores` has the path of each host's store, by name."""
        self.stores = stores
        self.mail = {}
        self.violations = []
        self.claims = 0
        self.severed = set()  # (origin, host) where the origin has at some time removed the host
        self.absent = set()  # (host, name) that has at some time had no mailbox
        self.secrets = set()  # bytes that no route may see
        self.ordered = 0  # deliveries whose order was checked
        self._needless = collections.Counter()  # pieces, by route, message and host
        self._ticks = itertools.count()
        self._connections = {}

    def close(self):
        for connection in self._connections.values():
            connection.close()
        self._connections.clear()

    # What clients did and were told

    def sending(self, message_id, origin, to, body, deadline=float("inf")):
        self.mail[message_id] = Mail(origin, to, body, next(self._ticks), deadline)

    def accepted(self, message_id):
        self.mail[message_id].ended = next(self._ticks)

    def refused(self, message_id):
        """Its sender was told that nothing was stored."""
        self.mail[message_id].refused = True

    def claimed(self, status, *, clock=None, at_rest=False):
        """A sender was shown this status. Call it after the answer came, so that the truth is no older.

        `clock` is the latest that the origin's clock has shown. `at_rest` says that nothing can have
        moved since the answer, which a claim that a message has not left needs.
        """
        mail = self.mail[status["id"]]
        for position, recipient in enumerate(status["recipients"]):
            state, unsure = recipient["state"], recipient["uncertain"]
            row = self._row(mail.to[position][0], status["id"], position)
            self.claims += 1
            mail.claims[position].add((state, unsure))
            if fault := self._fault(mail, state, unsure, row and row.state, clock, at_rest):
                # What was true before a rollback may be repeated until the hosts have caught up.
                past = (
                    self._fault(mail, state, unsure, one, clock, at_rest) for one in mail.undone[position]
                )
                if all(past) and not mail.revived:
                    self._flag("false state", status["id"], f"{state} for {mail.to[position]}, but {fault}")

    def fetched(self, host, name, message, *, confirmed=True):
        """A mailbox was given this message. `confirmed` if the daemon has recorded that it was shown."""
        mail = self.mail.get(message["id"])
        if mail is None or (host, name) not in mail.to or mail.body != message["body"]:
            self._flag("wrong content", message["id"], f"{host}/{name} got what nobody sent it")
            return
        position = mail.to.index((host, name))
        row = self._row(host, message["id"], position)
        if row is None or row.state != "fetched":
            self._flag(
                "false state", message["id"], f"its body was given out while it was {row and row.state}"
            )
        if not message["repeat"] and mail.readers[position]:
            self._flag("duplicated", message["id"], f"{host}/{name} was given it as new twice")
        mail.readers[position] += confirmed and not message["repeat"]
        if confirmed:
            self.shown(host, name, message["id"])

    def shown(self, host, name, message_id):
        """A reader has this message in hand, so that ax may rightly stop offering it."""
        mail = self.mail[message_id]
        mail.shown.update(position for position, to in enumerate(mail.to) if to == (host, name))

    def attached(self, message_id, sent, got):
        if got != sent:
            self._flag("wrong content", message_id, "its file is not the one that was sent")

    # What hosts went through

    @contextlib.contextmanager
    def going_back(self, host):
        """During this block, the host's store is replaced by an earlier copy."""
        before, sent_before = self._all_rows(host), self._sent_by(host)
        self.close()
        yield
        after, sent_after = self._all_rows(host), self._sent_by(host)
        for (message_id, position), row in before.items():
            mail = self.mail[message_id]
            mail.undone[position].add(row.state)
            mail.readers[position] = 0
            mail.revived = True
            mail.unordered |= (message_id, position) not in after
        for message_id in sent_before:
            mail = self.mail[message_id]
            mail.forgotten |= message_id not in sent_after
            mail.revived = mail.unordered = True
            mail.claims.clear()  # Nobody else may know of a cancellation that its origin has forgotten.

    def caught_up(self):
        """Hosts have had time to make up for every rollback, so cancelled mail must now stay unread."""
        for message_id, mail in self.mail.items():
            rows = (self._row(host, message_id, position) for position, (host, _) in enumerate(mail.to))
            mail.revived = mail.revived and any(row and row.state == "fetched" for row in rows)

    # What routes were given, and gave

    def relayed(self, route, data):
        for secret in sorted(self.secrets):
            if secret in data:
                self._flag("exposed", route, f"it was given {secret[:40]}")

    def brought(self, message_id, host):
        """Routes keep no order. Mail that a route merely holds, or brings too late, still has to.

        True if this is the first that the host may have had of it.
        """
        routed = self.mail[message_id].routed
        if first := host not in routed and not self.has_arrived(message_id, host):
            routed.add(host)
        return first

    def overtaking(self, message_id, host):
        """The host takes a message from a route that had its cancellation too, and must have taken that."""
        if not self._query(host, "SELECT 1 FROM tombstones WHERE id = ? AND kind = 'cancelled'", message_id):
            self._flag("overtaken", message_id, f"{host} took it ahead of its cancellation")

    def uploading(self, route, message_id, host_id):
        """A piece of its file goes to a route. One piece may be chosen just before it becomes needless."""
        rows = self._query(self.mail[message_id].origin, _SENT, message_id, host_id)
        reasons = {json.loads(reason or "{}").get("code") for state, reason in rows if state == "waiting"}
        key = (route, message_id, host_id)
        self._needless[key] = self._needless[key] + 1 if reasons <= {"mailbox_full"} else 0
        if self._needless[key] > 1:
            self._flag("wasted", message_id, f"its file goes to {route}, though its deliveries are {rows}")

    # Once faults have stopped and all has had time to settle

    def finish(self, statuses, clocks=None):
        """`statuses` has each message's last status at its origin, by ID, or None if it is unknown there."""
        truth = {host: self._all_rows(host) for host in self.stores}
        for message_id, mail in self.mail.items():
            rows = [truth[host].get((message_id, position)) for position, (host, _) in enumerate(mail.to)]
            status = statuses.get(message_id)
            if mail.forgotten and status is None:
                continue
            if status is None:
                if mail.ended is not None:
                    self._flag("lost", message_id, "its origin accepted it and does not know it")
                elif any(rows):
                    self._flag("false state", message_id, "it arrived, and its origin does not know it")
                continue
            if mail.refused:
                self._flag("false state", message_id, "it is stored, and its sender was told otherwise")
            clock = clocks[mail.origin] if clocks else None
            for position, (row, recipient) in enumerate(zip(rows, status["recipients"], strict=True)):
                self._settle(message_id, mail, position, row, recipient, clock)
        self.ordered = 0
        for host, rows in truth.items():
            self._check_order(host, rows.values())
            for row in rows.values():
                if row.id not in self.mail:
                    self._flag("duplicated", row.id, f"{host} holds a message that nobody sent")
        return self.violations

    def has_arrived(self, message_id, host):
        """For all of its recipients there."""
        positions = [at for at, (name, _) in enumerate(self.mail[message_id].to) if name == host]
        return all(self._row(host, message_id, position) for position in positions)

    def owed(self, host):
        """How many control records a host still has to get confirmed."""
        return self._query(host, "SELECT count(*) FROM outbox")[0][0]

    @staticmethod
    def _fault(mail, state, unsure, truth, clock, at_rest):
        accepted = truth in ("delivered", "fetched")
        if state == "delivered" and truth is None:
            return "its destination has not committed it"
        if state == "fetched" and truth != "fetched":
            return f"its destination has it as {truth}"
        if state in ("cancelled", "cancel_pending") and not mail.cancel_asked:
            return "nobody cancelled it"
        if state == "expired" and clock is not None and clock < mail.deadline:
            return "its deadline has not come"
        final = state in ("cancelled", "failed")
        if not unsure and accepted and (final or (at_rest and state in ("waiting", "expired"))):
            return f"it is called certain, and its destination has it as {truth}"
        return None

    def _settle(self, message_id, mail, position, row, recipient, clock):
        state, unsure, truth = recipient["state"], recipient["uncertain"], row and row.state
        if state in ("fetched", "failed") and state in mail.undone[position]:
            return  # A final receipt is not taken back, so the message was not offered again.
        if fault := self._fault(mail, state, unsure, truth, clock, at_rest=True):
            self._flag(
                "lost" if truth is None and state in ("delivered", "fetched") else "false state",
                message_id,
                f"{state} in the end, but {fault}",
            )
        for claim, was_unsure in mail.claims[position]:
            final = claim in ("cancelled", "failed") and not was_unsure and not mail.revived
            undone = claim == "failed" and claim in mail.undone[position]  # A rollback took the refusal back.
            if final and not undone and truth in ("delivered", "fetched"):
                self._flag("false state", message_id, f"it was called {claim}, and is {truth}")
        if state in ("waiting", "cancel_pending") or (
            truth is not None and state != truth and not self._both_dead(state, truth)
        ):
            self._flag("unsettled", message_id, f"{state} at its origin, and {truth} at {mail.to[position]}")
        if truth == "failed" and mail.to[position] not in self.absent:
            self._flag("lost", message_id, "it was refused, though its mailbox was there all along")
        removed = truth == "fetched" and mail.to[position] in self.absent
        if truth in ("delivered", "fetched") and position not in mail.shown and not removed:
            self._flag("lost", message_id, f"it is {truth}, and its reader never got it")
        if truth is None and state == "failed" and (mail.origin, mail.to[position][0]) not in self.severed:
            self._flag("lost", message_id, "it failed, though nobody refused it or removed its host")

    @staticmethod
    def _both_dead(state, truth):
        """A cancellation and a refusal can cross. Neither is ever fetched, so either word is true."""
        return {state, truth} == {"cancelled", "failed"}

    def _check_order(self, host, rows):
        pairs = collections.defaultdict(list)
        for row in sorted(rows, key=lambda row: row.arrival):
            mail = self.mail.get(row.id)
            if mail and row.mailbox and not mail.unordered and host not in mail.routed:
                self.ordered += 1
                pairs[mail.origin, row.sender, row.mailbox].append((row.id, mail))
        for arrived in pairs.values():
            latest_began = -1
            for message_id, mail in arrived:
                if mail.ended is not None and mail.ended < latest_began:
                    self._flag("out of order", message_id, f"later mail is ahead of it at {host}")
                latest_began = max(latest_began, mail.began)

    def _flag(self, kind, message_id, detail):
        self.violations.append((kind, message_id, detail))

    def _row(self, host, message_id, position):
        found = self._query(host, f"{_ROWS} AND m.id = ? AND d.position = ?", message_id, position)
        if len(found) > 1:
            self._flag("duplicated", message_id, f"{host} holds it {len(found)} times")
        return Row(*found[0]) if found else None

    def _all_rows(self, host):
        rows = [Row(*row) for row in self._query(host, _ROWS)]
        for key, count in collections.Counter(row[:2] for row in rows).items():
            if count > 1:
                self._flag("duplicated", key[0], f"{host} holds it {count} times")
        return {row[:2]: row for row in rows}

    def _sent_by(self, host):
        return {message_id for (message_id,) in self._query(host, _OWN) if message_id in self.mail}

    def _query(self, host, statement, *values):
        if host not in self._connections:
            self._connections[host] = sqlite3.connect(
                f"file:{self.stores[host]}?mode=ro", uri=True, timeout=30
            )
        with contextlib.closing(self._connections[host].execute(statement, values)) as cursor:
            return cursor.fetchall()
