"""Hosts of ax 0.2 and of the checkout share a hub, which is large enough for the checkout to hush."""

import contextlib
import sqlite3

import pytest

from axd.peers.routes.hub_database import LARGE_HUB, Database
from tests.support.machines import eventually
from tests.support.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.slow


def unconfirmed(host):
    with contextlib.closing(sqlite3.connect(f"file:{host.home}/store.db?mode=ro", uri=True)) as store:
        return store.execute("SELECT kind FROM outbox").fetchall()


def test_mail_receipts_and_confirmations_pass_both_ways(install, new_machines):
    with contextlib.closing(Postgres()) as postgres, new_machines() as machines:
        with contextlib.closing(Database(postgres.dsn, "ax", PASSWORD, "nobody")) as db:
            db.prepare()
        postgres.sql(f"INSERT INTO ax.ax_hosts SELECT generate_series(1, {LARGE_HUB})")
        # They listen on other ports than their cards name, and so cannot link.
        env = {"AX_LISTEN": "127.0.0.1:0", "PW": PASSWORD}
        old, new = machines.new("old", fresh=True, bin=install("0.2").bin, **env), machines.new("new", **env)
        cards = {host: host.ax("peer", "card")["card"] for host in (old, new)}
        for host, other in ((old, new), (new, old)):
            host.ax("hub", "add", "fleet", "--postgres", postgres.dsn, "--password-env", "PW")
            host.ax("peer", "add", cards[other])
        agents = {host: host.agent("ann") for host in (old, new)}

        # ax 0.2 collects only when it is notified, so it would never get a quiet confirmation.
        for host, other in ((old, new), (new, old)):
            sent = agents[host].ax("send", f"{other.name}/ann", "hello")["id"]
            assert agents[other].ax("messages", "wait")["id"] == sent
            host.reaches(sent, "fetched")
            eventually(lambda: not unconfirmed(old) and not unconfirmed(new))
        assert not new.peers()[0]["connected"]
