"""Idle exit, pings and connection deadlines.

These wait on real clocks, so each test runs all of its cases side by side.
"""

import time

from support import wait_until
from support.machine import REAL_ROOT
from support.steps import begin_upload, in_parallel
from support.web import PORT, HttpBackend, listen

BUSY_SECONDS = 4


def test_an_idle_server_exits_0_however_often_it_is_probed(start_server, mode):
    started = time.monotonic()
    server = start_server(mode, env={"SBX_IDLE_TIMEOUT": 1})

    def probe():
        try:
            server.client.get("/health")
            server.client.get("/metrics")
            server.client.with_token("wrong").get("/v1/processes")
        except OSError:
            return True

    wait_until(probe, "the server to leave")
    assert server.wait() == 0
    assert time.monotonic() - started >= 1


def silent_command(box):
    assert box.sh(f"sleep {BUSY_SECONDS}; echo done") == "done\n"


def background_command(box):
    box.spawn(f"sleep {BUSY_SECONDS}; touch background")
    wait_until(box.path("background").exists, "the background command to finish")


def detached_process(box):
    box.sh(f"nohup setsid sh -c 'sleep {BUSY_SECONDS}; touch detached' >/dev/null 2>&1 &")
    wait_until(box.path("detached").exists, "the detached process to finish")


def short_requests(box):
    for _ in range(BUSY_SECONDS * 5):
        box.get("/processes").ok()
        time.sleep(0.2)


def slow_upload(box):
    with begin_upload(box, "f", 2) as connection:
        time.sleep(BUSY_SECONDS)
        assert connection.send("ok").answer().ok()["size"] == 2


def quiet_proxied_stream(box):
    with HttpBackend(listen(box)) as backend, box.stream("GET", f"/proxy/{PORT}/hold"):
        time.sleep(BUSY_SECONDS)
        assert backend.seen == []


ACTIVITIES = [
    silent_command,
    background_command,
    detached_process,
    short_requests,
    slow_upload,
    quiet_proxied_stream,
]


def test_activity_holds_off_the_idle_exit_for_as_long_as_it_lasts(start_server):
    def run(activity):
        server = start_server(env={"SBX_IDLE_TIMEOUT": 2})
        activity(server.box())
        assert server.exit_status is None, activity
        assert server.wait() == 0, activity

    in_parallel(run, ACTIVITIES)


def test_a_pool_exits_only_once_it_is_empty(start_server):
    server = start_server("pool", env={"SBX_IDLE_TIMEOUT": 2})
    box = server.box()
    time.sleep(3)
    box.delete("").ok()
    assert server.wait() == 0


def seconds_until_closed(connection):
    started = time.monotonic()
    with connection:
        connection.socket.settimeout(14)
        connection.reader.read()
    return time.monotonic() - started


def pings_follow_15_seconds_of_silence(box):
    events = box.run("sleep 16; echo done").events
    assert [event["event"] for event in events] == ["start", "ping", "stdout", "exit"]
    assert events[1] == {"event": "ping"}


def output_puts_the_ping_off(box):
    assert "ping" not in [event["event"] for event in box.run("sleep 8; echo x; sleep 8").events]


def a_silent_connection_gets_10_seconds(box):
    assert seconds_until_closed(box.raw()) > 9


def a_dripping_head_gets_10_seconds_in_all(box):
    connection = box.raw().send("GET /health HTTP/1.1\r\n")
    for _ in range(7):
        time.sleep(1)
        connection.send("X-Drip: 1\r\n")
    assert seconds_until_closed(connection) < 7


def a_reused_connection_gets_10_seconds_from_the_first_byte(box):
    connection = box.raw()
    connection.send(box.head_bytes("GET", "/processes")).answer().ok()
    time.sleep(3)
    assert seconds_until_closed(connection.send("GET /hea")) > 9


def an_authenticated_connection_may_idle(box):
    with box.raw() as connection:
        connection.send(box.head_bytes("GET", "/processes")).answer().ok()
        time.sleep(15)
        connection.send(box.head_bytes("GET", "/processes")).answer().ok()


def a_body_may_outlast_the_head_deadline(box):
    with begin_upload(box, "slow", 2) as connection:
        connection.send("o")
        time.sleep(15)
        assert connection.send("k").answer().ok()["size"] == 2


def test_pings_and_connection_deadlines(start_server):
    checks = [
        pings_follow_15_seconds_of_silence,
        output_puts_the_ping_off,
        a_silent_connection_gets_10_seconds,
        a_dripping_head_gets_10_seconds_in_all,
        a_reused_connection_gets_10_seconds_from_the_first_byte,
        an_authenticated_connection_may_idle,
        a_body_may_outlast_the_head_deadline,
    ]
    boxes = [start_server(mode).box() for mode in (["dedicated", "pool"] if REAL_ROOT else ["dedicated"])]
    in_parallel(lambda case: case[0](case[1]), [(check, box) for check in checks for box in boxes])
