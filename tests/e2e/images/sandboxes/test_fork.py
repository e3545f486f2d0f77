"""Forks and snapshots of image sandboxes."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB
from support.images import delete_image, directory, file, snapshot
from support.pool import create, delete
from support.steps import begin_upload, in_parallel

from .random_edits import TOP, differences, random_script, random_tree
from .steps import (
    add_task_image,
    attempt,
    both_states,
    busy,
    changes,
    fork,
    processes_of,
    stored_copies,
    task_box,
    traces,
    traces_at_rest,
    walk,
    while_in,
)

OLD = [*map(directory, ("t", "t/gone", "t/replaced")), *map(file, ("t/gone/f", "t/replaced/f", "t/removed"))]
EDITS = r"""
    cd /t; rm -r gone replaced removed; mkdir -m 1770 replaced; echo new > replaced/g
    echo text > plain; ln plain replaced/hard; ln -s /etc/passwd link; mkfifo pipe
    echo odd > "$(printf '\377 \n.')"
    echo run > tool; chown 65535:7 tool; chmod 6751 tool; chown -h app link; chown app:staff replaced
    echo none > locked; chmod 0 locked; chmod 751 /; chown 7:8 /; probe try 'setxattr plain user.note kept'
"""


@both_states
def test_forks_and_snapshots_have_exactly_the_sources_files(start_pool, machine, state):
    server = start_pool(env={"SBX_STORE_DIR": f"{machine.scratch}/store"})  # On disk.
    source = task_box(server, *OLD)
    source.sh(EDITS)
    before = walk(source, "/t")
    assert before["/t/tool"][:3] == (0o106751, 65535, 7) and "/t/replaced/f" not in before
    with while_in(state, source):
        copies = fork(source, 2)
    with while_in(state, source):
        snapshot(source, "saved").ok()
    for box in (*copies, server.box(image="saved"), source):
        assert walk(box, "/t") == before
        assert box.sh("stat -c '%h %i' /t/plain /t/replaced/hard | uniq | cut -c1") == "2\n"
        assert box.sh("stat -c '%a %u:%g' /") == "751 7:8\n"
        assert attempt(box, "getxattr /t/plain user.note") == "ok"


@pytest.mark.parametrize(("state", "copies"), [("idle", 1), ("busy", 2)])
def test_only_a_busy_source_is_copied_and_only_once(own_server, state, copies):
    box, machine = own_server.box(image="probing"), own_server.machine
    box.sh("head -c 1000000 /dev/urandom > big; truncate -s 1G sparse")
    digest = box.sh("md5sum big")
    with while_in(state, box):
        forks = fork(box, 8)
    assert {copy.sh("md5sum big") for copy in forks} == {digest}
    assert stored_copies(machine, "big") == copies
    assert int(machine.sh(f"du -sk {machine.store}").split()[0]) < 10_000


def test_a_source_and_its_forks_go_their_own_ways(server):
    source = server.box(image="busybox", env={"A": "inherited"}, max_procs=33)
    source.sh("echo source > f; cd /var; export B=session", session="main", id="first")
    first, second = fork(source, 2, max_mem_mb=77)
    expected = {"from": source.id, "image": "busybox", "max_procs": 33, "max_mem_mb": 77}
    expected["network"] = source.info["network"]
    assert first.get("").ok().items() >= expected.items()
    boxes = (source, first, second)
    for box in boxes:
        box.sh("echo $A $HOSTNAME >> f")
    assert [box.read("f").decode() for box in boxes] == [f"source\ninherited {box.id}\n" for box in boxes]
    assert source.sh("echo $B $PWD", session="main") == "session /var\n"
    assert source.get("/processes/first").ok()["exit_code"] == 0
    assert fork(source, network="all")[0].sh("head -1 f") == "source\n"


def test_a_busy_sources_processes_go_on_and_are_not_copied(box):
    with box.start(
        "exec 3> log; echo one >&3; echo up; read line; echo two >&3", keep_stdin=True, id="w"
    ) as writer:
        writer.until("up")
        (copy,) = fork(box)
        box.post("/processes/w/stdin", body="\n").ok()
        assert writer.result().exit_code == 0
    assert processes_of(copy) == []
    assert (box.read("log"), copy.read("log")) == (b"one\ntwo\n", b"one\n")


@pytest.mark.parametrize(
    ("make", "check"),
    [
        ("touch /dev/shm/f", "test -e /dev/shm/f"),
        ("touch /dev/f", "test -e /dev/f"),
        ("echo 192.0.2.1 db >> /etc/hosts", "grep -q 192.0.2.1 /etc/hosts"),
        ("echo nameserver 192.0.2.1 > /etc/resolv.conf", "grep -q 192.0.2.1 /etc/resolv.conf"),
        ("probe try 'make_segment 7'", "probe try 'find_segment 7' | grep -q ok"),
        ("probe try 'make_queue /q'", "probe try 'find_queue /q' | grep -q ok"),
    ],
    ids=["shm", "dev", "hosts", "resolver", "segment", "queue"],
)
def test_what_is_in_memory_stays_with_the_source(server, make, check):
    source = server.box(image="probing")
    source.sh(f"touch /on-disk; {make}")
    (copy,) = fork(source)
    snapshot(source, "saved").ok()
    boxes = (source, copy, server.box(image="saved"))
    assert [box.run(f"ls /on-disk || exit 9; {check}").exit_code for box in boxes] == [0, 1, 1]


def test_a_snapshot_has_the_images_settings_and_not_the_sandboxs_env(server):
    add_task_image(server, User="app", WorkingDir="/home/app", Env=["A=image"])
    source = server.box(image="task", env={"A": "sandbox", "PRIVATE": "never-on-disk"})
    source.sh("echo before > f")
    source.post("/snapshot", params={"name": "saved"}).error(403)
    assert snapshot(source, "saved").ok()["name"] == "saved"
    source.sh("echo after > f")
    assert server.machine.sh(f"grep -rl never-on-disk {server.machine.store} || true") == ""
    delete(source)
    assert server.box(image="saved").sh("id -un; echo $A$PRIVATE; cat f") == "app\nimage\nbefore\n"
    snapshot(server.box(), "plain").error(400)


def test_deletes_in_any_order_spare_the_rest_and_leave_nothing(own_server):
    at_rest = traces_at_rest(own_server)
    for order in itertools.islice(itertools.permutations(range(4)), 0, None, 4):
        boxes = [task_box(own_server)]
        for generation in range(3):
            boxes[-1].sh(f"echo {generation} > /f{generation}")
            boxes += fork(boxes[-1])
        delete_image(own_server, "task").ok()
        for position, index in enumerate(order):
            delete(boxes[index])
            for left in order[position + 1 :]:
                assert boxes[left].sh("cat /f?").split() == ["0", "1", "2"][: left + 1]
        assert traces_at_rest(own_server) == at_rest


def test_transfers_under_way_survive_a_fork(box):
    content = random.Random(1).randbytes(16 * MIB)
    box.write("large", content)
    with begin_upload(box, "upload", 4) as upload:
        upload.send("up")
        (copy,) = fork(box)
        upload.send("ld").answer().ok()
    with box.stream("GET", "/files/read", params={"path": "large"}) as download:
        fork(box)
        assert download.response.read() == content
    assert box.read("upload") == b"upld"
    assert changes(box) == {"/large": "added", "/upload": "added"}
    assert copy.sh("ls -A /").split() == [name for name in box.sh("ls -A /").split() if name != "upload"]


def test_commands_and_writes_that_race_forks_lose_nothing(box):
    acknowledged, over = [], threading.Event()
    box.sh("mkdir /d")

    def keep_making(kind, make):
        pauses = random.Random(kind)
        for number in itertools.count():
            if over.wait(pauses.uniform(0, 0.02)):  # So that forks find the source both idle and busy.
                return
            make(f"/d/{kind}{number}")
            acknowledged.append(f"{kind}{number}")

    def fork_for_a_while(_):
        end = time.monotonic() + 0.7
        while time.monotonic() < end:
            known = {*acknowledged}
            (copy,) = fork(box)
            assert {*copy.sh("ls /d").split()} >= known
            delete(copy)

    makers = {
        "command": lambda path: box.sh(f"echo x > {path}"),
        "write": lambda path: box.write(path, "x\n"),
    }
    with ThreadPoolExecutor(2) as threads:
        running = [threads.submit(keep_making, *maker) for maker in makers.items()]
        try:
            in_parallel(fork_for_a_while, range(2))
        finally:
            over.set()
        for maker in running:
            maker.result()
    assert acknowledged and box.sh("cat /d/*") == "x\n" * len(acknowledged)
    assert changes(box) == dict.fromkeys(["/d", *(f"/d/{name}" for name in acknowledged)], "added")


def test_a_source_that_churns_can_be_copied(box):
    box.write("steady", "kept")
    with box.start(
        "echo up; while :; do mkdir -p a/b a/c; touch a/b/f a/c/f; mv a z; rm -r z; done"
    ) as churn:
        churn.until("up")
        for _ in range(15):
            (copy,) = fork(box)
            assert copy.read("steady") == b"kept"
            delete(copy)


def test_a_delete_that_races_a_fork_leaves_whole_forks_or_none(own_server):
    at_rest = traces_at_rest(own_server)
    for delay in range(12):
        source = own_server.box(image="probing")
        source.sh("echo kept > f; " + ("touch /dev/shm/f" if delay % 2 else ""))
        with ThreadPoolExecutor(1) as thread:
            forking = thread.submit(create, own_server, count=2, **{"from": source.id})
            time.sleep(delay / 4000)
            delete(source)
        assert forking.result().status in (200, 400, 404), forking.result().body
        for copy in map(own_server.attach, forking.result().json().get("sandboxes", [])):
            assert copy.sh("cat f") == "kept\n"
            delete(copy)
    assert traces_at_rest(own_server) == at_rest


def test_a_fork_that_fills_the_disk_leaves_nothing(start_pool, machine):
    server = start_pool(
        setup=f"mkdir {machine.store}; mount -n -t tmpfs -o size=16m,mode=700 small {machine.store}"
    )
    source = task_box(server)
    source.sh(f"head -c {8 * MIB} /dev/zero > f")
    with busy(source):
        before = traces(server)
        create(server, count=4, **{"from": source.id}).error(507)
        assert traces(server) == before
    source.files("write", "g", bytes(8 * MIB)).error(507)
    assert [box.sh("wc -c < f") for box in (*fork(source, 4), source)] == [f"{8 * MIB}\n"] * 5


def test_a_chain_of_200_generations(own_server):
    at_rest = traces_at_rest(own_server)
    box = own_server.box(image="probing")
    for generation in range(200):
        box.write(f"/chain/{generation}", f"{generation}\n")
        parent, (box,) = box, fork(box)
        delete(parent)
    assert box.sh("cat /chain/* | sort -n").split() == [str(generation) for generation in range(200)]
    assert changes(box) == {}
    delete(box)
    assert traces_at_rest(own_server) == at_rest


@pytest.mark.release_check
def test_a_chain_of_600_generations_with_deletions_and_replaced_directories(own_server):
    at_rest, choices = traces_at_rest(own_server), random.Random(600)
    box = task_box(own_server, *random_tree(choices), *(file(f"old/{n}") for n in range(601)))
    for generation in range(600):
        start = walk(box, TOP, ctime=True)
        box.sh(f"rm /old/{generation}; echo {generation} >> /log\n{random_script(choices, 4)}")
        listed = {path: kind for path, kind in changes(box).items() if path.startswith(f"{TOP}/")}
        assert listed == differences(start, walk(box, TOP, ctime=True)), generation
        before = walk(box, TOP)
        with while_in("busy" if generation % 7 == 0 else "idle", box):
            parent, (box,) = box, fork(box)
        assert walk(box, TOP) == walk(parent, TOP) == before, generation
        delete(parent)
    assert snapshot(box, "last").ok()["layers"] < 500
    delete(box)
    assert own_server.stop() == 0
    box = own_server.start().box(image="last")
    assert walk(box, TOP) == before
    assert box.sh("ls /old; cat /log").split() == ["600", *map(str, range(600))]
    delete(box)
    for name in ("task", "last"):
        delete_image(own_server, name).ok()
    assert traces_at_rest(own_server) == at_rest


@pytest.mark.parametrize("rounds", [150, pytest.param(600, marks=pytest.mark.release_check)])
def test_one_source_changed_and_forked_again_and_again(server, rounds):
    source = task_box(server, *(file(f"old/{n}") for n in range(rounds + 1)))
    source.write("/new/0", b"")
    (first,) = fork(source)
    for number in range(1, rounds + 1):
        source.files("delete", f"/old/{number}").ok()
        source.files("move", f"/new/{number - 1}", to=f"/new/{number}").ok()
        (copy,) = fork(source)
        if number % 25 == 0:
            assert copy.sh("ls /new; ls /old | wc -l").split() == [str(number), str(rounds + 1 - number)]
        delete(copy)
    deleted = {f"/old/{number}": "deleted" for number in range(1, rounds + 1)}
    assert changes(source) == deleted | {"/new": "added", f"/new/{rounds}": "added"}
    assert first.sh("ls /new; ls /old | wc -l").split() == ["0", str(rounds + 1)]
