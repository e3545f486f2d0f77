"""Seeded input files. Each is made on first use, and every jail sees it read-only under /opt/bench."""

import hashlib
import io
import os
import random
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from .jail import ENVIRONMENT, BenchError, output_of

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
INSIDE = "/opt/bench"
LOAD = f"{INSIDE}/sbx_load"
IMAGE_PROGRAMS = ("true", "sleep", "tar", "md5sum")
# Both succeed only where `Fixtures.payload` has been unpacked at the root. The first reads one small file.
CHECK_ONE_FILE = ["/bin/md5sum", "--quiet", "--check", "/payload/first.md5"]
CHECK_EVERY_FILE = ["/bin/md5sum", "--quiet", "--check", "/payload/all.md5"]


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


def _add(archive: tarfile.TarFile, path: str, content: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(path.lstrip("/"))
    member.size, member.mode = len(content), mode
    archive.addfile(member, io.BytesIO(content))


def _add_system(archive: tarfile.TarFile) -> None:
    """This machine's own programs, so that one costs the same to start in an image as outside it."""
    files = {path: path for path in ["/etc/ld.so.cache"] if os.path.exists(path)}
    for name in IMAGE_PROGRAMS:
        program = shutil.which(name, path=ENVIRONMENT["PATH"])
        if program is None:
            raise BenchError(f"the image needs {name}")
        files[f"/bin/{name}"] = program
        files |= {path: path for path in re.findall(r"(/\S+) \(0x", output_of(["ldd", program]).decode())}
    for path, source in files.items():
        _add(archive, path, Path(source).read_bytes(), 0o755)
    _add(archive, "/etc/passwd", b"root:x:0:0::/:/bin/true\n")
    _add(archive, "/etc/group", b"root:x:0:\n")


def _add_payload(archive: tarfile.TarFile, count: int) -> None:
    """Like installed packages: 10 files to a folder, of 28.6 kB on average, so 14,000 make 400 MB."""
    rng, sums = random.Random(count), []
    for number in range(count):
        path = f"/payload/package{number // 250}/module{number // 10}/file{number}"
        content = rng.randbytes(int(rng.expovariate(1 / 28_600)))
        _add(archive, path, content)
        sums.append(f"{hashlib.md5(content).hexdigest()}  {path}\n".encode())
    _add(archive, CHECK_ONE_FILE[-1], sums[0])
    _add(archive, CHECK_EVERY_FILE[-1], b"".join(sums))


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

    def _archive(self, name: str, *parts: Callable[[tarfile.TarFile], None]) -> Fixture:
        def make(path: Path) -> None:
            with path.open("wb") as file:
                with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
                    for add in parts:
                        add(archive)
                os.fsync(file.fileno())

        return self._once(name, make)

    def small_image(self) -> Fixture:
        """The tar of a root file system that has `IMAGE_PROGRAMS`."""
        return self._archive("image.tar", _add_system)

    def payload(self, count: int) -> Fixture:
        """The tar of that many files, and of their checksums."""
        return self._archive(f"payload-{count}.tar", partial(_add_payload, count=count))

    def large_image(self, count: int) -> Fixture:
        """`small_image` and `payload` in one."""
        return self._archive(f"image-{count}.tar", _add_system, partial(_add_payload, count=count))
