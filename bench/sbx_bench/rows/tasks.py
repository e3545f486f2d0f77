"""The private view, and forks of a prepared sandbox."""

from collections.abc import Callable
from functools import partial

from ..box import TRUE, boxes_in, create, delete, is_copy, new_boxes, one_box
from ..checks import has
from ..fixtures import Fixture
from ..host import Host, Mode
from ..jail import remove_tree
from ..load import Answer, Sample, Timing
from ..probe import meanwhile
from ..row import WORKS, Floor, Goal, Row, Rule, Trial
from .commands import exec_true
from .common import repeated
from .pool import lifecycle

FORKS = 8


def _home(host: Host) -> Fixture:
    return host.fixtures.tree(host.scaled(2500))


def _forks(host: Host, observe: Callable[[Callable[[], Timing]], Sample]) -> Trial:
    [source], tree = new_boxes(host, 1), _home(host)
    name = source.place(tree)
    request = create(host, FORKS, **{"from": source.id})

    def trial() -> Sample:
        answers: list[Answer] = []
        sample = observe(lambda: host.send([request], into=answers))
        copies = boxes_in(host, answers[0]) if answers[0].status == 200 else []
        for copy in copies:
            host.expect(is_copy(copy.on_disk(name), tree), "a fork's files differ from its source's")
        for copy in copies:
            host.ask(delete(copy))
        return sample

    return trial


def fork(host: Host) -> Trial:
    return _forks(host, lambda heavy: heavy().median())


def neighbour_during_fork(host: Host) -> Trial:
    return _forks(host, partial(meanwhile, host, one_box(host).exec(TRUE)))


def copy_with_cp(host: Host) -> Trial:
    # From a copy on the same mount, as a fork's source is, or `cp` could not use reflinks.
    host.jail.run("cp", "-a", _home(host).inside, "/scratch/source")
    script = " && ".join(["mkdir copies", *(f"cp -a source copies/{n}" for n in range(FORKS))])

    def trial() -> Sample:
        timing = host.time_inside("spawn", "1", "sh", "-c", script, result=0)
        remove_tree(host.jail.outside("/scratch/copies"))
        return timing.median()

    return trial


task = partial(Row, group="tasks", mode=Mode.POOL, extension=True)
ROWS = [
    task(
        "private-lifecycle",
        what="create, exec, delete with a private view",
        setup=lifecycle(view="private"),
        goal=Goal(Rule.WITHIN_FLOOR, 2),
        floor=Floor("shared view", lifecycle(), Mode.POOL),
    ),
    task(
        "fork",
        what="fork a 2,500-file, 30 MB home 8 times",
        setup=fork,
        goal=Goal(Rule.TIMES_FLOOR, 1.5),
        floor=Floor("8 x cp -a", copy_with_cp),
        rounds=3,
        warm_up=False,
    ),
    task(
        "fork-neighbour",
        what="exec in another sandbox during that fork",
        setup=neighbour_during_fork,
        goal=WORKS,
        floor=Floor("quiet host", exec_true, Mode.POOL),
        rounds=2,
        warm_up=False,
    ),
    task(
        "sandbox-usage",
        what="a sandbox's settings and usage",
        setup=repeated(200, lambda box: box.request("GET", "", has(id=box.id))),
        goal=WORKS,
    ),
]
