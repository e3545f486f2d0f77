"""A command with an `id` runs once, however often it is sent."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.client import Result
from support.marks import pool_only
from support.steps import HOLD, finished, metrics, release, wait_for_file

COUNTED = "echo x >> n; echo before"


def test_a_command_that_is_cut_off_and_sent_again_runs_once(server, box):
    cmd = f"{COUNTED}; {HOLD}; echo after >&2; exit 5"
    with box.start(cmd, id="step") as first:
        first.until("before")
        connections = metrics(server)["sbx_connections"]
    wait_until(lambda: metrics(server)["sbx_connections"] < connections, "the disconnect to be noticed")
    with box.start(cmd, id="step") as second:
        second.until("before")
        release(box)
        result = second.result()
    assert result.start == first.seen[0] and result.start["id"] == "step"
    assert (result.stdout, result.stderr, result.exit_code) == ("before\n", "after\n", 5)
    assert box.read("n") == b"x\n"


def test_a_finished_command_is_replayed(box):
    first, second = box.run(COUNTED, id="step"), box.run(COUNTED, id="step")
    assert (second.start, second.stdout, second.exit) == (first.start, "before\n", first.exit)
    assert box.read("n") == b"x\n"


def test_a_buffered_answer_survives_a_disconnect(box):
    fields = {"cmd": f"{COUNTED}; {HOLD}; echo after", "id": "step", "stream": False}
    body = json.dumps(fields).encode()
    with box.raw() as connection:
        connection.send(box.head_bytes("POST", "/exec", headers={"Content-Length": len(body)}) + body)
        wait_for_file(box, "n")
    release(box)
    answer = box.post("/exec", body=body).ok()
    assert (answer["id"], answer["stdout"], answer["exit_code"]) == ("step", "before\nafter\n", 0)
    assert box.post("/exec", body=body).ok() == answer
    assert box.read("n") == b"x\n"


def test_a_background_start_can_be_repeated(box):
    first = box.spawn(COUNTED, id="job")
    assert box.spawn(COUNTED, id="job") == first
    finished(box, "job")
    assert box.spawn(COUNTED, id="job") == first
    assert box.read("n") == b"x\n"


def test_simultaneous_requests_share_one_run(box):
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(lambda _: box.run(f"{COUNTED}; sleep 0.2", id="step"), range(16)))
    assert len({result.start["pid"] for result in results}) == 1
    assert {(result.stdout, result.exit_code) for result in results} == {("before\n", 0)}
    assert box.read("n") == b"x\n"


def test_key_order_and_spacing_do_not_make_another_body(box):
    box.run(COUNTED, id="step", env={"A": "1", "B": "2"})
    body = json.dumps({"env": {"B": "2", "A": "1"}, "id": "step", "cmd": COUNTED}, indent=2)
    assert Result(box.post("/exec", body=body).events()).stdout == "before\n"
    assert box.read("n") == b"x\n"


def test_another_body_is_a_conflict(box):
    box.run(COUNTED, id="step")
    for change in ({"cmd": f"{COUNTED} again"}, {"env": {"A": "1"}}, {"stdin": "x"}, {"timeout": 9}):
        assert "step" in box.post("/exec", json={"cmd": COUNTED, "id": "step"} | change).error(409)
    assert box.read("n") == b"x\n"


def test_an_id_that_has_aged_out_never_runs_again(box):
    box.run(COUNTED, id="old")
    for number in range(260):
        box.run(["true"], id=f"filler{number}")
    box.get("/processes/old").error(404)
    assert "old" in box.exec(COUNTED, id="old").error(409)
    assert box.read("n") == b"x\n"
    box.delete("/processes/old").ok()
    assert box.sh("echo freed", id="old") == "freed\n"


def test_plain_commands_do_not_push_out_an_id(box):
    box.run(COUNTED, id="old")
    for _ in range(260):
        box.run(["true"])
    assert box.sh(COUNTED, id="old") == "before\n"
    assert box.read("n") == b"x\n"


def test_a_delete_frees_the_id(box):
    box.run(COUNTED, id="step")
    box.delete("/processes/step").ok()
    assert box.sh("echo other", id="step") == "other\n"


def test_a_command_that_could_not_start_leaves_its_id_free(box):
    box.exec("pwd", cwd="later", id="step").error(400)
    box.files("mkdir", "later").ok()
    assert box.sh("pwd", cwd="later", id="step") == f"{box.home}/later\n"


def test_the_timeout_holds_after_a_disconnect(box):
    with box.start("sleep 60", id="step", timeout=0.5) as stream:
        next(stream)
    assert finished(box, "step")["reason"] == "timeout"


@pytest.mark.parametrize("route", ["/exec", "/processes"])
def test_the_form_of_an_id(box, route):
    for good in ("a", "p", "Z9_.-", "a" * 64):
        assert box.post(route, json={"cmd": "true", "id": good}).status == 200
        assert finished(box, good)["id"] == good
    for bad in ("", "9a", "_a", "p-1", "p-x", "a" * 65, "a b", "a/b", "é", "a\n", 7):
        assert "id" in box.post(route, json={"cmd": "touch ran", "id": bad}).error(400)
    assert not box.path("ran").exists()


@pool_only
def test_each_sandbox_has_its_own_ids(server):
    first, second = server.box(), server.box()
    assert first.sh("echo $SBX_SANDBOX_ID", id="step") == f"{first.id}\n"
    second.get("/processes/step").error(404)
    assert second.sh("echo $SBX_SANDBOX_ID", id="step") == f"{second.id}\n"


def test_a_retry_takes_over_from_a_connection_that_has_died_unnoticed(box):
    cmd = "echo x >> n; yes | head -c 32000000; echo end"
    with box.start(cmd, id="step", timeout=50) as unread:
        assert next(unread)["event"] == "start"
        retried = box.run(cmd, id="step", timeout=50)
    assert retried.stdout.endswith("y\nend\n") and retried.exit["stdout_bytes"] == 32_000_004
    assert box.read("n") == b"x\n"
