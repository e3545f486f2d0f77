"""Image sandboxes with their default network, an allowlist, beside rootless podman and runc with none."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..box import (
    TRUE,
    Box,
    active_boxes,
    admin,
    boxes_in,
    create,
    delete,
    delete_all,
    new_boxes,
    require,
    wait_for,
)
from ..checks import has
from ..fixtures import CHECK_EVERY_FILE, CHECK_ONE_FILE, Fixture
from ..host import STORE, Host, Mode
from ..jail import BenchError, output_of, remove_tree
from ..load import Answer, FileRange, Request, Sample, Timing
from ..rootless import PODMAN, PODMAN_RUN, Rootless, with_podman, with_runc_bundle
from ..row import WORKS, Floor, Goal, Row, Rule, Trial
from .commands import exec_true
from .footprint import settled_memory
from .pool import lifecycle

SMALL, LARGE = "small", "large"
FORKS = 32
PODMAN_ID_BYTES = 65
# Kernel stacks are part of VmallocUsed.
KERNEL_MEMORY = ("Slab:", "VmallocUsed:", "PageTables:", "Percpu:", "Shmem:")


def _file_count(host: Host) -> int:
    # Scaled twice, or podman would take most of a quick run.
    return host.scaled(host.scaled(14_000))


def _add(host: Host, name: str, archive: Fixture) -> Request:
    return admin(host).request("PUT", "/v1/images", has(layers=1), FileRange.whole(archive), name=name)


def _send_one(host: Host, request: Request) -> tuple[Timing, Answer]:
    """Times a request that the rest of the round depends on."""
    answers: list[Answer] = []
    timing = host.send([request], into=answers)
    if not request.accepts(answers[0]):
        raise BenchError(f"{request.method} {request.target}: {answers[0].status} {answers[0].body[-300:]!r}")
    return timing, answers[0]


def add_small_image(host: Host) -> None:
    require(host, "images")
    _send_one(host, _add(host, SMALL, host.fixtures.small_image()))


def _podman_with_small_image(host: Host) -> Rootless:
    user = with_podman(host)
    user.run(*PODMAN, "import", host.fixtures.small_image().inside, SMALL)
    return user


def _total(*phases: Timing) -> Sample:
    return Sample(sum(phase.total().value for phase in phases))


def _kernel_memory() -> int:
    """The whole machine's. Waits for a calm reading, since the kernel frees much of it late."""

    def read() -> int:
        words = Path("/proc/meminfo").read_text().split()
        return sum(int(words[words.index(name) + 1]) * 1024 for name in KERNEL_MEMORY)

    now = read()
    for _ in range(10):
        time.sleep(0.1)
        last, now = now, read()
        if abs(now - last) < 200e3:
            break
    return now


def memory(host: Host) -> Trial:
    add_small_image(host)
    active_boxes(host, 1, image=SMALL)  # What only the first one costs is left out.

    def used() -> int:
        return _kernel_memory() + settled_memory(host, "Pss")

    before, count = used(), host.scaled(400)
    active_boxes(host, count, image=SMALL)
    sample = Sample((used() - before) / count)
    return lambda: sample


def image_lifecycle(host: Host) -> Trial:
    add_small_image(host)
    return lifecycle(image=SMALL)(host)


def podman_lifecycle(host: Host) -> Trial:
    user = _podman_with_small_image(host)
    return lambda: user.time(*PODMAN_RUN, "--rm", SMALL, *TRUE, times=host.scaled(10)).median()


def runc_lifecycle(host: Host) -> Trial:
    user = with_runc_bundle(host, host.fixtures.small_image(), TRUE)
    return lambda: user.time("runc", "run", "bench", times=host.scaled(30)).median()


def image_exec(host: Host) -> Trial:
    add_small_image(host)
    requests = [new_boxes(host, 1, image=SMALL)[0].exec(TRUE)] * host.scaled(300)
    return lambda: host.send(requests).median()


@contextmanager
def _changed_source(host: Host) -> Iterator[Box]:
    """A new one for each round: once it has been forked, a source has no changes left to hand on."""
    [source] = new_boxes(host, 1, image=SMALL)
    payload = FileRange.whole(host.fixtures.payload(_file_count(host)))
    _send_one(host, source.request("PUT", "/files/archive", has(size=payload.length), payload, path="/"))
    yield source
    host.ask(delete_all(host, 1 + host.scaled(FORKS)))


def _fork(host: Host, source: Box) -> Sample:
    forked, answer = _send_one(host, create(host, host.scaled(FORKS), **{"from": source.id}))
    forks = boxes_in(host, answer)
    ran = host.send([each.exec(CHECK_ONE_FILE) for each in forks])
    host.send([each.exec(CHECK_EVERY_FILE) for each in (forks[-1], source)])
    return _total(forked, ran)


def fork_time(host: Host) -> Trial:
    add_small_image(host)

    def trial() -> Sample:
        with _changed_source(host) as source:
            return _fork(host, source)

    return trial


def fork_disk(host: Host) -> Trial:
    add_small_image(host)

    def used() -> int:
        return int(output_of(["du", "--summarize", "--block-size=1", host.jail.root]).split()[0])

    def trial() -> Sample:
        with _changed_source(host) as source:
            before = used()
            _fork(host, source)
            return Sample(used() - before)

    return trial


