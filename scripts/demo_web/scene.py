"""Gives the fleet its mailboxes, its mail so far and its running agents."""

import collections
import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

from ax import Client
from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, Paging, access, mail, owner, queues, remote
from tests.support.machines import Machine, eventually

Hosts = dict[str, Machine]

_MAILBOXES = {
    "desk/planner": "Plans release 2.4, and hands out the work",
    "desk/api": "Works on the orders service",
    "desk/schema": "Looks after the database",
    "laptop/frontend": "Works on the cart and the checkout",
    "laptop/reviewer": "Reviews every branch",
    "laptop/docs": "Writes the manual",
    "ci/tests": "Runs the tests, and hunts flaky ones",
    "nas/backup": "Takes snapshots",
}
_FEED = collections.Counter(prompt=3, question=1, answer=1, note=1)

_PAGING = """\
Paging is on the branch `orders-paging`.

- `GET /orders` takes `limit` and `after`
- the default limit is **50**, and the most is 200

```sh
curl 'localhost:8000/orders?limit=2'
```

The timings are attached."""
_TIMINGS = "orders,before_ms,after_ms\n1000,41,6\n100000,3900,7\n"


def stage(hosts: Hosts) -> str | None:
    """Return once all is in place, with the reason if agents cannot be started and stopped."""
    desk = hosts["desk"]
    news_of_joins = desk.call(owner.Feed(Paging()))["items"]
    desk.call(owner.ClearFeed([(one["host"], one["id"]) for one in news_of_joins]))
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        made = pool.map(lambda address: _mailbox(hosts, address), _MAILBOXES)
        agents = {name: stack.enter_context(client) for name, client in made}
        _write_mail(hosts, agents)
        _share_work(hosts, agents)
        _lose_a_host(hosts, agents["planner"])
        at_work = [address for address in _MAILBOXES if not address.startswith("nas/")]
        obstacle = next(filter(None, list(pool.map(lambda one: _start(hosts, one), at_work))), None)
    _sign_in(desk, "Old tablet")
    if not obstacle:
        desk.call(remote.StopAgent("laptop/docs"))

    def causes() -> collections.Counter[str]:
        items = desk.call(owner.Feed(Paging()))["items"]
        return collections.Counter(one["cause"] for one in items if one["id"] or one["prompt"])

    eventually(lambda: causes() >= _FEED, describe=lambda: f"The feed has {causes()}.")
    return obstacle


def _mailbox(hosts: Hosts, address: str) -> tuple[str, Client]:
    host, name = address.split("/")
    hosts[host].agent(name, "--harness", "claude", "--description", _MAILBOXES[address])
    return name, Client(hosts[host].cwd / name, name, hosts[host].home)


def _write_mail(hosts: Hosts, agents: dict[str, Client]) -> None:
    def answer(name: str, text: str, **options: object) -> None:
        agents[name].reply(agents[name].wait(60)["id"], text, **options)

    (timings := hosts["desk"].cwd / "api/timings.csv").write_text(_TIMINGS)
    agents["planner"].send("api", "Add paging to `GET /orders`.", subject="Orders endpoint", request=True)
    answer("api", _PAGING, attach=timings)
    answer("planner", "Thanks. *Seven milliseconds* will do.")
    agents["api"].wait(60)

    agents["api"].send("laptop/reviewer", "Please review `orders-paging`.", subject="Review", request=True)
    answer("reviewer", "Two things:\n\n1. `after` is not checked.\n2. No test has an empty page.")
    answer("api", "Both are mended in `4f2a91c`.")
    agents["reviewer"].wait(60)

    agents["planner"].send("laptop/docs", "Describe paging in the manual.", subject="Manual", request=True)
    answer("docs", "Done, under **Listing orders**.")
    agents["planner"].wait(60)
    agents["tests"].send("desk/planner", "All 1,284 tests pass on `main`.", subject="Nightly run")
    agents["planner"].wait(60)

    asked = mail.Draft(new_id("m"), "Is 2.4 fit to ship?", "laptop/reviewer", subject="2.4", request=True)
    hosts["desk"].call(mail.Send([asked], owner=True))
    answer("reviewer", "Nearly. Paging is **good to go**, but the cart still adds up wrongly.")
    agents["docs"].ask("The manual for 2.4 is written. I am done for today.", subject="Manual", fyi=True)


def _share_work(hosts: Hosts, agents: dict[str, Client]) -> None:
    """Leave a queue with one task done and two open."""
    hosts["desk"].call(queues.CreateQueue("chores"))
    for chore in ("Update the lock file", "Remove the old feature flags", "Check the manual's links"):
        agents["planner"].send("chores", f"{chore} before 2.4.", subject=chore)
    agents["api"].reply(agents["api"].take("chores", 60)["id"], "Done. Three packages moved.")
    agents["planner"].wait(60)


def _lose_a_host(hosts: Hosts, planner: Client) -> None:
    """Leave one message waiting for a host that is away, and another expired."""
    hosts["nas"].ax("daemon", "stop")
    expiring = planner.send("nas/backup", "Is last night's snapshot sound?", subject="Last night", ttl=1)
    planner.send("nas/backup", "Take a snapshot before the migration.", subject="Snapshot", request=True)
    hosts["desk"].reaches(expiring["id"], "expired")


def _start(hosts: Hosts, address: str) -> str | None:
    """Have ax start an agent, so that it can be stopped. If it cannot, run the agent and return why."""
    alias, name = address.split("/")
    host = hosts[alias]
    try:
        host.call(remote.StartAgent(alias, "claude", str(host.cwd / name), name))
    except AxError as error:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        env = host.env | {"AX_AGENT": name}
        host.started.append(subprocess.Popen("claude", cwd=host.cwd / name, env=env, **quiet))
        if error.code == "start_not_allowed":
            return "Your login shell chooses its own PATH, on which ax might find a real harness."
        return error.message
    return None


def _sign_in(host: Machine, device: str) -> None:
    caller = Caller(None, {}, secret=host.call(access.MakeLink())["secret"])
    with contextlib.closing(Connection(Home(host.home), caller)) as connection:
        connection.call(access.SignIn(device))
