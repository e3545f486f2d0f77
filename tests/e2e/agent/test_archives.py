"""Directories as tar streams."""

import gzip
import http.client
import io
import random
import tarfile

import pytest
from support import MIB, wait_until
from support.marks import needs, pool_only
from support.server import is_sanitized


def member(name, content=b"", mode=0o644, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.type, info.linkname, info.mtime = len(content), mode, kind, link, 1_600_000_000
    return info, content


def symlink(name, target):
    return member(name, mode=0o777, kind=tarfile.SYMTYPE, link=target)


def directory(name, mode=0o755):
    return member(name, mode=mode, kind=tarfile.DIRTYPE)


def pack(*members, form=tarfile.GNU_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def describe(data):
    """Each name's mode, time and content or link target."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        return {
            info.name.removeprefix("./"): (
                info.mode,
                info.mtime,
                archive.extractfile(info).read() if info.isreg() or info.islnk() else info.linkname,
            )
            for info in archive
            if info.name != "."
        }


def download(box, path, **params):
    answer = box.files("archive", path, **params)
    assert answer.status == 200, answer.body
    return answer.body


def repository():
    rng = random.Random(3)
    members = []
    for package in range(50):
        members.append(member(f"pkg{package}", mode=rng.choice([0o755, 0o700, 0o775]), kind=tarfile.DIRTYPE))
        for number in range(100):
            content, mode = rng.randbytes(rng.randrange(2000)), rng.choice([0o644, 0o755, 0o444, 0o666])
            members.append(member(f"pkg{package}/file{number}", content, mode))
    deep = "d" * 200
    members += [member(deep, mode=0o755, kind=tarfile.DIRTYPE), member(f"{deep}/{'n' * 255}", b"long")]
    members += [member(name, b"odd") for name in (".hidden", "-dash", "a b\nc", "漢字", "byte\udcff")]
    members += [symlink("near", "pkg0/file0"), symlink("far", f"{deep}/{'n' * 255}"), symlink("lost", "/no")]
    return pack(*members, member("hard", kind=tarfile.LNKTYPE, link=".hidden"))


def test_a_repository_of_5000_files_comes_back_identical(box):
    sent = repository()
    assert box.files("archive", "new/repo", sent).ok()["size"] == len(sent)
    received = describe(download(box, "new/repo"))
    assert len(received) > 5000 and received == describe(sent)
    assert box.sh("stat -c %h new/repo/hard; find new ! -user $(id -u)") == "2\n"


@pytest.mark.parametrize("flag", [1, None], ids=["declared", "detected"])
def test_gzip_both_ways(box, flag):
    sent = pack(member("text", b"abc" * 100_000))
    box.files("archive", "dir", gzip.compress(sent), gzip=flag).ok()
    received = download(box, "dir", gzip=1)
    assert len(received) < 10_000 and describe(gzip.decompress(received)) == describe(sent)


def test_unpacking_adds_to_a_directory_whatever_its_name(box):
    path = "-C $(touch ran) it's"
    box.write(f"{path}/old", b"old")
    box.write(f"{path}/both", b"old")
    sent = pack(member("both", b"new"))
    box.files("archive", path, iter([sent[:1], sent[1:700], sent[700:]])).ok()
    found = {name: content for name, (_, _, content) in describe(download(box, path)).items()}
    assert found == {"old": b"old", "both": b"new"}
    assert not box.path("ran").exists()


def test_only_a_new_directory_takes_the_mode_of_the_archive(box):
    box.sh("mkdir -m 1777 old")
    for name in ("old", "new"):
        box.files("archive", name, pack(member(".", mode=0o750, kind=tarfile.DIRTYPE), member("file"))).ok()
    assert box.sh("stat -c %a old new") == "1777\n750\n"


def test_a_tree_that_is_being_written_can_be_downloaded(box):
    box.sh("mkdir app; truncate -s 64M app/log")
    box.sh(["perl", "-MIO::Socket::UNIX", "-e", "IO::Socket::UNIX->new(Local => 'app/socket') or die"])
    with box.raw() as raw:
        raw.send(box.head_bytes("GET", "/files/archive?path=app"))
        response = http.client.HTTPResponse(raw.socket)
        response.begin()  # tar is now inside the log, and waits for this client.
        box.sh("echo more >> app/log; touch app/new")
        assert len(describe(response.read())["log"][2]) == 64 * MIB


def test_empty_directories_and_archives(box):
    box.files("archive", "empty", pack()).ok()
    assert describe(download(box, "empty")) == {}


def test_a_large_archive_is_streamed(server, box):
    sent = pack(member("big", bytes(64 * MIB)))
    box.files("archive", "dir", sent).ok()
    assert describe(download(box, "dir")) == describe(sent)
    assert is_sanitized() or server.rss_kb("VmHWM") < 16 * 1024


TWO_FILES = pack(member("first", b"1" * 1024), member("second", random.Random(4).randbytes(30_000)))
DAMAGED = {
    "in a file": TWO_FILES[:10_000],
    "in a header": TWO_FILES[:1600],
    "between members": TWO_FILES[:1536],
    "in the gzip stream": gzip.compress(TWO_FILES)[:10_000],
    "before the first byte": b"",
    "not a tar": b"plain text\n" * 1000,
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_truncated_archive_is_an_error(box, damage):
    assert box.files("archive", "dir", DAMAGED[damage]).error(400)
    box.files("archive", "dir", TWO_FILES).ok()


def test_a_cut_transfer_leaves_no_tar_running(server, box):
    def tars():
        return [process for process in server.processes() if process.name == "tar"]

    box.sh("mkdir big; truncate -s 1G big/file")
    upload = box.head_bytes("PUT", "/files/archive?path=dir", headers={"Content-Length": len(TWO_FILES)})
    for request in (upload + TWO_FILES[:10_000], box.head_bytes("GET", "/files/archive?path=big")):
        with box.raw() as connection:
            connection.send(request)
            wait_until(tars, "tar to start")
        wait_until(lambda: not tars(), "tar to end")
    assert box.get("/processes").ok() == []


@pytest.fixture
def outside(machine):
    """A directory beside the homes that file modes alone would let anyone write."""
    path = f"{machine.scratch}/outside"
    machine.sh(f"mkdir -m 777 {path}")
    return path


def test_members_cannot_leave_the_directory(server, box, outside):
    climb = "../" * 8 + outside.lstrip("/")
    for status, members in (
        (400, [member(f"{climb}/dots", b"x")]),
        (200, [member(f"{outside}/absolute", b"x")]),  # tar drops the leading slash.
        (400, [symlink("out", outside), member("out/through", b"x")]),
        (400, [symlink("up", climb), member("up/through", b"x")]),
    ):
        answer = box.files("archive", "dir", pack(member("inside", b"x"), *members))
        assert answer.status == status, answer.body
        assert list(server.path(outside).iterdir()) == []
        assert box.read("dir/inside") == b"x"
        box.files("delete", "dir", recursive=1).ok()


@pool_only
def test_an_existing_link_does_not_lead_out_of_the_home(server, box, outside):
    server.path(f"{outside}/foreign").write_text("foreign")
    box.sh(f"mkdir dir; ln -s {outside} dir/out")
    box.files("archive", "dir", pack(member("out/through", b"x"))).error(400)
    box.sh(f"ln -s {outside} link")
    box.files("archive", "link", pack(member("through", b"x"))).error(400)
    box.files("archive", "link").error(400)
    assert [path.name for path in server.path(outside).iterdir()] == ["foreign"]
    assert describe(download(box, "/"))["link"][2] == outside


@pytest.mark.parametrize("padding", [0, 4 * MIB], ids=["small", "large"])
def test_an_unreadable_file_is_never_a_silent_short_archive(start_server, mode, padding):
    box = start_server(mode, ordinary_user=mode == "dedicated").box()
    box.sh(f"mkdir dir; head -c {padding} /dev/zero > dir/padding; echo text > dir/locked")
    assert "locked" in describe(download(box, "dir"))
    box.sh("chmod 0 dir/locked")
    try:
        assert "locked" in box.files("archive", "dir").error(400)
    except (http.client.IncompleteRead, ConnectionResetError):
        pass  # The failure came after the head, so a cut connection is how it is told.


def test_bad_paths_are_named(box):
    box.write("file", b"x")
    assert "missing" in box.files("archive", "missing").error(404)
    assert "file" in box.files("archive", "file").error(400)
    assert "file" in box.files("archive", "file", pack()).error(400)
    assert "path" in box.files("archive", None).error(400)


def test_an_image_without_a_working_tar_says_so(start_server, mode):
    box = start_server(mode, setup='mount --bind /dev/null "$(command -v tar)"').box()
    assert "tar" in box.files("archive", ".").error(400)
    assert "tar" in box.files("archive", "dir", pack()).error(400)


@pytest.fixture(params=["gnu", pytest.param("busybox", marks=needs("busybox"))])
def unprivileged(request, start_server, mode):
    """A sandbox that is not root, in an image with that tar."""
    setup = 'mount --bind "$(command -v busybox)" "$(command -v tar)"' if request.param == "busybox" else None
    return start_server(mode, ordinary_user=mode == "dedicated", setup=setup).box()


def test_a_link_to_a_directory_stays(unprivileged):
    unprivileged.sh("mkdir -p root/usr/bin; touch root/usr/bin/sh; ln -s usr/bin root/bin")
    unprivileged.files("archive", "root", pack(directory("bin"), member("bin/tool"))).ok()
    assert unprivileged.sh("readlink root/bin; ls root/bin/") == "usr/bin\nsh\ntool\n"


@pytest.mark.needs_root("the directory belongs to another user")
def test_another_owners_open_directory_can_be_unpacked_into(unprivileged):
    box, many = unprivileged, [f"{number:0200}" for number in range(300)]
    for name in ("", *many):
        box.path(f"open/{name}").mkdir()
        box.path(f"open/{name}").chmod(0o777)
    box.path("open/closed").mkdir(0o755)
    members = [directory("."), *map(directory, many), member(f"{many[0]}/f", b"text")]
    box.files("archive", "open", pack(*members)).ok()
    assert box.sh(f"cat open/{many[0]}/f; stat -c ' %a' open") == "text 777\n"
    assert "closed/f" in box.files("archive", "open", pack(*members, member("closed/f"))).error(400)


def test_read_only_directories_are_filled_and_keep_their_modes(unprivileged):
    deep = f"ro/{'d' * 70}/{'e' * 70}"
    inner = pack(directory("nested", 0o555))
    members = [
        directory("ro", 0o555),
        directory(deep[:73]),
        directory(deep, 0o500),
        member(f"{deep}/inner.tar", inner),
    ]
    members += [symlink("ro/link", "../f"), member("f"), member("ro/late", b"text")]
    for form, wrap in (
        (tarfile.GNU_FORMAT, bytes),
        (tarfile.PAX_FORMAT, gzip.compress),
        (tarfile.USTAR_FORMAT, bytes),
    ):
        unprivileged.files("archive", f"to{form}", wrap(pack(*members, form=form))).ok()
        assert describe(download(unprivileged, f"to{form}")).keys() == describe(pack(*members)).keys()
        assert unprivileged.sh(f"stat -c %a ro {deep}", cwd=f"to{form}") == "555\n500\n"
        assert unprivileged.read(f"to{form}/{deep}/inner.tar") == inner


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([("bin", 0o755), ("bin/ro", 0o555), ("bin/rw", 0o755)], {"usr/bin/ro": 0o555, "usr/bin/rw": 0o755}),
        ([("d", 0o555), ("e", 0o755), ("./d", 0o755), ("e", 0o555)], {"d": 0o755, "e": 0o555}),
        (
            [("d/e", 0o555), ("d", 0o444), ("f", 0o444), ("f/g", 0o555)],
            {"d": 0o444, "d/e": 0o555, "f/g": 0o555},
        ),
        ([(".", 0o555), ("d", 0o555)], {".": 0o755, "d": 0o555}),
    ],
    ids=["below a link", "repeated", "child first", "the top"],
)
@pytest.mark.needs_root("it looks into closed directories")
def test_a_directory_ends_with_the_mode_of_its_last_header(unprivileged, headers, expected):
    unprivileged.sh("umask 022; mkdir -p root/usr/bin; ln -s usr/bin root/bin")
    unprivileged.files("archive", "root", pack(*(directory(*header) for header in headers))).ok()
    found = {name: unprivileged.path(f"root/{name}").stat().st_mode & 0o700 for name in expected}
    assert found == {name: mode & 0o700 for name, mode in expected.items()}  # BusyBox applies the umask.


def test_modes_are_not_narrowed_through_a_link_that_leads_out(unprivileged):
    unprivileged.sh("mkdir -p root beside/d; ln -s ../beside root/up; ln -s $PWD/beside root/absolute")
    members = [directory(name, 0o555) for name in ("inside", "up/d", "absolute/d")]
    assert unprivileged.files("archive", "root", pack(*members)).status in (200, 400)
    assert unprivileged.sh("stat -c %A root/inside beside/d | cut -c 2-4") == "r-x\nrwx\n"
