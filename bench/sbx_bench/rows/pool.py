"""Many sandboxes on one host."""

from ..box import SLEEP, TRUE, Box, active_boxes, admin, boxes_in, create, delete, delete_all, new_boxes
from ..checks import counts, has, prints
from ..host import Host, Mode
from ..load import Answer, Request, Sample, Timing
from ..probe import meanwhile
from ..row import NO_SLOWER, QUICK_HEALTH, WORKS, Row, Setup, Trial, faster
from .commands import exec_true
from .common import SPAWN, repeated


def exec_16_clients(host: Host) -> Trial:
    requests = [box.exec(TRUE) for box in new_boxes(host, 16)] * host.scaled(32)
    return lambda: host.send(requests, clients=16).each()


def exec_on_busy_host(host: Host) -> Trial:
    boxes = active_boxes(host, host.scaled(500))
    connections = [host.connect() for _ in range(host.scaled(400))]
    for box, connection in zip(boxes, connections, strict=False):
        host.ask(box.request("GET", "/processes", counts(1)), connection)

    def trial() -> Sample:
        timing = host.send([box.exec(TRUE) for box in boxes[::20]])
        host.ask(host.health(), connections[0])  # They are still open.
        return timing.median()

    return trial


def lifecycle(**fields: object) -> Setup:
    def setup(host: Host) -> Trial:
        [first] = new_boxes(host, 1)
        host.ask(delete(first))
        created = Box(host, "/v1/sandboxes/@id@", host.token if first.token == host.token else "@token@")
        job = [create(host, **fields), created.exec(TRUE), delete(created)]
        return lambda: host.send(job * host.scaled(100), steps=3).median()

    return setup


def _echo_id(box: Box) -> Request:
    return box.exec(["printenv", "SBX_SANDBOX_ID"], prints(f"{box.id}\n".encode()))


def _sum(phases: list[Timing]) -> Sample:
    """The time between phases is the benchmark's own."""
    latencies = [latency for phase in phases for latency in phase.latencies]
    return Sample(sum(phase.total().value for phase in phases), latencies)


def thousand(host: Host) -> Trial:
    count = host.scaled(1000)

    def trial() -> Sample:
        answers: list[Answer] = []
        phases = [host.send([create(host)] * count, clients=8, into=answers)]
        boxes = [box for answer in answers if answer.status == 200 for box in boxes_in(host, answer)]
        for step in (lambda box: box.start(SLEEP), _echo_id, delete):
            phases.append(host.send([step(box) for box in boxes], clients=8))
        host.ask(_list(host, 0))
        return _sum(phases)

    return trial


def four_thousand(host: Host) -> Trial:
    count = host.scaled(4000)

    def trial() -> Sample:
        answers: list[Answer] = []
        created = host.send([create(host, count)], into=answers)
        host.ask(_list(host, count))
        ran = host.send([_echo_id(box) for box in boxes_in(host, answers[0])], clients=8)
        return _sum([created, ran, host.send([delete_all(host, count)])])

    return trial


def _list(host: Host, count: int) -> Request:
    return admin(host).request("GET", "/v1/sandboxes", counts(count))


def list_sandboxes(box: Box) -> Request:
    new_boxes(box.host, 199)
    return _list(box.host, 200)


def batch(host: Host) -> Trial:
    count = host.scaled(200)
    return lambda: host.send([create(host, count), delete_all(host, count)], steps=2).median()


def token(box: Box) -> Request:
    return admin(box.host).request("GET", f"{box.prefix}/token", has(token=box.token))


def health_during_mass_delete(host: Host) -> Trial:
    count = host.scaled(200)

    def trial() -> Sample:
        active_boxes(host, count)
        return meanwhile(host, host.health(), lambda: host.send([delete_all(host, count)]))

    return trial


POOL = Mode.POOL
ROWS = [
    Row("pool-exec", "table", "pool exec round trip", exec_true, faster(1.6), POOL, floor=SPAWN, rounds=9),
    Row("pool-exec-16", "table", "pool exec, 16 clients", exec_16_clients, faster(3.3), POOL),
    Row(
        "pool-exec-busy",
        "table",
        "pool exec among 500 busy sandboxes, 400 connections",
        exec_on_busy_host,
        faster(55),
        POOL,
        floor=SPAWN,
    ),
    Row("pool-lifecycle", "table", "create, exec, delete", lifecycle(), faster(1.6), POOL, floor=SPAWN),
    Row(
        "pool-1000",
        "table",
        "1,000 sandboxes: create, start, exec, delete; 8 clients",
        thousand,
        faster(35),
        POOL,
        rounds=1,
        warm_up=False,
    ),
    Row(
        "pool-4000",
        "tasks",
        "4,000 sandboxes at once: create, exec in each, delete",
        four_thousand,
        WORKS,
        POOL,
        rounds=1,
        warm_up=False,
        extension=True,
    ),
    Row(
        "sandbox-batch", "routes", "create 200 sandboxes at once, and delete them all", batch, NO_SLOWER, POOL
    ),
    Row("sandbox-list", "routes", "list 200 sandboxes", repeated(200, list_sandboxes), NO_SLOWER, POOL),
    Row(
        "sandbox-token", "routes", "get a sandbox's token", repeated(2000, token), WORKS, POOL, extension=True
    ),
    Row(
        "health-mass-delete",
        "routes",
        "/health while 200 active sandboxes are deleted",
        health_during_mass_delete,
        QUICK_HEALTH,
        POOL,
        rounds=3,
        warm_up=False,
    ),
]
