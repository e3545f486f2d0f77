"""Renaming, and recursive listing."""

import os

import pytest
from support.marks import dedicated_only, pool_only
from support.pool import PYTHON


def page(box, path, **params):
    return box.files("list", path, recursive=1, **params).ok()


def all_names(box, path, limit):
    names, after = [], None
    while True:
        answer = page(box, path, limit=limit, after=after)
        names += [entry["name"] for entry in answer["entries"]]
        assert len(answer["entries"]) <= limit
        if not answer["truncated"]:
            return names
        after = answer["next"]


def test_move_renames_files_and_directories(box):
    box.write("dir/a +%#?漢", b"text", mode="640")
    inode = box.path("dir/a +%#?漢").stat().st_ino
    source, target = f"{box.home}/dir/a +%#?漢", f"{box.home}/dir/b"
    assert box.files("move", source, to=target).ok() == {"moved": source, "to": target}
    box.files("move", "dir", to="renamed").ok()
    assert os.listdir(box.path("renamed")) == ["b"] and not box.path("dir").exists()
    assert (box.path("renamed/b").stat().st_ino, box.read("renamed/b")) == (inode, b"text")


def test_move_replaces_a_file(box):
    box.write("new", b"new")
    box.write("old", b"old")
    box.files("move", "new", to="old").ok()
    assert box.read("old") == b"new"


def test_a_move_that_fails_changes_nothing(box):
    box.write("dir/file", b"1")
    box.write("full/file", b"2")
    assert "missing" in box.files("move", "missing", to="anywhere").error(404)
    assert "to" in box.files("move", "dir").error(400)
    for target in ("full", "dir/below", "a\0b"):
        box.files("move", "dir", to=target).error(400)
    assert (box.read("dir/file"), box.read("full/file")) == (b"1", b"2")


@pool_only
def test_move_stays_inside_the_home(server, box):
    sibling = server.box()
    sibling.write("theirs", b"theirs")
    box.write("mine", b"mine")
    box.sh(f"ln -s {sibling.home} link")
    box.files("move", "mine", to="link/mine").error(400)
    box.files("move", "link/theirs", to="taken").error(400)
    box.files("move", f"../{sibling.id}/theirs", to="taken").error(404)
    box.files("move", "/", to="home").error(400)
    box.files("move", "mine", to="../../moved").ok()
    assert (box.read("moved"), sibling.read("theirs")) == (b"mine", b"theirs")


def test_a_recursive_listing_has_relative_names_and_usable_paths(box):
    box.sh("mkdir -p top/a/b top/empty; printf 123 > top/a/b/file; ln -s .. top/a/loop")
    answer = page(box, f"{box.home}/top")
    found = [(entry["name"], entry["type"]) for entry in answer["entries"]]
    assert found == [
        ("a", "dir"),
        ("a/b", "dir"),
        ("a/b/file", "file"),
        ("a/loop", "symlink"),
        ("empty", "dir"),
    ]
    assert (answer["next"], answer["truncated"]) == (None, False)
    file = answer["entries"][2]
    assert (file["size"], box.read(file["path"])) == (3, b"123")
    assert [entry["name"] for entry in box.files("list", "top", recursive=0).ok()["entries"]] == [
        "a",
        "empty",
    ]


@pytest.mark.parametrize("limit", [1, 3, 1000])
def test_pages_are_in_byte_order_of_the_whole_path(box, limit):
    # "-" and "." sort before "/", and "0" after it, so a directory's children do not follow it directly.
    files = [b"a/x", b"a/y/z", b"a-b/x", b"a.txt", b"a0", b"\xff/x", b"\xff/\xfe", b"b\n/c", "é".encode()]
    for name in files:
        box.write(b"top/" + name, b"")
    expected = sorted([*files, b"a", b"a/y", b"a-b", b"\xff", b"b\n"])
    assert all_names(box, "top", limit) == [name.decode(errors="replace") for name in expected]


def test_paging_goes_on_after_the_cursors_directory_is_removed(box):
    box.sh("mkdir -p top/a top/b; touch top/a/1 top/a/2 top/b/1")
    after = page(box, "top", limit=2)["next"]
    box.files("delete", "top/a", recursive=1).ok()
    assert [entry["name"] for entry in page(box, "top", after=after)["entries"]] == ["b", "b/1"]


def test_a_tree_deeper_than_the_descriptor_limit(start_server, mode):
    box = start_server(mode, nofile=256).box()
    box.sh(f"mkdir -p top/{'d/' * 600}")
    assert all_names(box, "top", 250) == ["/".join("d" * depth) for depth in range(1, 601)]


@pool_only
def test_a_directory_that_cannot_be_searched_is_listed_alone_at_any_depth(box):
    deep = "top/" + "d/" * 9 + "shut"
    box.sh(f"mkdir -p {deep}/inner; touch top/last; chmod 600 {deep}")
    names = [entry["name"] for entry in box.files("list", "top", recursive=1).ok()["entries"]]
    assert names[-2:] == [deep.removeprefix("top/"), "last"]


@pytest.mark.parametrize("letter", [b"d", b"\xff"])
def test_paging_passes_names_longer_than_a_requests_head(box, letter):
    grow = f"for _ in range(300): os.mkdir({letter} * 255); os.chdir({letter} * 255)"
    box.sh(
        [PYTHON, "-c", f"import os\nos.mkdir('top'); os.chdir('top')\n{grow}\nfor n in 'abcde': open(n, 'w')"]
    )
    names, after = [], None
    for limit in (100, 100, 50, 51, 2, 2):
        answer = page(box, "top", limit=limit, after=after)
        names, after = names + [entry["name"][-1] for entry in answer["entries"]], answer["next"]
    assert (names[300:], after) == ([*"abcde"], None)


@dedicated_only
@pytest.mark.static_only
def test_a_page_costs_less_memory_than_its_directory(start_server, mode):
    server = start_server(mode, setup="mkdir top; mount -t tmpfs -o nr_inodes=0 none top")
    box = server.box()
    box.sh([PYTHON, "-c", "import os\nfor n in range(300_000): os.mknod(f'top/{n:0200}')"])  # 60 MB of names.
    answer = box.files("list", "top", limit=10, after=f"{4:0200}").ok()
    assert [int(entry["name"]) for entry in answer["entries"]] == [*range(5, 15)] and answer["truncated"]
    assert server.rss_kb("VmHWM") < 48 * 1024
