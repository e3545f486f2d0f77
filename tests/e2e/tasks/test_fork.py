"""`from`: what a copy keeps, what it leaves, and when it is refused."""

import os
import random

import pytest
from support import wait_until
from support.pool import create, delete

from .checks import assert_empty, denied, fork
from .image import PYTHON

TREE = r"""
    mkdir -p t/empty t/sealed; cd t
    echo text > plain; echo run > tool; echo none > locked; echo in > sealed/f
    echo odd > "$(printf '\377 \n.')"
    ln plain hard; ln -s plain relative; ln -s nowhere dangling; ln -s /etc/passwd system
    chmod 644 plain; chmod 751 tool; chmod 0 locked; chmod 500 sealed; chmod 1770 empty
    touch -h -d @1500000000.123456789 * .
"""
DESCRIBE = r"find t -printf '%p %y %m %n %T@ %l\n' -type f -printf '%p %s\n' | LC_ALL=C sort"


def test_modes_times_links_and_content_survive(pool, view):
    source, content = pool.box(view=view), random.Random(6).randbytes(3_000_000)
    source.sh(TREE)
    source.write("big", content)
    before = source.sh(DESCRIBE)
    assert "t/hard f 644 2 1500000000.123456789" in before
    for copy in fork(source, 2):
        assert copy.sh(DESCRIBE) == before
        assert copy.read("big") == content
        assert copy.sh(f"find . ! -uid {copy.uid} -o ! -gid {copy.uid}") == ""
        assert (
            copy.sh("echo more >> t/plain; chmod 400 t/locked; cat t/hard t/locked") == "text\nmore\nnone\n"
        )
    assert source.sh(DESCRIBE) == before


def test_holes_survive(pool):
    source = pool.box()
    source.sh("truncate -s 1G sparse; printf middle | dd of=sparse bs=1M seek=500 conv=notrunc")
    (copy,) = fork(source)
    status = copy.path("sparse").stat()
    assert status.st_size == 1 << 30 and status.st_blocks * 512 < 4 << 20
    assert copy.read("sparse", offset=(500 << 20) - 1, length=8) == b"\0middle\0"


def test_links_into_the_home_are_retargeted_and_no_link_is_followed(pool, machine):
    machine.sh("mkdir -m 700 secret; echo hidden > secret/f")
    source = pool.box()
    source.sh(
        f"echo old > f; ln -s ~/f inside; ln -s ~ home; ln -s $HOME-not near; ln -s {machine.work}/secret out"
    )
    (copy,) = fork(source)
    targets = [os.readlink(copy.path(name)) for name in ("inside", "home", "near", "out")]
    assert targets == [f"{copy.home}/f", copy.home, f"{source.home}-not", f"{machine.work}/secret"]
    assert copy.sh("echo new > f; cat inside") == "new\n"
    denied(copy, "cat out/f")
    assert machine.sh("stat -c %u secret secret/f") == "0\n0\n"


def test_processes_and_sockets_are_not_copied(pool):
    source = pool.box(read_paths=[PYTHON])
    source.sh("""mkfifo pipe; touch file; python -c 'import socket as s; s.socket(s.AF_UNIX).bind("sock")'""")
    source.spawn(["sleep", "300"])
    wait_until(lambda: pool.processes("sleep 300"), "the command to show")
    (copy,) = fork(source)
    assert source.path("sock").is_socket() and not copy.path("sock").exists() and copy.path("file").exists()
    assert copy.get("/processes").ok() == []
    assert [process.uid for process in pool.processes("sleep 300")] == [source.uid]


def test_copies_are_separate_sandboxes_that_outlive_their_source(pool):
    source = pool.box()
    source.write("f", "source")
    first, second = fork(source, 2)
    for key in ("id", "uid", "token", "home"):
        assert len({box.info[key] for box in (source, first, second)}) == 3
    assert [box.info["from"] for box in (source, first, second)] == [None, source.id, source.id]
    first.sh("printf ' first' >> f")
    denied(first, f"cat {source.home}/f")
    assert source.read("f") == b"source"
    delete(source)
    assert (second.sh("cat f"), fork(first)[0].sh("cat f")) == ("source", "source first")
    assert first.sh("echo $HOME $SBX_SANDBOX_ID") == f"{first.home} {first.id}\n"


