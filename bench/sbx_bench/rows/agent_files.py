"""The extensions for agents: archives, move and recursive listing."""

import io
import tarfile
from collections.abc import Callable

from ..box import Box, one_box
from ..checks import has, lists
from ..fixtures import KIB, Fixture
from ..host import Host
from ..jail import remove_tree
from ..load import Answer, Check, FileRange, Request, Sample
from ..row import Floor, Setup, Trial, in_both_modes
from .common import agent_row, repeated

SMALL = 8
LARGE = 2500


def _tree(host: Host, files: int) -> Fixture:
    return host.fixtures.tree(host.scaled(files))


def archives(tree: Fixture) -> Check:
    files = {name: (tree.path / name).read_bytes() for name in tree.names if (tree.path / name).is_file()}

    def check(answer: Answer) -> bool:
        if not answer.is_whole:
            return answer.size > sum(map(len, files.values())) and answer.body.endswith(bytes(1024))
        try:
            with tarfile.open(fileobj=io.BytesIO(answer.body)) as archive:
                members = {member.name.removeprefix("./"): archive.extractfile(member) for member in archive}
                return {name: file.read() for name, file in members.items() if file} == files
        except tarfile.TarError:
            return False

    return check


def pack(files: int, count: int) -> Setup:
    def setup(host: Host) -> Trial:
        box, tree = one_box(host), _tree(host, files)
        request = box.request("GET", "/files/archive", archives(tree), path=box.place(tree))
        return lambda: host.send([request] * host.scaled(count), bulk=files == LARGE).median()

    return setup


def unpack(files: int, count: int) -> Setup:
    def setup(host: Host) -> Trial:
        box, tree = one_box(host), _tree(host, files)
        body = FileRange.whole(host.fixtures.tar(tree))
        names = [f"unpacked{n}" for n in range(host.scaled(count))]
        requests = [
            box.request("PUT", "/files/archive", has(size=body.length), body, path=box.path(name))
            for name in names
        ]

        def trial() -> Sample:
            timing = host.send(requests)
            for name in names:
                box.expect_copy(name, tree)
            return timing.median()

        return trial

    return setup


def pack_with_tar(host: Host) -> Trial:
    tar = ["tar", "-c", "-C", _tree(host, LARGE).inside, "."]
    size = len(host.jail.run(*tar))
    return lambda: host.time_inside("pipe", "1", *tar, result=size).median()


def unpack_with_tar(host: Host) -> Trial:
    tar = ["tar", "-x", "--one-top-level=out", "-f", host.fixtures.tar(_tree(host, LARGE)).inside]

    def trial() -> Sample:
        timing = host.time_inside("spawn", "1", *tar, result=0)
        remove_tree(host.jail.outside("/scratch/out"))
        return timing.median()

    return trial


def move(host: Host) -> Trial:
    box, file, count = one_box(host), host.fixtures.blob(KIB), host.scaled(500)
    requests = [
        box.request(
            "POST",
            "/files/move",
            lambda a: "moved" in a.json(),
            path=box.path(f"f{n}"),
            to=box.path(f"f{n + 1}"),
        )
        for n in range(count)
    ]

    def trial() -> Sample:
        host.ask(box.write("f0", file.content))
        timing = host.send(requests)
        box.expect_copy(f"f{count}", file)
        return timing.median()

    return trial


def recursive_listing(files: int) -> Callable[[Box], Request]:
    def make(box: Box) -> Request:
        tree = _tree(box.host, files)
        return box.request("GET", "/files/list", lists(tree.names), path=box.place(tree), recursive=1)

    return make


ROWS = in_both_modes(
    agent_row("archive-get", "download 8 files as a tar", pack(SMALL, 24)),
    agent_row(
        "archive-get-large",
        "download 2,500 files as a tar",
        pack(LARGE, 2),
        floor=Floor("tar to a pipe", pack_with_tar),
    ),
    agent_row("archive-put", "upload 8 files as a tar", unpack(SMALL, 16)),
    agent_row(
        "archive-put-large",
        "upload 2,500 files as a tar",
        unpack(LARGE, 1),
        floor=Floor("tar -x", unpack_with_tar),
    ),
    agent_row("move", "move a file", move),
    agent_row("list-recursive", "recursive listing of 8 files", repeated(500, recursive_listing(SMALL))),
    agent_row(
        "list-recursive-large", "recursive listing of 2,500 files", repeated(8, recursive_listing(LARGE))
    ),
)
