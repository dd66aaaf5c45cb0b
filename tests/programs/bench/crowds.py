"""Many hosts and many waiters, on a LAN of namespaces with the default settings."""

import collections
import concurrent.futures
import contextlib
import json
import subprocess
import time

from ax.calls.connection import Connection, this_caller
from ax.protocol.paths import Home
from ax.protocol.requests import Paging, access, owner, remote
from ax.protocol.requests.hosts import AddPeer, Terms
from tests.programs.bench import members
from tests.programs.bench.results import Result
from tests.programs.bench.stage import KIB, await_links, catch_up_index, megabytes, prose
from tests.programs.bench.timing import await_rest, cpu_seconds, run
from tests.support.machines import eventually

_PEERS, _SESSIONS, _WAITERS = 3, 3, 20
_EACH_WAY = 10


def idle(stage):
    host, *peers = everyone = stage.lan(1 + _PEERS)
    (host.home / "config.toml").write_text('prune_after = "30d"\n')
    members.enrol(host, peers, worker=False)
    await_links(everyone)
    names = [f"waiter{number}" for number in range(_WAITERS)]
    sender = stage.client(peers[0], "ann")
    _use_each_feature(stage, host, sender)
    for name in names:
        # A daemon that has carried mail holds more than a new one.
        with stage.client(host, name) as client:
            sender.send(f"{host.name}/{name}", prose())
            client.wait(30)
            catch_up_index(client)
    waiters = [host.start("messages", "wait", "--agent", name) for name in names]
    await_rest()

    pid, window = host.pid, stage.size(30, 2)
    before = cpu_seconds(pid)
    time.sleep(window)
    used = cpu_seconds(pid) - before
    assert all(waiter.poll() is None for waiter in waiters), "a waiter ended"
    title = "The idle daemon of a host in full use"
    yield Result("idle.memory", f"{title}: memory", "MB", [megabytes(pid, "VmRSS")], at_most=70, aim=55)
    yield Result("idle.cpu", f"{title}: share of a core", "%", [100 * used / window], at_most=0.1)


def _use_each_feature(stage, host, sender):
    """Give it sessions that have been woken, a queue that has been worked, a token and an alert target."""
    for number in range(_SESSIONS):
        session = stage.session(host, f"session{number}")
        sender.send(f"{host.name}/{session.name}", prose())
        session.obey(session.wait_for_notices(1)[0])
    with stage.client(host, "taker") as taker:
        queue = taker.create_queue("jobs")["address"]
        sender.send(queue, prose())
        taker.reply(taker.take(queue, 30)["id"], prose())
    host.call(access.CreateToken("program"))
    host.call(remote.AllowControl())
    # With the news of the joins cleared, the target is never sent anything.
    news = host.call(owner.Feed(Paging()))["items"]
    host.call(owner.ClearFeed([(one["host"], one["id"]) for one in news]))
    host.ax("admin", "notify", "add", "json://127.0.0.1/")


def hosts(stage):
    everyone = stage.lan(stage.size(32, 4))
    _fix_neighbours(everyone)
    cards = _start(everyone)
    start = time.monotonic()
    _pair_all(everyone, cards)
    linking = time.monotonic() - start
    clients = {host.name: stage.client(host, "agent") for host in everyone}

    def send(name):
        others = [other for other in clients if other != name] * _EACH_WAY
        client = clients[name]
        sent = client.send_many((f"{other}/agent", prose(KIB)) for other in others)
        for last in sent[1 - len(clients) :]:
            eventually(lambda last=last: client.status(last["id"])["state"] == "delivered", 120)

    await_rest()
    start = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as executor:
        list(executor.map(send, clients))
    sending = time.monotonic() - start
    arrived = sum(client.whoami()["unfetched"] for client in clients.values())
    single = sum(count == 1 for host in everyone for count in _links(host).values()) / 2
    peak = max(megabytes(host.pid, "VmHWM") for host in everyone)

    title, pairs = f"{len(everyone)} hosts", len(everyone) * (len(everyone) - 1) // 2
    expected = 2 * pairs * _EACH_WAY
    yield Result("hosts.delivered", f"{title}, all to all: delivered", "", [arrived], exactly=expected)
    yield Result("hosts.links", f"{title}: pairs with exactly one link", "", [single], exactly=pairs)
    yield Result("hosts.linking", f"{title}: time to pair and link all", "s", [linking])
    yield Result("hosts.sending", f"{title}: time to deliver all", "s", [sending])
    yield Result("hosts.memory", f"{title}: the largest daemon's peak memory", "MB", [peak])


def _start(everyone):
    """Start each daemon, and return its card."""
    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        return list(executor.map(lambda host: host.ax("peer", "card")["card"], everyone))


def _pair_all(everyone, cards):
    """Over the socket, since a command for each card would be a thousand processes."""
    for host, own in zip(everyone, cards, strict=True):
        with contextlib.closing(Connection(Home(host.home), this_caller())) as connection:
            for card in cards:
                if card != own:
                    connection.call(AddPeer(card, Terms()))
    await_links(everyone)


def _links(host):
    """How many connections the kernel has from this host to each other."""
    sockets = _run_on(host, "ss", "--no-header", "--tcp", "--numeric", "state", "established")
    return collections.Counter(line.split()[3].rpartition(":")[0] for line in sockets.splitlines())


def _fix_neighbours(everyone):
    """All namespaces share one ARP table of 1,024 learned entries, which 32 hosts would fill."""
    entries = {}
    for host in everyone:
        [link] = json.loads(_run_on(host, "ip", "-json", "address", "show", "eth0"))
        ip = link["addr_info"][0]["local"]
        entries[host] = f"neighbour replace {ip} lladdr {link['address']} dev eth0 nud permanent"
    for host in everyone:
        batch = "\n".join(entry for other, entry in entries.items() if other is not host)
        subprocess.run([*host.prefix, "ip", "-batch", "-"], input=batch, text=True, check=True)


def _run_on(host, *argv):
    return run([*host.prefix, *argv], None, "/")
