"""The file routes of the base protocol."""

from collections.abc import Callable

from ..box import Box, one_box
from ..checks import has, is_bytes, lists
from ..fixtures import KIB, MIB, Fixture, fill_flat
from ..host import Host, Mode
from ..jail import remove_tree
from ..load import FileRange, Request, Sample, Timing
from ..probe import meanwhile
from ..row import NO_SLOWER, QUICK_HEALTH, Floor, Row, Trial, faster, in_both_modes
from .common import large_blob, repeated

LISTED = 50_000
DOWNLOADS = 6


def read(box: Box, file: Fixture) -> Request:
    return box.request("GET", "/files/read", is_bytes(file.content), path=box.place(file))


def ranges(box: Box, file: Fixture) -> list[Request]:
    return [box.write("upload", FileRange(file, at, MIB), offset=at) for at in range(0, file.size, MIB)]


def download(host: Host) -> Trial:
    file = large_blob(host)
    requests = [read(one_box(host), file)] * DOWNLOADS
    return lambda: host.send(requests, bulk=True).per_gib(file.size * DOWNLOADS)


def upload(plan: Callable[[Box, Fixture], list[Request]]) -> Callable[[Host], Trial]:
    def setup(host: Host) -> Trial:
        box, file = one_box(host), large_blob(host)

        def trial() -> Sample:
            timing = host.send(plan(box, file), clients=16)
            box.expect_copy("upload", file)
            return timing.per_gib(file.size)

        return trial

    return setup


def stat(box: Box) -> Request:
    return box.request("GET", "/files/stat", has(size=KIB), path=box.place(box.host.fixtures.blob(KIB)))


def listing(count: int) -> Callable[[Box], Request]:
    def make(box: Box) -> Request:
        folder = box.host.fixtures.flat(box.host.scaled(count))
        return box.request("GET", "/files/list", lists(folder.names), path=box.place(folder), limit=LISTED)

    return make


def scan(host: Host) -> Trial:
    folder = host.fixtures.flat(host.scaled(LISTED))
    return lambda: host.time_inside("scan", "1", folder.inside, result=len(folder.names)).median()


def overwrite(host: Host) -> Trial:
    box, file = one_box(host), host.fixtures.blob(KIB)

    def trial() -> Sample:
        timing = host.send([box.write("small", file.content)] * host.scaled(200))
        box.expect_copy("small", file)
        return timing.median()

    return trial


def write_bytewise(host: Host) -> Trial:
    box, file = one_box(host), host.fixtures.blob(host.scaled(KIB))
    requests = [box.write("bytes", bytes([byte]), offset=at) for at, byte in enumerate(file.content)]

    def trial() -> Sample:
        timing = host.send(requests)
        box.expect_copy("bytes", file)
        return timing.median()

    return trial


def write_tiny_files(host: Host) -> Trial:
    box = one_box(host)
    files = {f"tiny/{n // 20}/{n}.txt": b"file %d\n" % n for n in range(host.scaled(1000))}
    requests = [box.write(name, content) for name, content in files.items()]

    def trial() -> Sample:
        timing = host.send(requests, clients=8)
        is_right = all(box.on_disk(name).read_bytes() == content for name, content in files.items())
        host.expect(is_right, "a tiny file differs")
        remove_tree(box.on_disk("tiny"))
        return timing.each()

    return trial


def _delete(box: Box, name: str, **query: object) -> Request:
    return box.request(
        "DELETE",
        "/files/delete",
        lambda a: a.json()["deleted"].endswith(name) is True,
        path=box.path(name),
        **query,
    )


def mkdir_and_delete(host: Host) -> Trial:
    box = one_box(host)
    mkdir = box.request("POST", "/files/mkdir", lambda a: "created" in a.json(), path=box.path("folder"))
    return lambda: host.send([mkdir, _delete(box, "folder")] * host.scaled(400), steps=2).median()


