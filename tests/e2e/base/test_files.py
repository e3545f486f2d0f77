"""Reading, listing, describing, deleting and making directories."""

import http.client
import os
import random

import pytest
from support import MIB
from support.marks import dedicated_only, pool_only

ODD_NAMES = ["a+b", "a b", "a%20b", "#?&=", "two\nlines", "漢字", '"\\', "-rf", "...", "x" * 255]


def names(listing):
    return [entry["name"] for entry in listing["entries"]]


def test_read_gives_any_range(box):
    data = random.Random(3).randbytes(3 * MIB + 1)
    box.write("f", data)
    assert box.read("f") == data
    for offset, length in [(0, 0), (0, 1), (7, MIB), (3 * MIB, 9), (len(data), 1), (2**40, 1), (1, 2**62)]:
        assert box.read("f", offset=offset, length=length) == data[offset : offset + length]
    assert box.read("f", offset=5) == data[5:]


def test_failures_have_their_status_and_name_the_path(box):
    box.write("dir/file", b"x")
    for operation in ("read", "stat", "list", "delete"):
        assert "missing" in box.files(operation, "dir/missing").error(404)
    assert "dir" in box.files("read", "dir").error(409)
    assert "dir/file" in box.files("list", "dir/file").error(400)
    assert "dir/file" in box.files("mkdir", "dir/file").error(400)
    assert box.files("stat", "x" * 256).error(400)


def test_bad_parameters_are_named(box):
    box.write("f", b"old")
    for operation, name, values in [
        ("read", "offset", ["-1", "x", "1.5", "9" * 30]),
        ("read", "length", ["-1", "x"]),
        ("write", "mode", ["999", "rwx", "77777"]),
        ("write", "offset", ["-1", "x"]),
        ("write", "truncate_to", ["-1", "x"]),
        ("list", "limit", ["-1", "0", "x"]),
        ("delete", "recursive", ["maybe"]),
    ]:
        for value in values:
            assert name in box.files(operation, "f", **{name: value}).error(400), (operation, value)
    for operation in ("read", "write", "list", "stat", "delete", "mkdir"):
        assert "path" in box.files(operation, None).error(400)
        assert box.files(operation, "f\0g").error(400)
    assert box.read("f") == b"old"


def test_special_files_are_refused_at_once(box):
    box.sh("mkfifo fifo")
    os.mknod(box.path("socket"), 0o140600)
    for path in ["fifo", "socket", *(["/dev/zero"] if box.mode == "dedicated" else [])]:
        assert path in box.files("read", path).error(400)
    assert box.files("write", "fifo", b"x", offset=0).error(400)


@dedicated_only
def test_proc_and_sys_files_are_read_to_their_end(box):
    for path in ("/proc/version", "/proc/filesystems", "/sys/devices/system/cpu/possible"):
        with open(path, "rb") as direct:
            # gVisor gives the lines in any order.
            assert sorted(box.read(path).splitlines(True)) == sorted(direct) != []


def test_a_file_that_shrinks_midway_breaks_the_connection(box):
    box.sh("truncate -s 1G f")
    with box.stream("GET", "/files/read?path=f") as download:
        assert download.response.read(10) == bytes(10)
        box.sh("truncate -s 1M f")
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            download.response.read()


def test_sizes_and_offsets_pass_4_gib(box):
    box.write("f", b"end", offset=5 << 30)
    assert box.files("stat", "f").ok()["size"] == (5 << 30) + 3
    assert box.read("f", offset=(5 << 30) - 1) == b"\0end"


def test_an_entry_has_exactly_six_keys(box):
    box.sh("mkdir -m 750 d; printf abc > d/f; chmod 640 d/f; touch -d @1700000000.25 d/f; ln -s gone d/l")
    path = f"{box.home}/d/f"
    expected = {
        "mode": "640",
        "mtime_ms": 1700000000250,
        "name": "f",
        "path": path,
        "size": 3,
        "type": "file",
    }
    assert box.files("stat", path).ok() == expected
    listing = box.files("list", f"{box.home}/d").ok()
    link = box.files("stat", f"{box.home}/d/l").ok()
    assert listing == {"entries": [expected, link], "next": None, "truncated": False}
    assert (link["type"], link.keys()) == ("symlink", expected.keys())
    directory = box.files("stat", "d/").ok()
    assert (directory["type"], directory["mode"], directory["name"]) == ("dir", "750", "d")


