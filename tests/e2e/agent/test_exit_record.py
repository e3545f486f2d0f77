"""The exit record says why a command ended and what it used."""

import signal

import pytest
from support import wait_until
from support.marks import pool_only
from support.steps import HOLD, finished, metrics, release, result_of


def ending(record):
    return record["reason"], record["exit_code"], record["signal"], record["timed_out"]


@pytest.mark.parametrize(
    ("cmd", "fields", "expected"),
    [
        ("exit 137", {}, ("exited", 137, None, False)),
        ("kill -9 $$", {}, ("signaled", None, 9, False)),
        ("sleep 60", {"timeout": 0.1}, ("timeout", None, 9, True)),
    ],
    ids=["exit", "signal", "timeout"],
)
def test_every_kind_of_answer_gives_the_reason(box, cmd, fields, expected):
    assert ending(box.run(cmd, **fields).exit) == expected
    assert ending(box.exec(cmd, stream=False, **fields).ok()) == expected
    assert ending(finished(box, box.spawn(cmd, **fields)["id"])) == expected


@pool_only
def test_going_over_the_memory_limit_is_its_own_reason(server):
    box = server.box(max_mem_mb=64)
    assert box.run("dd if=/dev/zero bs=16M count=1 status=none | sleep 1").exit["reason"] == "exited"
    result = box.run("dd if=/dev/zero bs=160M count=1 status=none | sleep 50")
    assert ending(result.exit) == ("out_of_memory", None, 9, False)
    assert "memory" in result.stderr


def test_a_deleted_command_ends_as_killed(box):
    with box.start("sleep 60") as stream:
        name = next(stream)["id"]
        assert box.delete(f"/processes/{name}").ok() == {"id": name, "killed": True}
        assert ending(stream.result().exit) == ("killed", None, 9, False)


def test_a_stopping_server_ends_commands_as_shutdown(server, box):
    with box.start("echo up; exec sleep 60") as stream:
        stream.until("up")
        assert server.stop() == 0
        assert ending(stream.result().exit) == ("shutdown", None, signal.SIGTERM, False)


def test_byte_counts_are_of_raw_bytes(box):
    record = box.run(r"printf '\342\202\254\377'; printf 12345 >&2").exit
    assert (record["stdout_bytes"], record["stderr_bytes"], record["truncated"]) == (4, 5, False)


def test_cpu_time_counts_children_and_not_waiting(box):
    # The child spins until the kernel has charged it 40 ticks of 10 ms.
    spin = "until read -r stat < /proc/self/stat; set -- $stat; [ $((${14} + ${15})) -ge 40 ]; do :; done"
    busy = box.run(f"({spin}); true").exit
    idle = box.run("sleep 0.5").exit
    assert 400 <= busy["cpu_ms"] <= 800
    assert idle["cpu_ms"] < 250 and idle["duration_ms"] >= 450


def test_peak_memory_belongs_to_each_command(box):
    large = box.run("dd if=/dev/zero of=/dev/null bs=200M count=1; true").exit
    small = box.run("true").exit
    assert 195 * 1024 <= large["max_rss_kb"] < 300 * 1024
    assert 0 < small["max_rss_kb"] < 100 * 1024


def test_the_entry_and_the_event_hold_the_same_record(box):
    name = box.spawn("echo out; exit 3", tag="build")["id"]
    record = result_of(box, name).exit
    entry = finished(box, name)
    assert record.pop("event") == "exit" and record.items() <= entry.items()
    assert (entry["tag"], entry["stdout_bytes"]) == ("build", 4)
    assert box.get("/processes").ok() == [entry]


def test_wait_returns_at_the_exit_or_when_the_time_is_up(box):
    name = box.spawn(f"{HOLD}; exit 4")["id"]
    assert box.get(f"/processes/{name}").ok()["running"] is True
    with box.raw() as waiter:
        waiter.send(box.head_bytes("GET", f"/processes/{name}", params={"wait": 3600}))
        assert box.get(f"/processes/{name}", params={"wait": 0.2}).ok()["running"] is True
        release(box)
        assert waiter.answer().ok()["exit_code"] == 4


def test_a_waiter_that_leaves_does_not_end_the_command(server, box):
    name = box.spawn(HOLD)["id"]
    before = metrics(server)["sbx_connections"]
    with box.raw() as waiter:
        waiter.send(box.head_bytes("GET", f"/processes/{name}", params={"wait": 3600}))
        wait_until(lambda: metrics(server)["sbx_connections"] > before, "the waiter to connect")
    wait_until(lambda: metrics(server)["sbx_connections"] <= before, "the waiter's socket to be closed")
    release(box)
    assert finished(box, name)["exit_code"] == 0


def test_wait_refuses_bad_operands(box):
    name = box.spawn("true")["id"]
    for wait in ("-1", "soon", "3601", "nan"):
        assert "wait" in box.get(f"/processes/{name}", params={"wait": wait}).error(400)
    assert "nobody" in box.get("/processes/nobody").error(404)


def test_foreground_commands_are_listed_only_on_request(box):
    background = box.spawn("sleep 60")["id"]
    with box.start("sleep 60") as stream:
        foreground = next(stream)["id"]
        assert [entry["id"] for entry in box.get("/processes").ok()] == [background]
        everything = box.get("/processes", params={"all": 1}).ok()
        assert [entry["id"] for entry in everything] == [background, foreground]
