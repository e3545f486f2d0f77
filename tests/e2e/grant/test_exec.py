"""POST /v1/exec: its fields, its answer and its refusals."""

import json
import os
import signal

import pytest
from grant_client import ROUTES
from support import wait_until
from support.steps import numbers

from .backend import BAD_REQUEST, BUSY, EXEC_FAILED, SLEEPER, TRUE, refused, shell


def test_the_answer(backend):
    result = backend.run("echo out; echo err >&2; sleep 0.1", trace_id="t-1")
    assert 100 <= result.pop("duration_ms") < 20000
    assert result == {
        "ok": True,
        "exit_code": 0,
        "stdout": "out\n",
        "stderr": "err\n",
        "timeout": False,
        "cancelled": False,
        "truncated": False,
        "trace_id": "t-1",
        "isolation_mode": "process",
    }


def test_failure_and_death_by_signal_are_not_ok(backend):
    for script, exit_code in (("exit 7", 7), ("kill -9 $$", None)):
        result = backend.run(script)
        assert result["exit_code"] == exit_code
        assert not (result["ok"] or result["timeout"] or result["cancelled"])


def test_argv_meets_no_shell(backend):
    result = backend.call("exec", {"argv": ["printf", "%s|", "$HOME", "a b", "", "*", "世界"]})
    assert result["stdout"] == "$HOME|a b||*|世界|"


def test_stdin_is_written_and_closed(backend):
    assert backend.sh("cat") == ""
    text = "行\x00\n" * 60000
    assert backend.sh("cat", stdin=text) == text
    assert backend.sh("echo unread", stdin=text) == "unread\n"


def test_output_is_valid_text(backend):
    assert backend.sh(r"printf 'a\377\000b\342\202'; sleep 0.1; printf '\254'") == "a\ufffd\x00b€"


def test_no_output_is_lost(backend):
    for _ in range(100):
        result = backend.run("echo out; echo err >&2")
        assert (result["stdout"], result["stderr"]) == ("out\n", "err\n")


def test_code_runs_as_a_script_file_with_stdin_free(backend):
    code = "import os\nprint(os.path.isfile(__file__), input(), '世界')\n" + "# padding\n" * 20000
    assert backend.python(code, stdin="in\n") == "True in 世界\n"
    result = backend.call("exec", {"code": "1 / 0", "language": "python"})
    assert result["exit_code"] == 1 and "ZeroDivisionError" in result["stderr"]


def test_code_leaves_no_script_in_its_workdir(backend):
    backend.python("open('made', 'w')", workdir="w")
    assert [path.name for path in (backend.base / "w").iterdir()] == ["made"]


def test_code_imports_from_its_workdir(backend):
    backend.write("w/helper.py", b"print('imported')")
    assert backend.python("import helper", workdir="w") == "imported\n"


@pytest.mark.parametrize(("server_ms", "request_ms"), [(None, 1200), (1200, None), (1200, 600000)])
def test_the_smaller_timeout_holds(serve, server_ms, request_ms):
    result = serve(SANDBOX_MAX_TIMEOUT_MS=server_ms).run(f"echo begun; {SLEEPER}", timeout_ms=request_ms)
    assert (result["ok"], result["timeout"], result["exit_code"]) == (False, True, None)
    assert (result["stdout"], result["cancelled"]) == ("begun\n", False)
    assert 1150 <= result["duration_ms"] < 15000


@pytest.mark.parametrize(
    ("server_cap", "request_cap", "cap"), [(None, None, 1 << 20), (None, 1000, 1000), (500, 9000, 500)]
)
def test_each_stream_is_cut_at_the_smaller_cap(serve, server_cap, request_cap, cap):
    backend = serve(SANDBOX_MAX_OUTPUT_BYTES=server_cap)
    expected = numbers(200_000)[:cap]
    for out, err, truncated in ((cap, cap, False), (cap + 1, cap, True), (cap, cap + 1, True)):
        script = f"seq 200000 | head -c {out}; seq 200000 | head -c {err} >&2"
        result = backend.run(script, max_output_bytes=request_cap)
        assert (result["ok"], result["truncated"]) == (True, truncated)
        assert result["stdout"] == result["stderr"] == expected


