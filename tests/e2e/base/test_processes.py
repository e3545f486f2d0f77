"""Background commands, and killing a command with all that it started."""

import time

import pytest
from support import wait_until
from support.marks import pool_only
from support.steps import after, in_parallel, sleepers, wait_for_sleepers

# A child in a new session, one in a new group, an orphan, and an orphan that hides from both.
FAMILY = (
    "echo started; setsid sleep 301 & timeout 400 sleep 302 & (sleep 303 &); "
    "(env -i setsid sleep 304 </dev/null >/dev/null 2>&1 &); wait"
)
MEMBERS = (301, 302, 303, 304)


def finished(box, process_id):
    """The list entry of a background command, once it has ended."""

    def entry():
        listed = box.get("/processes").ok()
        return next((e for e in listed if e["id"] == process_id and not e["running"]), None)

    return wait_until(entry, f"{process_id} to end")


@pytest.fixture
def daemon(box):
    """What another, finished command left running, and which must survive."""
    box.sh("(setsid sleep 999 >/dev/null 2>&1 &)")
    wait_for_sleepers(box.server, 999)
    return 999


def test_a_timeout_kills_every_descendant_and_nothing_else(box, daemon):
    with box.start(FAMILY, timeout=3) as stream:
        wait_for_sleepers(box.server, *MEMBERS, daemon)
        result = stream.result()
    assert (result.stdout, result.exit["timed_out"]) == ("started\n", True)
    wait_for_sleepers(box.server, daemon)


def test_a_disconnect_kills_every_descendant_and_nothing_else(box, daemon):
    with box.start(FAMILY):
        wait_for_sleepers(box.server, *MEMBERS, daemon)
    wait_for_sleepers(box.server, daemon)


def test_a_delete_kills_every_descendant_and_nothing_else(box, daemon):
    process = box.spawn(FAMILY)
    wait_for_sleepers(box.server, *MEMBERS, daemon)
    assert box.delete(f"/processes/{process['id']}").ok() == {"id": process["id"], "killed": True}
    wait_for_sleepers(box.server, daemon)
    assert box.get("/processes").ok() == []


def test_a_delete_ends_a_foreground_stream(box):
    with box.start("sleep 301") as stream:
        assert box.delete(f"/processes/{next(stream)['id']}").ok()["killed"]
        end = stream.result().exit
    assert (end["signal"], end["timed_out"], end["reason"]) == (9, False, "killed")


def test_a_timeout_catches_a_command_that_keeps_forking(box):
    assert box.run("while :; do (setsid sleep 301 &); sleep 0.005; done", timeout=0.4).exit["timed_out"]
    wait_for_sleepers(box.server)


def test_a_timeout_kills_a_command_that_is_stopped_or_ignores_term(box):
    for cmd in ("kill -STOP $$", "trap '' TERM; sleep 301"):
        assert box.run(cmd, timeout=0.2).exit["signal"] == 9
    wait_for_sleepers(box.server)


def test_a_normal_exit_kills_nothing_even_when_the_timeout_passes(box):
    assert not box.run("sleep 301 >/dev/null 2>&1 &", timeout=1.5).exit["timed_out"]
    box.close()
    box.sh("sleep 1.7")
    assert sleepers(box.server) == ["301"]


def test_deleting_a_finished_command_kills_its_survivors(box, daemon):
    process = box.spawn("setsid sleep 301 &")
    finished(box, process["id"])
    wait_for_sleepers(box.server, 301, daemon)
    assert box.delete(f"/processes/{process['id']}").ok() == {"id": process["id"], "killed": False}
    wait_for_sleepers(box.server, daemon)
    assert box.get("/processes").ok() == []


def test_delete_takes_ids_not_pids(box):
    process = box.spawn(["sleep", "301"])
    wait_for_sleepers(box.server, 301)
    assert box.delete("/processes/p-77").ok() == {"id": "p-77", "killed": False}
    assert str(process["pid"]) in box.delete(f"/processes/{process['pid']}").error(400)
    assert sleepers(box.server) == ["301"]


def test_both_routes_start_a_background_command(box):
    listed = box.post("/processes", json={"cmd": ["sleep", "301"], "tag": "web"}).ok()
    assert listed == {"cmd": ["sleep", "301"], "id": "p-0", "pid": listed["pid"], "tag": "web"}
    plain = box.exec("exec sleep 302", background=True).ok()
    assert plain == {"id": "p-1", "pid": plain["pid"], "tag": None}
    box.close()
    wait_for_sleepers(box.server, 301, 302)
    assert {p.inner_pid for p in box.server.processes("sleep 30")} == {listed["pid"], plain["pid"]}
    assert "no-such-tool" in box.post("/processes", json={"cmd": ["no-such-tool"]}).error(400)


def test_the_list_is_in_start_order_and_leaves_out_the_foreground(box):
    before_ms = time.time() * 1000
    started = [box.spawn(f"{after('go')}; exit 3", tag="first")]
    box.sh("true")
    started += [box.spawn(["sleep", "301"]) for _ in range(11)]
    entries = box.get("/processes").ok()
    for entry, process in zip(entries, started, strict=True):
        assert entry == process | {
            "exit_code": None,
            "running": True,
            "started_at_ms": entry["started_at_ms"],
        }
        assert before_ms - 1000 < entry["started_at_ms"] < time.time() * 1000 + 1000
    box.write("go", b"")
    assert finished(box, started[0]["id"])["exit_code"] == 3


def test_a_background_command_takes_the_exec_fields(box):
    box.files("mkdir", "d").ok()
    process = box.spawn("cat > out; echo $WORD >> out; seq 500000", cwd="d", env={"WORD": "b"}, stdin="a")
    assert finished(box, process["id"])["exit_code"] == 0
    assert box.read("d/out") == b"ab\n"
    entry = finished(box, box.spawn("sleep 301", timeout=0.1)["id"])
    assert (entry["exit_code"], entry["timed_out"]) == (None, True)


def test_the_last_256_finished_entries_are_kept(box):
    running = box.spawn("sleep 301")["id"]
    ids = []
    for _ in range(270):
        ids.append(box.spawn(["true"])["id"])
        box.get(f"/processes/{ids[-1]}", params={"wait": 20}).ok()
    assert [entry["id"] for entry in box.get("/processes").ok()] == [running, *ids[-256:]]


@pool_only
def test_each_sandbox_has_its_own_table(server, box):
    process = box.spawn("true")
    finished(box, process["id"])
    neighbour = server.box()
    assert neighbour.get("/processes").ok() == []
    for _ in range(270):
        neighbour.spawn(["true"])
    assert [entry["id"] for entry in box.get("/processes").ok()] == [process["id"]]


@pytest.mark.static_only
def test_unused_timeouts_leave_nothing_behind(box):
    def batch(count):
        assert set(in_parallel(lambda _: box.run(["true"], timeout=600).exit_code, range(count), 4)) == {0}

    server = box.server
    box.sh("true")
    descriptors = server.descriptors()
    batch(500)
    threads, memory = server.threads(), server.rss_kb()
    batch(2000)
    wait_until(lambda: server.descriptors() <= descriptors, "descriptors to return to the baseline")
    assert server.threads() <= threads
    assert server.rss_kb() - memory < 512
