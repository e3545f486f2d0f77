"""Seeded input files. Each is made on first use, and every jail sees it read-only under /opt/bench."""

import os
import random
import shutil
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
INSIDE = "/opt/bench"
LOAD = f"{INSIDE}/sbx_load"


@dataclass(frozen=True)
class Fixture:
    path: Path

    @property
    def inside(self) -> str:
        return f"{INSIDE}/{self.path.name}"

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def content(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def names(self) -> list[str]:
        """Everything in a folder, at any depth."""
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*"))


def fill_flat(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        os.mknod(f"{folder}/file-{number:06}.txt", 0o644)


def _text(words: list[str], size: int) -> bytes:
    """Lines of about 100 bytes, like a build's log."""
    rng = random.Random(1)
    lines = [f"{n:06} {' '.join(rng.choices(words, k=12))}\n".encode() for n in range(4096)]
    return b"".join(rng.choices(lines, k=size * len(lines) // sum(map(len, lines))))


class Fixtures:
    def __init__(self, folder: Path, load: Path) -> None:
        self.folder = folder
        self._made: dict[str, Fixture] = {}
        folder.mkdir()
        self.load = Path(shutil.copy(load, folder / "sbx_load"))

    def _once(self, name: str, make: Callable[[Path], object]) -> Fixture:
        if name not in self._made:
            make(self.folder / name)
            self._made[name] = Fixture(self.folder / name)
        return self._made[name]

    def _file(self, name: str, pieces: Callable[[], Iterable[bytes]]) -> Fixture:
        def make(path: Path) -> None:
            with path.open("wb") as file:
                file.writelines(pieces())
                # Or the disk would write it back in the middle of some later row.
                os.fsync(file.fileno())

        return self._once(name, make)

    def blob(self, size: int) -> Fixture:
        rng = random.Random(size)
        return self._file(
            f"blob-{size}", lambda: (rng.randbytes(min(MIB, size - at)) for at in range(0, size, MIB))
        )

    def log(self, size: int = 8 * MIB) -> Fixture:
        words = 'INFO compiling src/net/socket.c test_reads_a_file PASSED [42%] in 0.031s key="value" the of'
        return self._file(f"log-{size}", lambda: [_text([*words.split(), "warning:", "unused"], size)])

    def multibyte(self) -> Fixture:
        words = "编译 测试通过 ファイル 読み込み 완료 проверка größe résumé ✓ → 🙂 ok"
        return self._file("multibyte", lambda: [_text(words.split(), 8 * MIB)])

    def flat(self, count: int) -> Fixture:
        return self._once(f"flat-{count}", lambda path: fill_flat(path, count))

    def tree(self, count: int) -> Fixture:
        """Like a checkout: 25 files to a folder, of 12 kB on average."""

        def make(path: Path) -> None:
            rng = random.Random(count)
            for number in range(count):
                file = path / f"package{number // 250}" / f"module{number // 25}" / f"file{number}.py"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(rng.randbytes(int(rng.expovariate(1 / 12_000))))

        return self._once(f"tree-{count}", make)

    def tar(self, tree: Fixture) -> Fixture:
        def make(path: Path) -> None:
            with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
                archive.add(tree.path, ".")

        return self._once(f"{tree.path.name}.tar", make)
