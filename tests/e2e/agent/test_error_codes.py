"""Every error has a stable `code`, and an `errno` where a system error fits."""

import pytest
from support import MIB
from support.marks import pool_only
from support.server import ORDINARY_UID
from support.steps import begin_upload
from support.wire import Caller, refusal

# The request, and its status, code and errno.
REFUSALS = {
    "an unknown field": (lambda box: box.exec("true", colour="red"), 400, "invalid", None),
    "broken JSON": (lambda box: box.post("/exec", body="{"), 400, "invalid", None),
    "a file as a directory": (lambda box: box.files("write", "dir/file/x", b""), 400, "invalid", "ENOTDIR"),
    "a missing program": (lambda box: box.exec(["no-such-program"]), 400, "cannot_start", "ENOENT"),
    "no execute bit": (lambda box: box.exec(["dir/file"]), 400, "cannot_start", "EACCES"),
    "a wrong token": (lambda box: box.with_token("wrong").get("/processes"), 403, "unauthorized", None),
    "a missing file": (lambda box: box.files("read", "missing"), 404, "not_found", "ENOENT"),
    "a missing process": (lambda box: box.get("/processes/nobody"), 404, "not_found", None),
    "a missing route": (lambda box: box.get("/nothing"), 404, "not_found", None),
    "a wrong method": (lambda box: box.get("/exec"), 405, "wrong_method", None),
    "reading a directory": (lambda box: box.files("read", "dir"), 409, "conflict", "EISDIR"),
    "a used id": (lambda box: box.exec("false", id="used"), 409, "conflict", None),
    "a large body": (
        lambda box: box.post("/processes/used/signal", body=b" " * 2 * MIB),
        413,
        "too_large",
        None,
    ),
    "a large head": (lambda box: box.get("/processes?" + "x" * 66_000), 431, "head_too_large", None),
}


def test_each_kind_of_refusal(box):
    box.write("dir/file", b"")
    box.spawn("sleep 300", id="used")
    answers = {name: request(box) for name, (request, *_) in REFUSALS.items()}
    assert {name: refusal(answer) for name, answer in answers.items()} == {
        name: tuple(expected) for name, (_, *expected) in REFUSALS.items()
    }
    for answer in answers.values():
        assert list(answer.json()) == sorted(answer.json()) and answer.json()["error"]


def test_what_is_not_http_is_invalid(server):
    with server.client.raw() as connection:
        assert refusal(connection.send("hello\r\n\r\n").answer()) == (400, "invalid", None)


def test_a_port_with_no_server_is_unreachable(box):
    assert refusal(box.get("/proxy/8001/"))[:2] == (502, "unreachable")


@pool_only
def test_a_request_that_a_delete_overtakes_is_sandbox_deleted(box):
    with begin_upload(box, "file", 8) as upload:
        upload.send(b"half")
        box.delete("").ok()
        assert refusal(upload.send(b"more").answer()) == (400, "sandbox_deleted", None)


@pytest.mark.parametrize("mode", ["grant"])
def test_grant_mode_keeps_its_shape_and_gains_errno(server):
    caller = Caller(server)
    caller.write("dir/file", b"")
    for action, fields, expected in (
        ("exec", {"argv": []}, (400, "bad_request", None)),
        ("cancel", {"trace_id": "unknown"}, (404, "not_found", None)),
        ("read", {"path": "missing"}, (404, "not_found", "ENOENT")),
        ("read", {"path": "dir"}, (400, "bad_request", "EISDIR")),
        ("exec", {"argv": ["no-such-program"]}, (500, "exec_failed", "ENOENT")),
    ):
        answer = caller.ask(caller.grant_request(action, fields))
        assert refusal(answer) == expected, answer.body
        assert list(answer.json()["error"]) == ["code", "message"] and answer.json()["error"]["message"]
    assert refusal(server.client.post("/v1/exec", json={"argv": ["true"]})) == (
        401,
        "sandbox_unauthorized",
        None,
    )


def test_user_on_a_server_that_is_not_root_says_that_it_needs_root(start_server):
    setup = f"""{{ cat /etc/passwd; echo "ada:x:{ORDINARY_UID}:{ORDINARY_UID}::$PWD:/bin/sh"; }} > passwd
               mount --bind passwd /etc/passwd"""
    box = start_server(ordinary_user=True, setup=setup).box()
    assert box.sh("id -un", user="ada") == "ada\n"
    for other in ("root", "nobody"):
        assert "needs root" in box.exec("touch ran", user=other).error(400)
    assert not box.path("ran").exists()