def test_cut_output_is_still_drained(backend):
    result = backend.run("head -c 50000000 /dev/zero && echo end >&2", max_output_bytes=10)
    assert (result["ok"], result["stdout"], result["stderr"]) == (True, "\0" * 10, "end\n")


def test_trace_ids_are_generated_and_unique_among_running(backend):
    generated = {backend.call("exec", TRUE)["trace_id"] for _ in range(5)}
    assert len(generated) == 5 and all(name.startswith("sbx_") for name in generated)
    with backend.holding(trace_id="same") as events:
        with refused(BAD_REQUEST, "same"):
            backend.run("true", trace_id="same")
        backend.call("cancel", {"trace_id": "same"})
        assert list(events)[-1][1]["cancelled"]
    assert backend.run("true", trace_id="same")["ok"]


def environment(backend, **fields):
    lines = backend.call("exec", {"argv": ["/usr/bin/env"], **fields})["stdout"].splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_the_environment_is_cleared_but_for_the_default_names(serve):
    backend = serve(TZ="Asia/Tokyo", LANG="C.UTF-8", OTHER="hidden")
    seen = environment(backend, env={"MINE": "a=b 世界", "LANG": "C"})
    assert sorted(seen) == ["HOME", "LANG", "MINE", "PATH", "TMPDIR", "TZ"]
    assert (seen["TZ"], seen["LANG"], seen["MINE"]) == ("Asia/Tokyo", "C", "a=b 世界")
    assert seen["PATH"] == backend.server.env["PATH"]


def test_allowed_env_replaces_the_default_names(serve):
    seen = environment(serve(SANDBOX_ALLOWED_ENV="PATH,OTHER,UNSET", TZ="UTC", OTHER="shown"))
    assert sorted(seen) == ["HOME", "OTHER", "PATH", "TMPDIR"] and seen["OTHER"] == "shown"


@pytest.mark.parametrize("workdir", [None, "workspace/run"])
def test_home_and_tmpdir_are_the_runs_own(backend, workdir):
    script = 'test ! -e ~/h -a ! -e "$TMPDIR/t" && touch ~/h "$TMPDIR/t" && echo "$HOME" "$TMPDIR"'
    first, second = (backend.sh(script, workdir=workdir).split() for _ in range(2))
    assert all(path.startswith(f"{backend.base_name}/.tmp") for path in first + second)
    assert not set(first) & set(second)


def test_without_a_workdir_a_run_starts_in_a_fresh_directory(backend):
    for _ in range(2):
        (directory,) = backend.sh("pwd; ls -A; touch litter").splitlines()
        assert directory.startswith(f"{backend.base_name}/.tmp")
    wait_until(lambda: not list(backend.base.iterdir()), "an empty base")


def test_a_workdir_persists_for_later_runs_and_the_file_routes(backend):
    backend.write("workspace/r/in.txt", b"a")
    assert backend.sh("pwd; echo b >> in.txt; cp in.txt out.txt", workdir="workspace/r") == (
        f"{backend.base_name}/workspace/r\n"
    )
    assert backend.sh("cat out.txt", workdir="workspace/r") == "ab\n"
    backend.write("workspace/r/out.txt", backend.read("workspace/r/out.txt") + b"c")
    assert backend.sh("cat out.txt", workdir="workspace/r") == "ab\nc"


def test_a_workdir_is_a_directory_below_the_base(backend):
    backend.write("file", b"")
    for workdir in (".", "w/..", ".tmpx", ".tmpx/inner", "file"):
        with refused(BAD_REQUEST):
            backend.run("true", workdir=workdir)
    assert backend.run("true", workdir="w/.tmpx")["ok"]


def test_a_program_that_cannot_start(backend):
    backend.write("w/plain", b"#!/bin/sh\n")
    for action in ("exec", "stream"):
        for program in ("no-such-program", "./plain"):
            with refused(EXEC_FAILED, program):
                backend.call(action, {"argv": [program], "workdir": "w"})
    wait_until(lambda: not backend.temporary_directories(), "no temporary directory")
    assert backend.run("chmod +x plain && ./plain", workdir="w")["ok"]


