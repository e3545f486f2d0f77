"""Kept output: cursors, gaps, followers and the server-wide budget."""

import random
import socket
import struct

from support import MIB, wait_until
from support.client import Result
from support.server import is_sanitized
from support.steps import (
    HOLD,
    decoded,
    dropped,
    finished,
    follow,
    metrics,
    numbers,
    output,
    release,
    result_of,
    wait_for_output,
)


def assert_cursors_add_up(events, total):
    position = 0
    for event in events:
        position += event.get("bytes", 0) + len(event.get("data", "").encode())
        if "data" in event:
            assert event["cursor"] == position
    assert position == total


def test_only_commands_that_keep_output_have_cursors(box):
    assert box.run("echo hi").events[1] == {"data": "hi\n", "event": "stdout"}
    assert box.run("echo hi", id="kept").events[1] == {"cursor": 3, "data": "hi\n", "event": "stdout"}
    with box.start("sleep 60") as stream:
        output(box, next(stream)["id"]).error(409)


def test_one_cursor_counts_both_streams(box):
    name = box.spawn(f"printf abc; {HOLD}; printf defg >&2")["id"]
    wait_for_output(box, name, "abc")
    release(box)
    assert_cursors_add_up(result_of(box, name).events, 7)
    for cursor, expected in {0: ("abc", "defg"), 2: ("c", "defg"), 5: ("", "fg"), 7: ("", "")}.items():
        result = Result(output(box, name, cursor=cursor).events())
        assert (result.start["id"], result.stdout, result.stderr) == (name, *expected)


def test_without_follow_the_stream_stops_at_the_present(box):
    name = box.spawn("echo early; sleep 60")["id"]
    wait_for_output(box, name, "early")
    assert [event["event"] for event in output(box, name).events()] == ["start", "stdout"]


def test_bad_cursors_are_refused(box):
    box.run("printf abc", id="job")
    assert output(box, "job", cursor=3).status == 200
    for cursor in (4, -1, "x", 2**64):
        assert "cursor" in output(box, "job", cursor=cursor).error(400)
    output(box, "nobody").error(404)


def test_every_follower_gets_live_output(box):
    name = box.spawn(f"echo one; {HOLD}; echo two")["id"]
    with follow(box, name) as leaver:
        leaver.until("one")
    with follow(box, name) as whole, follow(box, name, cursor=2) as late:
        assert (whole.until("one\n"), late.until("e\n")) == ("one\n", "e\n")
        release(box)
        assert (whole.result().stdout, late.result().stdout) == ("one\ntwo\n", "e\ntwo\n")
        assert whole.result().exit_code == 0


def test_resuming_never_splits_a_character(box):
    with box.start(rf"printf 'a\342\202'; {HOLD}; printf '\254'", id="job") as stream:
        assert stream.until("a") == "a"
    release(box)
    assert Result(output(box, "job", cursor=stream.seen[-1]["cursor"], follow=1).events()).stdout == "€"


def test_a_stream_cut_at_random_points_resumes_to_the_exact_bytes(box):
    rng = random.Random(5)
    data = rng.randbytes(512 * 1024)
    box.write("data", data)
    cmd = "echo x >> n; for i in $(seq 128); do dd bs=4096 count=1 status=none; sleep 0.005; done < data"
    stream, received = box.start(cmd, id="job", encoding="base64"), b""
    for cut in sorted(rng.sample(range(1, len(data)), 60)):
        with stream:
            while len(received) < cut:
                event = next(stream)
                received += decoded([event])
                assert event.get("cursor", len(received)) == len(received)
            if rng.random() < 0.5:  # Half of the cuts are resets.
                stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        received = received[:cut]
        stream = follow(box, "job", cursor=cut)
    with stream:
        rest = stream.result()
    assert received + decoded(rest.events) == data
    assert (rest.exit_code, rest.exit["stdout_bytes"], box.read("n")) == (0, len(data), b"x\n")


