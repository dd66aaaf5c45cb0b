"""One seeded run takes three to five real daemons through days of mail and faults, and then judges them."""

import collections
import contextlib
import logging
import random
from typing import NamedTuple

import trio

from ax.protocol.errors import AxError
from ax.protocol.requests import hosts
from tests.programs.simulation import world
from tests.programs.simulation.corners import Corners
from tests.programs.simulation.ending import Ending
from tests.programs.simulation.faults import Faults
from tests.programs.simulation.scene import Scene
from tests.programs.simulation.users import Users
from tests.programs.simulation.work import Work
from tests.programs.simulation.world import Dead


class Result(NamedTuple):
    violations: list
    tally: collections.Counter
    digest: str  # It covers all that happened, and so shows that a seed repeats.


class _Errors(logging.Handler):
    """A logged exception is a fault in ax that an error boundary hid."""

    def __init__(self, violations):
        super().__init__()
        self._violations = violations

    def emit(self, record):
        if record.exc_info:
            self._violations.append(
                ("crash", record.getMessage(), logging.Formatter().formatException(record.exc_info))
            )


def simulate(seed, templates, trace=lambda line: None, only=(), tasks=False):
    """`only` names the steps of a short run of three hosts, in place of drawing them.

    With `tasks` there is a queue, whose steps are drawn beside those of mail.
    """
    count = 3 if only else random.Random(f"size {seed}").choice([3, 3, 3, 3, 4, 5])
    templates.make(count)
    return staged(
        seed,
        lambda nursery: Scene(seed, nursery, templates, count, trace, apart=bool(only)),
        lambda scene: _play(scene, only, Work(scene) if tasks else None),
    )


def staged(seed, make_scene, play, *, tls=False):
    """Play a scene under the seed, with its taps in place."""

    async def main():
        async with trio.open_nursery() as nursery:
            scene = make_scene(nursery)
            errors = _Errors(scene.checker.violations)
            logging.getLogger().addHandler(errors)
            try:
                with scene.cluster.tapped(), scene.routes.tapped(), contextlib.closing(scene.checker):
                    await play(scene)
            finally:
                logging.getLogger().removeHandler(errors)
            nursery.cancel_scope.cancel()
        return Result(scene.checker.violations, scene.tally, scene.digest.hexdigest())

    return world.run(main, seed, tls=tls)


def _weights(users, faults):
    """Return each kind of step, with how often it is taken."""
    return {
        users.send: 22,
        users.burst: 3,
        users.fetch: 14,
        users.wait: 3,
        users.look: 10,
        users.reply: 5,
        users.cancel: 7,
        users.regret: 2,
        users.retry: 3,
        users.remove_mailbox: 1,
        users.remove_peer: 1,
        faults.crash: 4,
        faults.partition: 3,
        faults.heal: 3,
        faults.cut: 2,
        faults.lose_frames: 2,
        faults.repeat_frame: 4,
        faults.jump_clock: 4,
        faults.fail_commits: 3,
        faults.roll_back: 2,
    }


def _weights_of_work(work):
    return {
        work.send_task: 50,
        work.do_task: 30,
        work.mark_task: 12,
        work.vanish: 10,
        work.answer_twice: 3,
        work.regret_result: 3,
        work.take_unseen: 3,
        work.look_at_task: 12,
        work.await_answer: 5,
        work.read_answers: 5,
        work.cancel_task: 4,
        work.withdraw_task: 4,
    }


async def _play(scene, only, work):
    users, faults = Users(scene), Faults(scene)
    for host in scene.hosts:
        await host.start()
        scene.cards[host] = (await host.call(hosts.OwnCard()))["card"]
    weights, always = _weights(users, faults), users.send
    if work:
        await work.set_up()
        weights = {step: 2 * weight if step.__self__ is faults else 1 for step, weight in weights.items()}
        weights, always = weights | _weights_of_work(work), work.send_task
    await scene.routes.set_up()
    await take_steps(scene, weights, always, named(only, users, faults, Corners(scene, users), work))

    ending = Ending(scene, users, faults, work)
    await ending.settle()
    await ending.judge()  # What turns up next could make good a loss, so the mail is judged now too.
    await ending.bring_back()
    statuses = await ending.judge()
    scene.tally.update(messages=len(statuses), claims=scene.checker.claims)
    scene.tally["deliveries checked for order"] += scene.checker.ordered
    scene.tally.update(
        f"ended {one['state']}" for status in filter(None, statuses.values()) for one in status["recipients"]
    )
    if work:
        scene.tally.update(work.checker.tally(), tasks=len(work.checker.tasks), claims=work.checker.claims)


def named(names, *holders):
    return [next(getattr(one, name) for one in holders if hasattr(one, name)) for name in names]


async def take_steps(scene, weights, always, only):
    rng = scene.rng
    if only:
        steps = only
    else:  # Each run leaves out some kinds of step, so that the rest meet more often.
        kinds = [step for step in weights if step == always or rng.random() < 0.8]
        steps = rng.choices(kinds, [weights[step] for step in kinds], k=rng.randint(20, 60))
    async with trio.open_nursery() as nursery:
        for step in steps:
            nursery.start_soon(_take, scene, step, rng.choice(scene.favourites))
            await trio.sleep(rng.choice([0, 0, 0.001, 0.02, 0.2, 0.5, 3, 20]))


async def _take(scene, step, host):
    try:
        await step(host)
    except Dead:
        scene.note(step.__name__, host.name, "found no daemon")
    except AxError as error:
        scene.note(step.__name__, host.name, error.code)
        if error.code == "internal_error":
            scene.checker.violations.append(("crash", step.__name__, error.message))