def test_bad_requests_name_the_field(backend):
    mistakes = [
        ("argv", {}),
        ("argv", {"argv": []}),
        ("argv", {"argv": "true"}),
        ("argv", {"argv": ["echo", 1]}),
        ("argv", {"argv": ["echo", "a\0b"]}),
        ("code", TRUE | {"code": "pass"}),
        ("language", {"code": "1", "language": "ruby"}),
        ("stdin", TRUE | {"stdin": 5}),
        ("timeout_ms", TRUE | {"timeout_ms": -1}),
        ("timeout_ms", TRUE | {"timeout_ms": "1"}),
        ("max_output_bytes", TRUE | {"max_output_bytes": -1}),
        ("env", TRUE | {"env": ["A=1"]}),
        ("env", TRUE | {"env": {"A=B": "1"}}),
        ("workdir", TRUE | {"workdir": 1}),
        ("trace_id", TRUE | {"trace_id": 1}),
        ("stack", TRUE | {"rlimits": {"stack": 1}}),
        ("nofile", TRUE | {"rlimits": {"nofile": -1}}),
        ("surprise", TRUE | {"surprise": 1}),
    ]
    for field, request in mistakes:
        for action in ("exec", "stream"):
            with refused(BAD_REQUEST, field):
                backend.call(action, request)
    optional = ["code", "language", "stdin", "timeout_ms", "workdir", "env", "max_output_bytes", "rlimits"]
    assert backend.call("exec", TRUE | dict.fromkeys(optional))["ok"]


def test_http_errors_have_the_same_shape(backend):
    client, bearer = backend.server.client, {"Authorization": f"Bearer {backend.grant('exec', TRUE)}"}
    for route in ROUTES.values():
        assert client.post(route, body="{", headers=bearer).error(400)["code"] == "bad_request"
        assert client.get(route, headers=bearer).error(405)["code"] == "bad_request"
    for route in ("/v1/file/delete", "/v1/sandboxes", "/v1/processes"):
        assert client.post(route, json={}, headers=bearer).error(404)["code"] == "not_found"
    with client.raw() as connection:
        connection.send(client.head_bytes("POST", "/v1/exec", headers=bearer | {"Content-Length": 1 << 32}))
        assert connection.answer().error(413)["code"] == "bad_request"


@pytest.mark.parametrize(("setting", "slots"), [(None, 8), (2, 2)])
def test_a_run_beyond_the_slots_is_refused(serve, setting, slots):
    backend = serve(SANDBOX_MAX_CONCURRENT=setting)
    held = [backend.send_only("exec", shell(f"exec {SLEEPER}")) for _ in range(slots)]
    wait_until(lambda: len(backend.sleepers()) == slots, "every slot to be taken")
    for action in ("exec", "stream"):
        with refused(BUSY):
            backend.call(action, shell("true", workdir="w"))
    assert not (backend.base / "w").exists()
    assert backend.write("f", b"files need no slot")
    for connection in held:
        connection.close()
    wait_until(lambda: backend.metrics()["sandbox_concurrent"] == 0, "the slots to be free")
    assert backend.call("exec", TRUE)["ok"]


def test_a_slot_is_free_once_its_answer_has_come(serve):
    backend = serve(SANDBOX_MAX_CONCURRENT=1)
    for _ in range(20):
        assert backend.run("touch a b c")["ok"]
        with refused(EXEC_FAILED):
            backend.call("exec", {"argv": ["no-such-program"]})
        assert list(backend.stream(TRUE))[-1][1]["exit_code"] == 0


def test_no_run_begins_once_the_server_is_shutting_down(serve):
    backend, request = serve(), shell("touch ran", workdir="workspace/late")
    body, client = json.dumps(request).encode(), backend.server.client
    headers = {"Authorization": f"Bearer {backend.grant('exec', request)}", "Expect": "100-continue"}
    with backend.holding(f"trap '' TERM; echo up; {SLEEPER}"), client.raw() as late:
        late.send(client.head_bytes("POST", "/v1/exec", headers=headers | {"Content-Length": len(body)}))
        assert late.answer().status == 100
        os.kill(backend.server.pid, signal.SIGTERM)
        wait_until(lambda: "shutting down" in backend.server.log, "the shutdown to begin")
        assert late.send(body).answer().status == 503
        assert backend.server.wait() == 0
    assert not (backend.base / "workspace/late").exists()
