"""Limits at their exact edge, and the costliest inputs that they let through, with the server capped."""

import json
import resource

import pytest
from support import MIB
from support.limits import limited, spare_memory
from support.marks import dedicated_only, pool_only
from support.pool import PYTHON, create
from support.server import is_sanitized

from .inject import keeper_of

LARGEST_BODY = 64 * MIB


@pytest.fixture
def server(server):
    """It dies after 20 s of CPU time, and gets no more than eight times the largest body in memory."""
    if is_sanitized():  # Sanitizers reserve terabytes of address space.
        yield server
        return
    with limited(server.pid, resource.RLIMIT_CPU, 20), spare_memory(server.pid, 8 * LARGEST_BODY):
        yield server
    assert server.client.get("/health").status == 200


def test_the_head(box):
    def status(size):
        bare = box.head_bytes("GET", "/processes", headers={"X-Pad": ""})
        head = box.head_bytes("GET", "/processes", headers={"X-Pad": "x" * (size - len(bare))})
        with box.raw() as connection:
            return connection.send(head).answer().status

    assert (status(65536), status(65537)) == (200, 431)


@dedicated_only
def test_a_head_of_the_shortest_fields(box):
    head = box.head_bytes("GET", "/processes").removesuffix(b"\r\n")
    with box.raw() as connection:
        assert connection.send(head + b"a:\r\n" * 16_000 + b"\r\n").answer().ok() == []


@dedicated_only
def test_json_depth_and_number_of_values(box):
    def refusal(tag):
        return box.post("/exec", body='{"cmd":"true","tag":' + tag + "}")

    # A document within the limits gets as far as the type of its field.
    assert "tag" in refusal("[" * 63 + "]" * 63).error(400)
    assert "depth" in refusal("[" * 64 + "]" * 64).error(400)
    assert "tag" in refusal("[" + "{}," * 999_999 + "{}]").error(400)
    assert "1000000" in refusal("[" + "{}," * 1_000_000 + "{}]").error(413)


EXEC_EDGES = {
    "session": ("s" * 256, "s" * 257),
    "max_output_bytes": (64 * MIB, 64 * MIB + 1),
    "pty": ({"rows": 65535, "cols": 65535}, {"rows": 65536, "cols": 1}),
    "timeout": (0, -0.001),
    "grace": (0, -0.001),
}


def test_exec_fields(box):
    for name, (within, beyond) in EXEC_EDGES.items():
        # A timeout of 0 races the command's own end.
        assert box.run("true", **{name: within}).exit["reason"] in ("exited", "timeout")
        assert name in box.exec("true", **{name: beyond}).error(400)


@pool_only
def test_create_fields(server):
    edges = {
        "env": ({"A": "x" * 65535}, {"A": "x" * 65536}),
        "read_paths": (["/var/lib"] * 64, ["/var/lib"] * 65),
    }
    for name, (within, beyond) in edges.items():
        assert server.box(**{name: within}).sh("echo ok") == "ok\n"
        assert name in create(server, **{name: beyond}).error(400)


@pool_only
def test_the_descriptors_of_a_command(box):
    opener = "import os\ntry:\n    while True: last = os.dup(0)\nexcept OSError as e: print(last, e.errno)"
    assert box.sh([PYTHON, "-c", opener]) == "4095 24\n"


def test_the_length_of_a_name_and_of_an_argument(box):
    box.write("n" * 255, b"x")
    assert "too long" in box.files("write", "n" * 256, b"x").error(400).lower()
    assert box.sh(["sh", "-c", "echo ${#0}", "x" * 131071]) == "131071\n"
    assert "too long" in box.exec(["sh", "-c", "true", "x" * 131072]).error(400).lower()


def test_a_shell_string_at_the_kernels_limit_for_one_argument(box):
    for size in (131071, 131072):
        for fields in ({}, {"session": "main"}):
            assert box.sh("echo ok #".ljust(size, "x"), **fields) == "ok\n"


ROOM = LARGEST_BODY - 1000
COSTLY_BODIES = {
    "stdin": (lambda: {"cmd": "wc -c", "stdin": "x" * ROOM}, 200),
    "escapes": (lambda: {"cmd": "wc -c", "stdin": "\0" * (ROOM // 6)}, 200),
    "script": (lambda: {"cmd": "exit\n" + "#" * ROOM, "id": "named"}, 200),
    "tag": (lambda: {"cmd": "true", "tag": "x" * ROOM, "background": True}, 200),
    "argument": (lambda: {"cmd": ["true", "x" * ROOM]}, 400),
    "arguments": (lambda: {"cmd": ["true"] + ["x" * 60] * 999_000}, 400),
    "variables": (lambda: {"cmd": "true", "env": {f"V{n}": "x" * 40 for n in range(999_000)}}, 400),
    "program": (lambda: {"cmd": ["x" * ROOM]}, 400),
    "directory": (lambda: {"cmd": "true", "cwd": "x/" * (ROOM // 2)}, 400),
    "search path": (lambda: {"cmd": ["x" * 200], "env": {"PATH": ":" * ROOM}}, 400),
    "unknown field": (lambda: {"cmd": "true", "x" * ROOM: 1}, 400),
}


@pool_only
@pytest.mark.static_only
@pytest.mark.parametrize("shape", COSTLY_BODIES)
def test_the_largest_body_in_its_costliest_shapes(server, box, shape):
    fields, status = COSTLY_BODIES[shape]
    name = box.spawn(["sleep", "301"])["id"]
    body = json.dumps(fields())
    assert len(body) <= LARGEST_BODY
    with spare_memory(keeper_of(server, "sleep 301"), 8 * LARGEST_BODY):
        answer = box.post("/exec", body=body)
    assert answer.status == status, answer.body[:300]
    assert status == 200 or len(answer.body) < 65536
    assert box.get(f"/processes/{name}").ok()["running"]


@dedicated_only
@pytest.mark.static_only
def test_the_default_cap_of_one_answer_on_output_that_grows_sixfold_when_escaped(box):
    for size, truncated in ((16 * MIB, False), (16 * MIB + 1, True)):
        answer = box.exec(f"head -c {size} /dev/zero", stream=False).ok()
        assert (answer["truncated"], answer["stdout"] == "\0" * (16 * MIB)) == (truncated, True)