def test_settings_are_inherited_unless_given(pool):
    limits = {"max_procs": 33, "max_mem_mb": 77, "idle_timeout_secs": 900}
    settings = limits | {"read_paths": ["/testbed"], "shared_tmp": True, "network": "none"}
    source = pool.box(env={"A": "inherited"}, **settings)
    (copy,) = fork(source)
    assert copy.get("").ok().items() >= settings.items()
    assert copy.sh("echo $A; head -c6 /testbed/calc.py") == "inherited\nAUTHOR"
    (changed,) = fork(source, max_procs=44, read_paths=[])
    assert changed.get("").ok().items() >= (settings | {"max_procs": 44, "read_paths": []}).items()
    denied(changed, "cat /testbed/calc.py")


def test_copies_count_against_the_capacity(start_pool):
    pool = start_pool(SBX_CAPACITY=3)
    source = pool.box()
    for made, rejected in ((2, 3), (0, 5)):
        answer = create(pool, count=5, **{"from": source.id}).ok()
        assert (len(answer["sandboxes"]), answer["rejected"]) == (made, rejected)


def test_refusals(pool):
    source, gone = pool.box(), pool.box()
    delete(gone)
    assert gone.id in create(pool, **{"from": gone.id}).error(404)
    assert "from" in create(pool, **{"from": 5}).error(400)
    assert create(pool, **{"from": f"../homes/{source.id}"}).status == 404
    assert pool.client.with_token(source.token).post("/v1/sandboxes", json={"from": source.id}).status == 403
    assert len(pool.client.get("/v1/sandboxes").ok()) == 1
    assert fork(source)


def test_a_tree_deeper_than_a_path_can_name(pool):
    source = pool.box(read_paths=[PYTHON])
    descend = "import os\nfor _ in range(3000): os.makedirs('d', exist_ok=True); os.chdir('d')\n"
    source.sh(["python", "-c", descend + "open('f', 'w').write('bottom')"])
    assert fork(source)[0].sh(["python", "-c", descend + "print(open('f').read())"]) == "bottom\n"
    pool.client.delete("/v1/sandboxes").ok()
    assert_empty(pool)


def test_a_busy_source_can_be_copied(pool):
    source = pool.box()
    source.write("steady", "kept")
    with source.start(
        "echo up; while :; do mkdir -p a/b a/c; touch a/b/f a/c/f; mv a z; rm -r z; done"
    ) as churn:
        churn.until("up")
        for _ in range(30):
            (copy,) = fork(source)
            assert copy.read("steady") == b"kept"
            delete(copy)


def test_a_fork_that_fills_the_disk_leaves_nothing(start_pool, machine):
    setup = f"mkdir {machine.homes}; mount -n -t tmpfs -o size=10m,mode=755 small {machine.homes}"
    pool = start_pool({"setup": setup})
    source = pool.box()
    source.sh("head -c 3M /dev/urandom > f")
    assert "space" in create(pool, count=4, **{"from": source.id}).error(507).lower()
    for box in (*fork(source, 2), source):
        assert box.sh("wc -c < f") == f"{3 << 20}\n"
        delete(box)
    assert_empty(pool)


@pytest.mark.usefixtures("private_view")
def test_a_virtualenv_and_the_writable_trees_survive_in_a_private_view(pool):
    source = pool.box(view="private", writable=["/testbed"])
    source.sh("python -m venv venv && echo prepared > /testbed/state")
    (copy,) = fork(source)
    delete(source)
    assert " from /home/sandbox/venv/lib/" in copy.sh("venv/bin/pip --version")
    assert copy.sh(". venv/bin/activate; command -v python") == "/home/sandbox/venv/bin/python\n"
    assert copy.sh("cd /testbed; cat state; git status --short") == "prepared\n?? state\n"


def test_a_fork_in_a_private_view_keeps_its_sources_user_name(pool, private_view):
    names = "whoami; id -gn; echo $USER; echo $LOGNAME"
    source = pool.box(view="private")
    grandchild = pool.box(**{"from": pool.box(**{"from": source.id}).id})
    assert grandchild.sh(names) == source.sh(names) == f"sbx-{source.id}\n" * 4