def podman_fork(host: Host) -> Trial:
    user, payload = _podman_with_small_image(host), host.fixtures.payload(_file_count(host))
    unpack = [f"--volume={payload.inside}:/in.tar:ro", SMALL, "/bin/tar", "-xf", "/in.tar", "-C", "/"]

    def trial() -> Sample:
        user.run(*PODMAN_RUN, "--name=source", *unpack)
        committed = user.time(*PODMAN, "commit", "--quiet", "source", LARGE, prints=PODMAN_ID_BYTES)
        # Without --rm, since the forks are not deleted on the clock either.
        ran = user.time(*PODMAN_RUN, LARGE, *CHECK_ONE_FILE, times=host.scaled(FORKS))
        user.run(*PODMAN_RUN, LARGE, *CHECK_EVERY_FILE)
        user.run(*PODMAN, "rm", "--all")
        user.run(*PODMAN, "rmi", LARGE)
        return _total(committed, ran)

    return trial


def add(host: Host) -> Trial:
    require(host, "images")
    request = _add(host, LARGE, host.fixtures.large_image(_file_count(host)))
    layers = host.jail.outside(f"{STORE}/layers")

    def trial() -> Sample:
        timing, _ = _send_one(host, request)
        [box] = new_boxes(host, 1, image=LARGE)
        host.send([box.exec(CHECK_EVERY_FILE), delete(box)])
        host.ask(admin(host).request("DELETE", "/v1/images", has(deleted=True), name=LARGE))
        # Or the next round might find its layer in the store.
        wait_for(lambda: not any(layers.iterdir()), "the layer to go")
        return timing.total()

    return trial


def podman_import(host: Host) -> Trial:
    user, image = with_podman(host), host.fixtures.large_image(_file_count(host))

    def trial() -> Sample:
        timing = user.time(
            *PODMAN, "import", "--quiet", image.inside, LARGE, prints=len("sha256:") + PODMAN_ID_BYTES
        )
        user.run(*PODMAN_RUN, "--rm", LARGE, *CHECK_EVERY_FILE)
        user.run(*PODMAN, "rmi", LARGE)
        return timing.total()

    return trial


def unpack_with_tar(host: Host) -> Trial:
    image = host.fixtures.large_image(_file_count(host))
    root = host.jail.outside("/scratch/root")

    def trial() -> Sample:
        root.mkdir()
        timing = host.time_inside("spawn", "1", "tar", "-xf", image.inside, "-C", "root", result=0)
        host.jail.run("chroot", "/scratch/root", *CHECK_EVERY_FILE)
        remove_tree(root)
        return timing.total()

    return trial


row = partial(Row, group="images", mode=Mode.POOL, extension=True)
slow_row = partial(row, rounds=3, warm_up=False)
size_row = partial(row, unit="B", rounds=1, warm_up=False)
LIFECYCLE = "create, exec, delete with an image and its default allowlist"
FORK = "fork 400 MB of changes in 14,000 files 32 times, with the default allowlist and a command in each"
ADD = "add a 400 MB image of 14,000 files"
ROWS = [
    # First, while the kernel has no large trees to forget.
    size_row(
        "image-memory",
        what="memory per active image sandbox with its default allowlist, the kernel's included",
        setup=memory,
        goal=Goal(Rule.AT_MOST, 600e3),
    ),
    row("image-lifecycle", what=LIFECYCLE, setup=image_lifecycle, goal=Goal(Rule.AT_MOST, 5e-3)),
    row(
        "image-lifecycle-podman",
        what=LIFECYCLE,
        setup=image_lifecycle,
        goal=Goal(Rule.TIMES_FLOOR, 35),
        floor=Floor("podman run --network=none", podman_lifecycle),
    ),
    row(
        "image-lifecycle-runc",
        what=LIFECYCLE,
        setup=image_lifecycle,
        goal=Goal(Rule.TIMES_FLOOR, 5),
        floor=Floor("runc run, no network", runc_lifecycle),
    ),
    row(
        "image-exec",
        what="exec round trip in an image sandbox with its default allowlist",
        setup=image_exec,
        goal=Goal(Rule.WITHIN_FLOOR, 1.2),
        floor=Floor("no image", exec_true, Mode.POOL),
        rounds=9,
    ),
    slow_row(
        "image-fork",
        what=FORK,
        setup=fork_time,
        goal=Goal(Rule.TIMES_FLOOR, 50),
        floor=Floor("podman commit, 32 runs with --network=none", podman_fork),
    ),
    size_row(
        "image-fork-disk", what="disk space of that fork", setup=fork_disk, goal=Goal(Rule.AT_MOST, 10e6)
    ),
    slow_row(
        "image-add",
        what=ADD,
        setup=add,
        goal=Goal(Rule.TIMES_FLOOR, 3),
        floor=Floor("podman import", podman_import),
    ),
    slow_row("image-add-tar", what=ADD, setup=add, goal=WORKS, floor=Floor("tar -x", unpack_with_tar)),
]
