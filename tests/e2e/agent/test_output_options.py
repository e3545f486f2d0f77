"""`stream: false`, `max_output_bytes`, base64 and merged stderr."""

import base64
import json
import random

import pytest
from support import MIB, wait_until
from support.client import output_of
from support.steps import HOLD, decoded, dropped, finished, numbers, release, result_of, wait_for_file


def test_one_answer_holds_both_streams_and_the_record(box):
    answer = box.exec("cat; echo err >&2; exit 2", stream=False, stdin="in €\n").ok()
    assert (answer["stdout"], answer["stderr"], answer["exit_code"]) == ("in €\n", "err\n", 2)
    assert (answer["stdout_bytes"], answer["stderr_bytes"], answer["truncated"]) == (7, 4, False)


def test_one_answer_keeps_what_came_before_a_timeout(box):
    answer = box.exec("echo partial; sleep 60", stream=False, timeout=1.5).ok()
    assert (answer["stdout"], answer["reason"]) == ("partial\n", "timeout")


def test_leaving_before_the_one_answer_kills_the_command(server, box):
    body = json.dumps({"cmd": "touch started; sleep 311", "stream": False}).encode()
    with box.raw() as connection:
        connection.send(box.head_bytes("POST", "/exec", headers={"Content-Length": len(body)}) + body)
        wait_for_file(box, "started")
        assert server.processes("sleep 311")
    wait_until(lambda: not server.processes("sleep 311"), "the command to be killed")


@pytest.mark.parametrize("name", [None, "job"])
def test_one_answer_is_capped_at_16_mebibytes(box, name):
    answer = box.exec(f"echo head; yes | head -c {17 * MIB}; echo tail", stream=False, id=name).ok()
    assert (len(answer["stdout"]), answer["stdout_bytes"]) == (16 * MIB, 17 * MIB + 10)
    assert (answer["stdout"][:5], answer["stdout"][-5:], answer["truncated"]) == ("head\n", "tail\n", True)


@pytest.mark.parametrize("size", [1000, 1001, 300_000])
def test_a_cap_keeps_the_head_and_the_tail(box, size):
    text = numbers(60_000)[:size]
    head, tail, cmd = text[:500], text[-500:], f"seq 60000 | head -c {size}"
    answer = box.exec(cmd, max_output_bytes=1000, stream=False).ok()
    assert answer["stdout"] == head + tail
    live = box.run(cmd, max_output_bytes=1000)
    kept = result_of(box, finished(box, box.spawn(cmd, max_output_bytes=1000)["id"])["id"])
    for record in (answer, live.exit, kept.exit):
        assert (record["truncated"], record["stdout_bytes"], record["exit_code"]) == (size > 1000, size, 0)
    for result in (live, kept):
        assert (result.stdout, dropped(result.events)) == (head + tail, size - 1000)
        if size > 1000:
            gap = [event["event"] for event in result.events].index("gap")
            assert output_of(result.events[:gap]) == head
    assert kept.events[-2]["cursor"] == size


def test_each_stream_has_its_own_cap(box):
    answer = box.exec("seq 1000; printf 12345678 >&2", max_output_bytes=8, stream=False).ok()
    assert (answer["stdout"], answer["stderr"], answer["truncated"]) == ("1\n2\n000\n", "12345678", True)


def test_tiny_caps(box):
    for cap in (0, 1, 3):
        answer = box.exec("printf abcdef", max_output_bytes=cap, stream=False).ok()
        assert (len(answer["stdout"]), answer["stdout_bytes"], answer["truncated"]) == (cap, 6, True)


def test_a_character_across_the_middle_of_an_unreached_cap_stays_whole(box):
    assert box.sh("printf 'abc€d'", max_output_bytes=8) == "abc€d"
    assert box.exec("printf 'abc€d'", max_output_bytes=8, stream=False).ok()["stdout"] == "abc€d"


def test_the_head_of_capped_output_is_live(box):
    with box.start(f"echo first; {HOLD}; seq 1000", max_output_bytes=100) as stream:
        stream.until("first\n")
        release(box)
        assert stream.result().stdout.endswith("1000\n")


@pytest.mark.static_only
def test_a_cap_keeps_memory_flat(server, box):
    answer = box.exec(f"head -c {300 * MIB} /dev/zero", max_output_bytes=1000, stream=False).ok()
    assert answer["stdout_bytes"] == 300 * MIB
    assert server.rss_kb("VmHWM") < 16 * 1024


def test_bytes_that_are_not_text(box):
    cmd = r"printf 'a\377\000b'"
    assert box.exec(cmd, stream=False).ok()["stdout"] == "a\ufffd\0b"
    assert decoded(box.run(cmd, encoding="base64").events) == b"a\xff\0b"
    assert decoded(box.run(f"{cmd} >&2", encoding="base64").events, "stderr") == b"a\xff\0b"


def test_base64_carries_exact_bytes_both_ways(box):
    data = random.Random(1).randbytes(700_001)
    fields = {"encoding": "base64", "stdin": base64.b64encode(data).decode()}
    assert decoded(box.run("cat", **fields).events) == data
    answer = box.exec("tee /dev/stderr", stream=False, **fields).ok()
    assert [base64.b64decode(answer[name], validate=True) for name in ("stdout", "stderr")] == [data, data]
    capped = box.exec("cat", stream=False, max_output_bytes=1000, **fields).ok()
    assert base64.b64decode(capped["stdout"], validate=True) == data[:500] + data[-500:]


def test_merged_output_is_in_true_order(box):
    result = box.run("for i in $(seq 1 2 999); do echo $i; echo $((i + 1)) >&2; done", merge_stderr=True)
    assert (result.stdout, result.stderr) == (numbers(1000), "")
    assert (result.exit["stdout_bytes"], result.exit["stderr_bytes"]) == (len(numbers(1000)), 0)


def test_bad_options_are_named_and_nothing_runs(box):
    bad = {
        "stream": ["no", 0],
        "max_output_bytes": [-1, 1.5, "1k"],
        "encoding": ["hex", True],
        "merge_stderr": [1],
        "keep_stdin": ["yes"],
        "grace": [-1, "1"],
        "session": [7, ""],
        "user": [["root"]],
        "pty": [True, "80x24"],
    }
    for field, values in bad.items():
        for value in values:
            assert field in box.exec("touch ran", **{field: value}).error(400), value
    assert "stdin" in box.exec("touch ran", encoding="base64", stdin="not base64!").error(400)
    assert not box.path("ran").exists()
    box.sh("touch ran", id=None, **dict.fromkeys(bad))
    assert box.path("ran").exists()
