"""`changes`: what differs from the state that a sandbox started in."""

import random

import pytest
from support.images import directory, file, snapshot, symlink

from .random_edits import TOP, differences, random_script, random_tree
from .steps import attempt, both_states, change_pages, changes, fork, task_box, walk, while_in

PROJECT = [
    *map(directory, ("app", "app/dir", "app/dir/sub", "app/other")),
    *(file(f"app/{name}", "old") for name in ("a", "b", "c", "d", "dir/f", "dir/g", "dir/sub/f", "other/f")),
    symlink("app/link", "a"),
]


@pytest.fixture
def box(server):
    return task_box(server, *PROJECT, WorkingDir="/app")


def kinds(**names):
    """kinds(added="a b") says that /app/a and /app/b were added."""
    return {f"/app/{name}": kind for kind, listed in names.items() for name in listed.split()}


def test_a_new_sandbox_has_none_and_either_token_may_ask(server, box):
    nothing = {"changes": [], "next": None, "truncated": False}
    assert box.get("/changes").ok() == nothing
    box.sh("cat a dir/f /etc/hosts; ls -R /app; touch gone; rm gone")
    assert box.with_token(server.token).get("/changes").ok() == nothing
    box.with_token(server.box().token).get("/changes").error(403)


def test_each_kind(box):
    box.sh("echo new > a; chmod 600 b; : >> c; ln -sfn b link; rm -r d dir")
    box.sh("mkdir -p n/m; touch n/m/f; mkfifo p")
    assert changes(box) == kinds(modified="a b c link", deleted="d dir", added="n n/m n/m/f p")


def test_a_directory_is_modified_only_by_its_mode_or_owner(box):
    box.sh("touch dir dir/sub/new; chmod 700 other; chmod 755 other")
    assert changes(box) == kinds(added="dir/sub/new")
    box.sh("chmod 700 other; chgrp 5 dir")
    assert changes(box) == kinds(added="dir/sub/new", modified="dir other")


def test_a_replaced_directory_is_compared_with_the_old_one(box):
    box.sh("rm -r dir; mkdir -p dir/sub; echo new > dir/f; touch dir/new")
    assert changes(box) == kinds(modified="dir/f", deleted="dir/g dir/sub/f", added="dir/new")


def test_a_change_of_type_is_a_modification(box):
    box.sh("rm -r dir a link; touch dir; mkdir a link; touch a/f")
    assert changes(box) == kinds(modified="dir a link", added="a/f")


def test_what_is_in_memory_is_not_listed(box):
    box.sh(
        "for f in /etc/hosts /etc/hostname /etc/resolv.conf /dev/shm/f $SBX_PROXY_DIR/f; do echo x > $f; done"
    )
    assert changes(box) == {}


def test_commands_cannot_hide_or_invent_a_change(box):
    box.sh("printf new > a; touch -r b a; touch .wh.b dir/.wh..wh..opq")
    marks = [f"setxattr dir {space}.overlay.opaque y" for space in ("trusted", "user")]
    assert attempt(box, *marks, "whiteout fake") == ["EPERM", "ok", "EPERM"]
    expected = kinds(modified="a", added=".wh.b dir/.wh..wh..opq")
    assert changes(box) == expected
    snapshot(box, "marked").ok()
    assert changes(box) == expected
    assert box.server.box(image="marked").sh("cat b .wh.b dir/f") == "oldold"


def test_pages_join_up(box):
    box.sh("rm -r dir other/f; mkdir -p x/y x.y; touch x/y/z x/z x.y/z x-y x0 $(seq 20)")
    (whole,) = change_pages(box)
    assert len(whole) == 30
    for limit in (1, 7, 30):
        pages = list(change_pages(box, limit))
        assert sum(pages, []) == whole
        assert [len(page) for page in pages[:-1]] == [limit] * (len(pages) - 1) and pages[-1]
    for params in ({"limit": 0}, {"limit": "many"}, {"path": "/"}):
        assert next(iter(params)) in box.get("/changes", params=params).error(400)


def test_names_that_are_not_utf8_are_shown_and_paged(box):
    for name in (b"n\xfe", b"n\xff/f", b'n"\n'):
        box.write(name, b"")
    paths = [change["path"] for page in change_pages(box, 1) for change in page]
    assert paths == ['/app/n"\n', "/app/n\ufffd", "/app/n\ufffd", "/app/n\ufffd/f"]


def test_a_tree_deeper_than_a_path_can_name(box):
    depth = 2100
    bottom = "/app/other" + "/d" * depth
    assert attempt(box, f"dig other {depth}") == "ok"
    added = changes(box, 700)
    assert len(added) == depth + 1 and added[f"{bottom}/f"] == "added"
    for state in ("busy", "idle"):
        with while_in(state, box):
            (copy,) = fork(box)
        assert attempt(copy, f"dig other {depth}") == "ok"
        assert changes(copy) == {f"{bottom}/f": "modified"}


@both_states
def test_a_fork_starts_afresh_and_its_source_keeps_its_list(box, state):
    box.sh("echo new > a; rm b; rm -r dir; mkdir dir; touch dir/new brief; chmod 700 other")
    before = changes(box)
    with while_in(state, box):
        (copy,) = fork(box)
    assert (changes(box), changes(copy)) == (before, {})
    for sandbox in (box, copy):
        sandbox.sh("rm brief a; touch b dir/f; chmod 755 other")
    assert changes(copy) == kinds(deleted="a brief", added="b dir/f", modified="other")
    assert changes(box) == kinds(deleted="a dir/g dir/sub", added="dir/new", modified="b dir/f")


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.release_check) for n in range(3, 30))]
)
def test_random_edits_agree_with_a_walk_before_and_after(server, seed):
    choices = random.Random(seed)
    box = task_box(server, *random_tree(choices))
    start, seen = walk(box, TOP, ctime=True), set()
    for _ in range(10):
        box.sh(random_script(choices, 16))
        expected = differences(start, walk(box, TOP, ctime=True))
        assert changes(box, choices.choice([3, None])) == expected
        seen |= {*expected.values()}
        with while_in(choices.choice(["idle", "busy"]), box):
            (copy,) = fork(box)
        assert walk(copy, TOP) == walk(box, TOP)
        if choices.random() < 0.3:
            box, start = copy, walk(copy, TOP, ctime=True)
    assert seen == {"added", "modified", "deleted"}