def test_odd_names_round_trip(box):
    for name in ODD_NAMES:
        box.write(f"d/{name}", name)
        assert box.path(f"d/{name}").read_text() == name
    listing = box.files("list", "d").ok()
    assert names(listing) == sorted(ODD_NAMES, key=str.encode)
    for entry in listing["entries"]:
        assert box.read(entry["path"]).decode() == entry["name"]
        box.files("delete", entry["path"]).ok()
    assert names(box.files("list", "d").ok()) == []


def test_a_plus_in_the_query_is_a_space(box):
    box.put("/files/write?path=a+b%2Bc", body=b"x").ok()
    assert box.path("a b+c").exists()


def test_paging_passes_names_that_are_not_utf8(box):
    raw = [b"B", b"a", b"a\xfe", b"a\xff", b"b", "é".encode(), b"\xff"]
    for name in reversed(raw):
        box.write(b"d/" + name, name)
        assert box.read(b"d/" + name) == name
    assert sorted(os.listdir(bytes(box.path("d")))) == raw
    pages = [box.files("list", "d", limit=1).ok()]
    while pages[-1]["truncated"]:
        pages.append(box.files("list", "d", limit=1, after=pages[-1]["next"]).ok())
    assert [names(page) for page in pages] == [[name.decode(errors="replace")] for name in raw]
    assert [page["next"] for page in pages] == ["B", "a", "/61fe", "/61ff", "b", "é", None]
    assert names(box.files("list", "d", after="ab").ok())[0] == "a\ufffd"


def test_a_page_is_10000_entries_and_at_most_50000(box):
    box.write("d/00000", b"")
    directory = os.open(box.path("d"), os.O_RDONLY)
    expected = [f"{i:05}" for i in range(50_001)]
    for name in expected[1:]:
        os.link("00000", name, src_dir_fd=directory, dst_dir_fd=directory)
    os.close(directory)
    first = box.files("list", "d").ok()
    assert (names(first), first["next"], first["truncated"]) == (expected[:10_000], "09999", True)
    rest = box.files("list", "d", limit=50_000, after="00000").ok()
    assert (names(rest), rest["next"], rest["truncated"]) == (expected[1:], None, False)
    assert "50000" in box.files("list", "d", limit=50_001).error(400)


def test_a_listing_is_never_stale(box):
    for name in "ac":
        box.write(f"d/{name}", b"")
    assert names(box.files("list", "d", limit=1).ok()) == ["a"]
    box.sh("touch d/b; rm d/c")
    assert names(box.files("list", "d").ok()) == ["a", "b"]


def test_mkdir_makes_parents_and_accepts_what_exists(box):
    path = f"{box.home}/a/b/c"
    for _ in range(2):
        assert box.files("mkdir", path).ok() == {"created": path}
    assert box.path("a/b/c").is_dir()


def test_delete_needs_recursive_for_a_tree_and_never_follows_links(box):
    box.sh("mkdir -p tree/sub kept empty; touch tree/sub/f kept/f; ln -s ../kept tree/in; ln -s kept link")
    assert "tree" in box.files("delete", "tree").error(400)
    assert box.path("tree/sub/f").exists()
    for name, recursive in (("tree", True), ("link", True), ("empty", None)):
        path = f"{box.home}/{name}"
        assert box.files("delete", path, recursive=recursive).ok() == {"deleted": path}
        assert not os.path.lexists(box.path(name))
    assert box.path("kept/f").exists()


@dedicated_only
def test_dedicated_mode_follows_links(box):
    box.sh(
        "mkdir real; printf 'the whole target' > real/f; ln -s real dir; ln -s real/f file; ln -s loop loop"
    )
    assert box.read("file") == box.read("dir/f") == box.read("dir/../real/./f") == b"the whole target"
    assert box.files("stat", "file").ok()["size"] == 16
    assert names(box.files("list", "dir").ok()) == ["f"]
    assert "loop" in box.files("read", "loop").error(400)