def test_exactly_one_mebibyte_is_kept_whole(box):
    name = box.spawn(f"head -c {MIB} /dev/zero | tr '\\0' x")["id"]
    finished(box, name)
    result = result_of(box, name)
    assert (dropped(result.events), len(result.stdout)) == (0, MIB)


def test_older_output_becomes_a_gap(box):
    text = numbers(500_000)
    name = box.spawn("seq 500000")["id"]
    assert finished(box, name)["stdout_bytes"] == len(text)
    result = result_of(box, name)
    gap = result.events[1]
    assert gap["event"] == "gap" and result.stdout == text[gap["bytes"] :]
    assert MIB <= len(result.stdout) <= MIB + 128 * 1024
    assert_cursors_add_up(result.events, len(text))
    assert dropped(output(box, name, cursor=1000).events()) == gap["bytes"] - 1000


def test_the_starting_request_loses_nothing_however_slowly_it_reads(box):
    with box.start("seq 2000000", id="job") as stream:
        # 15 MB do not fit in the socket, so the command has to wait for this client.
        assert box.get("/processes/job", params={"wait": 1}).ok()["running"] is True
        result = stream.result()
    assert dropped(result.events) == 0
    assert result.stdout.split("\n") == numbers(2_000_000).split("\n")


def test_a_stalled_follower_holds_nobody_up(box):
    size = 40 * MIB
    name = box.spawn(f"{HOLD}; yes | head -c {size}")["id"]
    with follow(box, name) as stalled:
        release(box)
        assert finished(box, name)["stdout_bytes"] == size
        events = stalled.result().events
    assert dropped(events) > 0
    assert_cursors_add_up(events, size)


def test_deleting_a_command_ends_its_followers_and_frees_its_output(server, box):
    name = box.spawn("seq 50000; sleep 60")["id"]
    with follow(box, name) as follower:
        follower.until("50000\n")
        assert metrics(server)["sbx_kept_output_bytes"] >= len(numbers(50_000))
        box.delete(f"/processes/{name}").ok()
        assert follower.result().exit["reason"] == "killed"
    output(box, name).error(404)
    wait_until(lambda: metrics(server)["sbx_kept_output_bytes"] == 0, "the output to be freed")


def test_a_full_budget_makes_room_for_new_output(start_server, mode):
    server = start_server(mode, env={"SBX_OUTPUT_BUDGET_MB": 2})
    box, text = server.box(), numbers(140_000)
    names = [finished(box, box.spawn("seq 140000")["id"])["id"] for _ in range(6)]
    now = metrics(server)
    assert 0 < now["sbx_kept_output_bytes"] <= now["sbx_output_budget_bytes"] == 2 * MIB
    results = [result_of(box, name) for name in names]
    assert all(result.stdout == text[dropped(result.events) :] for result in results)
    assert sum(len(result.stdout) for result in results) <= 2 * MIB
    assert results[-1].stdout.endswith("140000\n")


def test_a_thousand_endless_commands_stay_within_the_budget(server):
    box = server.box(max_procs=4096)
    # They wait at a FIFO until all have started, and each prints more than is kept before it reports.
    box.sh("mkfifo gate; : > past")
    cmd = f": < gate; head -c {MIB + 1} /dev/zero; echo >> past; exec yes"
    names = [box.spawn(cmd)["id"] for _ in range(1000)]
    quiet_kb, budget = server.rss_kb(), metrics(server)["sbx_output_budget_bytes"]
    assert budget == 64 * MIB

    def all_past_their_share():
        assert metrics(server)["sbx_kept_output_bytes"] <= budget
        return box.path("past").stat().st_size == len(names)

    with box.path("gate").open("r+b", buffering=0):
        wait_until(all_past_their_share, "every command to print 1 MiB", timeout=180)
    now = metrics(server)
    assert now["sbx_commands_running"] == 1000 and budget / 2 < now["sbx_kept_output_bytes"] <= budget
    with follow(box, names[0]) as follower:
        follower.until("y\n")
    assert box.sh("echo alive") == "alive\n"
    if not is_sanitized():
        assert (server.rss_kb("VmHWM") - quiet_kb) * 1024 <= budget + 16 * MIB
