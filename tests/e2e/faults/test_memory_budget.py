"""One budget bounds large bodies, unread `stdin` and unsent `stream: false` answers."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support import MIB, wait_until
from support.marks import pool_only
from support.server import is_sanitized
from support.steps import HOLD, in_parallel, metrics, release, result_of
from support.wire import USABLE_MODES, ask, is_answered, json_request, refusal, send

BUDGET = 16 * MIB
SMALL_BUDGET = {"SBX_MEMORY_BUDGET_MB": BUDGET // MIB}
COUNTED = 70_000  # Just over the 64 KiB that a body may have for free.


@pytest.fixture
def server(start_server, mode):
    return start_server(mode, env=SMALL_BUDGET)


def held(server):
    return metrics(server)["sbx_memory_held_bytes"]


def wait_until_nothing_is_held(server):
    wait_until(lambda: held(server) == 0, "the budget to be free")


def hoard(box, size):
    """Leaves that much `stdin` unread until `release`."""
    box.spawn(f"{HOLD}; wc -c", id="hoarder", stdin="x" * size)


def counting(box, size):
    return json_request(box, "/exec", {"cmd": "touch ran; wc -c", "stdin": "x" * size, "stream": False})


def test_the_budget_is_a_setting_and_a_gauge(start_server, mode):
    for env, expected in (({}, 256 * MIB), (SMALL_BUDGET, BUDGET)):
        server = start_server(mode, env=env)
        assert (metrics(server)["sbx_memory_budget_bytes"], held(server)) == (expected, 0)
        server.stop()


def test_a_command_that_waits_for_room_is_answered_at_its_timeout(box):
    hoard(box, BUDGET + MIB)
    answer = box.exec("yes", stream=False, timeout=0.5).ok()
    assert answer["reason"] == "timeout" and 0 < len(answer["stdout"]) < 2 * MIB


def test_a_budget_that_does_not_parse_stops_the_start(start_server):
    server = start_server(env={"SBX_MEMORY_BUDGET_MB": "lots"}, wrapper=["timeout", "5"], fails=True)
    assert server.exit_status == 1 and "SBX_MEMORY_BUDGET_MB" in server.log


def test_one_request_may_be_larger_than_the_budget(server, box):
    size = BUDGET + 4 * MIB
    answer = box.exec("cat", stdin="x" * size, stream=False, max_output_bytes=size).ok()
    assert (answer["truncated"], answer["stdout"] == "x" * size) == (False, True)
    wait_until_nothing_is_held(server)


@pytest.mark.parametrize("ending", ["read", "deleted"])
def test_a_body_waits_until_unread_stdin_has_gone(server, box, ending):
    hoard(box, BUDGET + MIB)
    with send(box, counting(box, COUNTED)) as waiting:
        assert box.sh("echo small") == "small\n"
        assert not is_answered(waiting, within=0.5) and not box.path("ran").exists()
        assert held(server) >= BUDGET
        if ending == "read":
            release(box)
            assert int(result_of(box, "hoarder").stdout) == BUDGET + MIB
        else:
            box.delete("/processes/hoarder").ok()
        assert int(waiting.answer().ok()["stdout"]) == COUNTED
    wait_until_nothing_is_held(server)


def test_a_body_that_finds_no_room_for_10_s_is_a_503(start_server):
    """Both modes at once, because of the wait."""
    boxes = [start_server(mode, env=SMALL_BUDGET).box() for mode in USABLE_MODES if mode != "grant"]

    def refused(box):
        hoard(box, BUDGET + MIB)
        start = time.monotonic()
        with box.raw() as connection:
            assert refusal(connection.send(counting(box, COUNTED)).answer()) == (503, "exhausted", None)
        assert time.monotonic() - start > 9 and not box.path("ran").exists()
        release(box)
        assert int(ask(box, counting(box, COUNTED)).ok()["stdout"]) == COUNTED

    in_parallel(refused, boxes)


@pool_only
def test_a_sandbox_that_has_used_its_quarter_holds_up_only_itself(server, box):
    neighbour = server.box()
    hoard(box, BUDGET // 4 + MIB)
    with send(box, counting(box, COUNTED)) as waiting:
        assert int(ask(neighbour, counting(neighbour, MIB)).ok()["stdout"]) == MIB
        assert not is_answered(waiting, within=0.5)
        release(box)
        assert int(waiting.answer().ok()["stdout"]) == COUNTED


@pool_only
def test_a_deleted_sandbox_gives_back_what_it_held(server, box):
    hoard(box, BUDGET + MIB)
    assert held(server) >= BUDGET
    box.delete("").ok()
    wait_until_nothing_is_held(server)


@pytest.mark.static_only  # All must be parsed within the 10 s that a body waits.
def test_many_large_bodies_take_turns(server, box):
    size, baseline_kb = 6 * MIB, server.rss_kb()
    body = json.dumps({"cmd": f"{HOLD}; wc -c", "stdin": "x" * size, "stream": False}).encode()
    with ThreadPoolExecutor(16) as threads:
        requests = [threads.submit(box.post, "/exec", body=body) for _ in range(16)]
        wait(requests, timeout=1)  # Time for the server to take all that it is willing to.
        growth_kb = server.rss_kb("VmHWM") - baseline_kb
        release(box)
        assert [int(request.result().ok()["stdout"]) for request in requests] == [size] * 16
    assert growth_kb < 4 * BUDGET // 1024
    wait_until_nothing_is_held(server)


@contextlib.contextmanager
def unread_answers(box, count, size):
    """Each command makes a file named `done.*` once it has written that many NULs."""
    fields = {"cmd": f"head -c {size} /dev/zero; touch done.$$", "stream": False}
    with contextlib.ExitStack() as opened:
        connections = [opened.enter_context(box.raw()) for _ in range(count)]
        for connection in connections:
            connection.send(json_request(box, "/exec", fields))
        wait_until(lambda: any(map(is_answered, connections)), "the first answer")
        time.sleep(0.5)  # Time for the others to finish, if the server lets them.
        yield connections


def test_unread_answers_pause_their_commands_and_lose_nothing(server, box):
    count, size, baseline_kb = 6, 6 * MIB, server.rss_kb()

    def is_whole(connection):
        answer = connection.answer().ok()
        return (answer["exit_code"], answer["truncated"], answer["stdout"]) == (0, False, "\0" * size)

    with unread_answers(box, count, size) as connections:
        assert is_sanitized() or server.rss_kb("VmHWM") - baseline_kb < 3 * BUDGET // 1024
        assert len(list(box.path().glob("done.*"))) < count
        assert 0 < held(server) <= BUDGET + 2 * size
        assert box.sh("echo streamed") == "streamed\n"
        assert in_parallel(is_whole, connections) == [True] * count
    wait_until_nothing_is_held(server)


def test_clients_that_leave_their_answers_unread_give_the_budget_back(server, box):
    with unread_answers(box, 6, 6 * MIB):
        assert held(server) > 0
    wait_until_nothing_is_held(server)
    wait_until(lambda: metrics(server)["sbx_commands_running"] == 0, "the paused commands to end")


def test_a_large_answer_is_chunked_and_no_piece_splits_a_character(box):
    text = '€\0"\\😀é\n' * 200_001
    box.write("text", text.encode())
    answer = box.exec("cat text; cat text >&2", stream=False)
    assert [answer.ok()[stream] == text for stream in ("stdout", "stderr")] == [True, True]
    assert answer.headers["Transfer-Encoding"] == "chunked"


def test_a_large_answer_reaches_an_http_1_0_client_unchunked(box):
    fields = {"cmd": "head -c 2M /dev/zero", "stream": False}
    answer = ask(box, json_request(box, "/exec", fields, version="1.0"))
    assert "Transfer-Encoding" not in answer.headers
    assert answer.ok()["stdout"].count("\0") == 2 * MIB