@pool_only
def test_pool_paths_are_rooted_at_the_home(box):
    for path in ("d/f", "/d/f", "../../d/f", "/x/../d//./f", f"{box.home}/d/f"):
        box.write(path, path)
        assert box.path("d/f").read_text() == path
        assert box.files("stat", path).ok()["path"] == f"{box.home}/d/f"
    for path in ("/", ".", "..", box.home):
        assert box.files("delete", path, recursive=True).error(400)
    assert box.path("d/f").exists()


@pool_only
def test_what_the_api_makes_belongs_to_the_sandbox(box):
    box.write("a/whole", b"x")
    box.write("a/ranged", b"x", offset=0)
    box.files("mkdir", "b/c").ok()
    owner = f"{box.uid}:{box.uid}"
    described = box.sh("stat -c %a,%u:%g a/whole a/ranged a b b/c").split()
    assert described == [f"600,{owner}"] * 2 + [f"700,{owner}"] * 3


@pool_only
def test_pool_mode_follows_no_link(box):
    box.sh("mkdir real; printf old > real/f; ln -s real dir; ln -s real/f file")
    for operation in ("read", "write", "list", "stat", "delete", "mkdir"):
        assert box.files(operation, "dir/f").error(400), operation
    for operation, path in (("read", "file"), ("write", "file"), ("list", "dir"), ("mkdir", "dir")):
        assert box.files(operation, path).error(400), operation
    assert box.files("stat", "file").ok()["type"] == "symlink"
    box.files("delete", "file").ok()
    assert box.read("real/f") == b"old"


def test_an_unknown_or_repeated_parameter_is_named_and_changes_nothing(server, box):
    box.write("f", b"old")
    for method, route in [
        ("PUT", "/files/write?path=f&append=1"),
        ("DELETE", "/files/delete?path=f&append"),
        ("POST", "/files/move?path=f&to=g&append=1"),
        ("GET", "/files/read?path=f&append="),
        ("POST", "/exec?append=1"),
        ("GET", "/processes?append=1"),
    ]:
        assert "append" in box.request(method, route, json={"cmd": "rm f"}).error(400)
    assert "path" in box.put("/files/write?path=f&path=g", body=b"new").error(400)
    assert "append" in server.client.get("/health?append=1").error(400)
    box.with_token(None).get("/files/read?append=1").error(403)
    assert box.get("/files/read?&path=f&").body == b"old"


def test_a_tilde_is_the_home(start_server, machine, mode):
    box = start_server(mode, env={"HOME": f"{machine.work}/home"}).box()
    home = box.home if mode == "pool" else f"{machine.work}/home"
    assert box.write("~/d/f", b"text")["path"] == f"{home}/d/f"
    box.files("move", "~//d/f", to="~/g").ok()
    box.files("archive", "~/copy", box.files("archive", "~/d").body).ok()
    box.files("delete", "~", recursive=1).error(400)
    assert box.sh("cat ~/g; test -d ~/copy -a ! -e ./~") == "text"
    for literal in ("./~/f", "~x"):
        box.write(literal, b"literal")
        assert box.path(literal).read_text() == "literal"


@dedicated_only
def test_relative_paths_start_at_the_directory_that_has_the_servers_name_for_it(box):
    box.sh(f"cd /; rm -r {box.home}; mkdir {box.home}; echo new > {box.home}/f")
    assert box.read("f") == b"new\n"
    box.write("d/g", b"text")
    box.files("move", "d/g", to="h").ok()
    box.files("delete", "f").ok()
    box.files("delete", ".", recursive=1).error(400)
    assert names(box.files("list", ".").ok()) == sorted(os.listdir(box.path())) == ["d", "h"]


def test_a_fifo_is_listed_as_a_file(box):
    box.sh("mkfifo fifo")
    assert box.files("stat", "fifo").ok()["type"] == "file"
