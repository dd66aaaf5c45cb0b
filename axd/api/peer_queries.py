"""Names the handler of each query that a peer can put. `base/peer_rights.py` says which roles may put it."""

from axd.agents import local_agents
from axd.control.orders import Orders
from axd.delivery.core import Core
from axd.fleet import upkeep
from axd.owner import audit_log, feed_items, kept_mail, merged_log, pausing
from axd.owner.host_overview import OverviewWatcher
from axd.peers.exchange.queries import Handler
from axd.peers.routes import carrier_server
from axd.queues.service import Queues
from axd.sessions.attaching import SessionTracker


def handlers(
    core: Core, tracker: SessionTracker, watcher: OverviewWatcher, orders: Orders, queues: Queues
) -> dict[str, Handler]:
    return {
        **queues.handlers(),
        "mailboxes": lambda peer, query: local_agents.listed(
            core.store, tracker, peer, after=query.subject or ""
        ),
        "sessions": lambda peer, _: local_agents.sessions(core.store, tracker),
        "outlook": watcher.answer,
        "feed.read": lambda _, query: core.store.insist(
            lambda tx: feed_items.matches(tx, query.subject or "")
        ),
        "feed.clear": lambda _, query: feed_items.clear_here(core, query.subject or ""),
        "addresses": lambda peer, query: core.store.insist(
            lambda tx: upkeep.addresses_of(tx, peer, query.subject)
        ),
        "pause": lambda peer, query: pausing.answer(core, peer, query),
        "resume": lambda peer, query: pausing.answer(core, peer, query),
        "log": lambda _, query: merged_log.answer(core, query),
        "contents": lambda _, query: kept_mail.answer_contents(core, query),
        "file": lambda _, query: kept_mail.answer_file(core, query),
        "audit": lambda _, query: audit_log.answer(core, query),
        "control.nonce": orders.issue_nonce,
        "control.order": orders.take,
        "carrier.put": lambda peer, query: carrier_server.answer(core, peer.id, query),
        "carrier.collect": lambda peer, query: carrier_server.answer(core, peer.id, query),
        "carrier.look": lambda peer, query: carrier_server.answer(core, peer.id, query),
    }