def _tree_deleter(host: Host) -> Callable[[], Timing]:
    """Makes a large folder now, and returns what deletes it."""
    box = one_box(host)
    fill_flat(box.on_disk("doomed"), host.scaled(10_000))

    def delete() -> Timing:
        timing = host.send([_delete(box, "doomed", recursive=1)])
        host.expect(not box.on_disk("doomed").exists(), "the deleted folder is still there")
        return timing

    return delete


def delete_tree(host: Host) -> Trial:
    return lambda: _tree_deleter(host)().median()


def health_during_delete(host: Host) -> Trial:
    return lambda: meanwhile(host, host.health(), _tree_deleter(host))


def health_during_download(host: Host) -> Trial:
    requests = [read(one_box(host), large_blob(host))] * (2 * DOWNLOADS)
    return lambda: meanwhile(host, host.health(), lambda: host.send(requests, bulk=True))


def health_during_upload(host: Host) -> Trial:
    box, file = one_box(host), large_blob(host)

    def trial() -> Sample:
        sample = meanwhile(host, host.health(), lambda: host.send(ranges(box, file) * 2, clients=16))
        box.expect_copy("upload", file)
        return sample

    return trial


BARE = Floor("bare server")
SPLICE = Floor("bare splice")
upload_whole = upload(lambda box, file: [box.write("upload", FileRange.whole(file))])
read_small = repeated(2000, lambda box: read(box, box.host.fixtures.blob(KIB)))

ROWS = [
    Row("download", "table", "download", download, faster(2.7), unit="s/GiB", floor=Floor("bare sendfile")),
    Row(
        "upload",
        "table",
        "upload, 1 MiB ranges on 16 connections",
        upload(ranges),
        faster(1.4),
        unit="s/GiB",
        floor=SPLICE,
        rounds=7,
    ),
    Row("stat", "table", "stat, 32 connections", repeated(20_000, stat, 32), faster(1), floor=BARE),
    Row(
        "list",
        "table",
        "listing 50,000 files",
        repeated(1, listing(LISTED)),
        faster(2.7),
        floor=Floor("readdir, fstatat", scan),
    ),
    Row("pool-download", "routes", "download", download, NO_SLOWER, Mode.POOL, "s/GiB", rounds=3),
    Row(
        "pool-upload",
        "routes",
        "upload, 1 MiB ranges on 16 connections",
        upload(ranges),
        NO_SLOWER,
        Mode.POOL,
        "s/GiB",
        rounds=3,
    ),
    *in_both_modes(
        Row("stat-one", "routes", "stat, one connection", repeated(2000, stat), NO_SLOWER, floor=BARE),
        Row("read-small", "routes", "read 1 KiB", read_small, NO_SLOWER, floor=BARE),
        Row("write-small", "routes", "replace a 1 KiB file", overwrite, NO_SLOWER),
        Row("write-one-byte", "routes", "write one byte at an offset", write_bytewise, NO_SLOWER, floor=BARE),
        Row("write-tiny-files", "routes", "write 1,000 tiny files, 8 clients", write_tiny_files, NO_SLOWER),
        Row(
            "write-whole",
            "routes",
            "upload in one request",
            upload_whole,
            NO_SLOWER,
            unit="s/GiB",
            floor=SPLICE,
        ),
        Row("list-small", "routes", "listing 20 files", repeated(1000, listing(20)), NO_SLOWER),
        Row("mkdir-delete", "routes", "make a folder and delete it", mkdir_and_delete, NO_SLOWER),
    ),
    Row("delete-tree", "routes", "delete 10,000 files", delete_tree, NO_SLOWER, rounds=3, warm_up=False),
    Row(
        "health-download",
        "routes",
        "/health during a download",
        health_during_download,
        QUICK_HEALTH,
        warm_up=False,
    ),
    Row(
        "health-upload",
        "routes",
        "/health during an upload",
        health_during_upload,
        QUICK_HEALTH,
        warm_up=False,
    ),
    Row(
        "health-delete-tree",
        "routes",
        "/health while 10,000 files are deleted",
        health_during_delete,
        QUICK_HEALTH,
        rounds=3,
        warm_up=False,
    ),
]
