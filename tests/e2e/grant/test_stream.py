"""POST /v1/exec/stream and POST /v1/cancel."""

import random
import re
import time

import pytest
from support import wait_until

from .backend import BAD_REQUEST, NOT_FOUND, SLEEPER, Backend, refused, shell


def joined(events, stream):
    return b"".join(data for name, data in events if name == stream)


def test_the_wire_format(backend):
    request = shell(r"printf '\373\377\376\377'")
    with backend.send("stream", request, backend.grant("stream", request)) as response:
        assert response.headers.get_content_type() == "text/event-stream"
        text = response.read().decode()
    assert re.fullmatch(r"event: stdout\ndata: -__-_w\n\nevent: done\ndata: \{.*\}\n\n", text), text


def test_both_streams_carry_exact_bytes_and_then_done(backend):
    content = random.Random(4).randbytes(700_001)
    backend.write("w/blob", content)
    request = shell("cat blob; cat >&2; exit 3", workdir="w", stdin="世界", trace_id="s")
    *output, (last, done) = backend.stream(request)
    assert (joined(output, "stdout"), joined(output, "stderr")) == (content, "世界".encode())
    assert last == "done" and done.pop("duration_ms") >= 0
    assert done == {"exit_code": 3, "timeout": False, "cancelled": False, "truncated": False, "trace_id": "s"}


def test_output_arrives_while_the_run_goes_on(backend):
    script = "printf 'name? '; until [ -e go ]; do sleep 0.02; done; cat go"
    with backend.holding(script, workdir="w") as events:
        backend.sh("printf later > next; mv next go", workdir="w")
        assert joined(events, "stdout") == b"later"


def test_code_is_streamed_too(backend):
    assert joined(backend.stream({"code": "print(6 * 7)"}), "stdout") == b"42\n"


def test_a_stream_is_cut_and_timed_out_like_a_buffered_run(backend):
    for size, truncated in ((1000, False), (1001, True)):
        events = list(backend.stream(shell(f"head -c {size} /dev/zero", max_output_bytes=1000)))
        assert (joined(events, "stdout"), events[-1][1]["truncated"]) == (bytes(1000), truncated)
    ((_, done),) = backend.stream(shell(SLEEPER, timeout_ms=100))
    assert (done["timeout"], done["cancelled"], done["exit_code"]) == (True, False, None)


@pytest.mark.parametrize("user", ["both"])
def test_a_silent_stream_gets_a_comment_after_15_seconds(launch, machine):
    """Both kinds of server wait at once, since the wait is long."""
    request, began, responses = shell(SLEEPER), time.monotonic(), []
    for ordinary in (True, False):
        settings = {"SANDBOX_BASE_WORKDIR": f"{machine.work}/{ordinary}"}
        backend = Backend(launch(settings, ordinary_user=ordinary))
        responses.append(backend.send("stream", request, backend.grant("stream", request)))
    for response in responses:
        with response:
            assert response.readline().startswith(b":")
            assert 14.5 < time.monotonic() - began < 29


def test_cancel_ends_a_buffered_run_and_no_other(backend):
    request = shell(f"echo begun; {SLEEPER}", trace_id="doomed")
    with backend.holding(trace_id="other"), backend.send_only("exec", request) as connection:
        wait_until(lambda: len(backend.sleepers()) == 2, "both runs")
        assert backend.call("cancel", {"trace_id": "doomed"}) == {"cancelled": True, "trace_id": "doomed"}
        result = connection.answer().ok()
        assert (result["ok"], result["cancelled"], result["timeout"]) == (False, True, False)
        assert (result["exit_code"], result["stdout"]) == (None, "begun\n")
        assert len(backend.sleepers()) == 1


def test_cancel_ends_a_stream_with_done(backend):
    with backend.holding(f"trap '' TERM INT; echo up; {SLEEPER}", trace_id="s") as events:
        backend.call("cancel", {"trace_id": "s"})
        ((name, done),) = events
    assert (name, done["cancelled"], done["exit_code"], done["trace_id"]) == ("done", True, None, "s")


@pytest.mark.parametrize("user", ["ordinary"])
@pytest.mark.parametrize("program", ["true", "no-such-program"])
def test_a_cancel_that_races_the_runs_end_agrees_with_the_run(backend, program):
    pauses, told = random.Random(5), []
    for number in range(300):
        name = {"trace_id": str(number)}
        with backend.send_only("exec", {"argv": [program], **name}) as run:
            time.sleep(pauses.uniform(0, 0.003))
            with backend.send_only("cancel", name) as cancel:
                answers = cancel.answer(), run.answer()
        assert answers[0].status in (200, 404)  # The race: the run may have ended first.
        told.append([answer.status == 200 and answer.ok()["cancelled"] for answer in answers])
    assert [pair for pair in told if pair[0] != pair[1]] == []


def test_cancel_needs_a_running_trace_id(backend):
    backend.run("true", trace_id="finished")
    for name in ("finished", "unknown"):
        with refused(NOT_FOUND, name):
            backend.call("cancel", {"trace_id": name})
    with refused(BAD_REQUEST, "trace_id"):
        backend.call("cancel", {})
