"""Output arrives whole, promptly and as valid text."""

import base64
import random
import time
from collections import Counter

import pytest
from support import MIB, wait_until
from support.steps import after, in_parallel, numbers, wait_for_sleepers


@pytest.mark.parametrize("runs", [300, pytest.param(10_000, marks=pytest.mark.static_only)])
@pytest.mark.parametrize("clients", [1, 16])
def test_no_byte_is_lost_in_many_short_runs(box, clients, runs):
    def run(_):
        result = box.run("echo out; echo err >&2")
        return result.stdout, result.stderr, result.exit_code

    assert Counter(in_parallel(run, range(runs), clients)) == {("out\n", "err\n", 0): runs}


def test_lines_and_prompts_arrive_as_they_are_written(box):
    with box.start(f"echo 1; {after('one')}; printf 'name? ' >&2; {after('two')}; echo 2") as stream:
        assert stream.until("1\n") == "1\n"
        box.write("one", b"")
        assert stream.until("name? ", "stderr") == "name? "
        box.write("two", b"")
        assert stream.result().stdout == "1\n2\n"


def test_a_character_split_across_reads_stays_whole(box):
    first, second = r"printf 'a\342\202'; printf 'b\360\237' >&2", r"printf '\254'; printf '\230\200' >&2"
    with box.start(f"{first}; {after('go')}; {second}") as stream:
        stream.until("a")
        stream.until("b", "stderr")
        box.write("go", b"")
        result = stream.result()
    assert (result.stdout, result.stderr) == ("a€", "b😀")


def test_invalid_bytes_become_replacement_characters(box):
    assert box.sh(r"printf 'a\377\000b'") == "a\ufffd\0b"
    assert box.sh(r"printf 'cut\342\202'") == "cut\ufffd"
    assert base64.b64decode(box.sh(r"printf 'a\377\000b'", encoding="base64")) == b"a\xff\0b"


def test_random_bytes_decode_as_python_decodes_them(box):
    generator = random.Random(2)
    pieces = [c.encode() for c in 'a"\\\n\t\x1b\x7fé€😀\u2028'] + [b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90"]
    data = generator.randbytes(MIB // 2) + b"".join(generator.choices(pieces, k=MIB // 2))
    box.write("data", data)
    assert box.sh("cat data") == data.decode(errors="replace")


def test_every_line_separator_is_escaped(box):
    text = "a\x85b\u2028c\u2029d\re\x0bf\x0cg\x1ch"
    answer = box.exec("cat", stdin=text)
    assert len(answer.body.decode().splitlines()) == 3
    assert answer.events()[1] == {"data": text, "event": "stdout"}


def test_both_streams_fill_at_once(box):
    result = box.run("seq 200000 & seq 200000 >&2; wait")
    expected = numbers(200_000)
    assert (result.stdout == expected, result.stderr == expected) == (True, True)


def test_a_cap_is_exact(box):
    for size, truncated in ((1000, False), (1001, True)):
        result = box.run(["printf", "x" * size], max_output_bytes=1000)
        assert (result.exit["truncated"], result.exit["stdout_bytes"]) == (truncated, size)
        assert result.stdout == "x" * 1000


def wait_until_blocked(server, name):
    """Until that process has stopped making progress; gives the bytes it wrote."""
    (writer,) = wait_until(lambda: [p for p in server.processes() if p.name == name], name)

    def written():
        with open(f"/proc/{writer.pid}/io") as counters:
            return int(counters.read().split()[3])

    def stalled():
        before = written()
        time.sleep(0.3)
        return before == written() and before

    return wait_until(stalled, f"{name} to block")


@pytest.mark.static_only
def test_a_stalled_client_blocks_a_gigabyte_and_then_gets_all_of_it(box):
    size = 10**9
    box.sh("true")
    baseline = box.server.rss_kb()
    with box.start(f"yes {'Z' * 999} | head -c {size}") as stream:
        assert wait_until_blocked(box.server, "head") < 64 * MIB
        assert box.sh("echo others run") == "others run\n"
        letters, tail = 0, b""
        while block := stream.response.read(MIB):
            letters, tail = letters + block.count(b"Z"), (tail + block[-500:])[-500:]
    assert letters == size // 1000 * 999
    assert b'"exit_code":0' in tail and b'"stdout_bytes":%d' % size in tail
    assert box.server.rss_kb("VmHWM") - baseline < 8 * 1024


def test_what_was_written_before_a_timeout_reaches_a_slow_client(box):
    with box.start(["yes", "Z" * 99], timeout=4) as stream:
        written = wait_until_blocked(box.server, "yes")
        wait_until(lambda: not [p for p in box.server.processes() if p.name == "yes"], "the timeout")
        time.sleep(0.4)  # Longer than the wait for stragglers, which must not cut off the backlog.
        result = stream.result()
    assert result.exit["timed_out"]
    assert len(result.stdout) >= written


def test_a_child_that_holds_the_pipes_delays_nothing_and_lives(box):
    assert box.sh("sleep 301 & echo done") == "done\n"
    wait_for_sleepers(box.server, 301)


def test_a_child_may_write_just_after_the_exit(box):
    script = "(while kill -0 $$ 2>/dev/null; do :; done; echo late) & echo early"
    # The window is 250 ms, which a starved machine can miss now and then.
    assert any(box.sh(script) == "early\nlate\n" for _ in range(3))


def test_the_pipes_are_drained_after_the_exit(box):
    assert box.sh(f"({after('go')}; seq 300000 && seq 300000 >&2 && touch alive) &") == ""
    box.write("go", b"")
    wait_until(box.path("alive").exists, "the child to get past its output")


def test_a_chatty_child_cannot_hold_the_exit_back(box):
    assert box.run("(while echo more; do sleep 0.01; done) & exit 4").exit_code == 4


def test_closing_the_pipes_is_not_an_exit(box):
    assert box.run("exec >&- 2>&-; sleep 0.4; exit 5").exit_code == 5
