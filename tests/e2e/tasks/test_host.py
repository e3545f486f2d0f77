"""What the host decides and reports: defaults, passed variables, refusals and usage."""

import json

import pytest
from support import wait_until
from support.machine import CONTAINED
from support.pool import create
from support.server import TOKEN

from .checks import assert_empty, denied, fork
from .image import PATH, PYTHON, SHARED

POOL_CAPS = ["chown", "dac_override", "fowner", "kill", "setuid", "setgid"]
# A default container lacks the capabilities by itself, and the test is that the server notices.
NO_NAMESPACES = {} if CONTAINED else {"caps": POOL_CAPS}


def test_pass_env_hands_on_the_named_variables_only(start_pool):
    pool = start_pool(SBX_PASS_ENV="PATH,A,B,C,UNSET", A="host", B="host", C="host", OTHER="host")
    box = pool.box(read_paths=[PYTHON], env={"B": "sandbox", "C": "sandbox"})
    show = "echo $A $B $C ${UNSET-unset} ${OTHER-unset}"
    assert box.sh(show, env={"C": "request"}) == "host sandbox request unset unset\n"
    assert box.sh("echo $PATH").strip().endswith(PATH)
    assert box.sh(["python", "-c", "import sys; print(sys.prefix)"]) == f"{PYTHON}\n"


def test_without_pass_env_the_images_path_is_not_inherited(start_pool):
    assert f"{PYTHON}/bin" not in start_pool(SBX_PASS_ENV=None).box().sh("echo $PATH")


def test_pass_env_cannot_hand_on_the_token(start_pool):
    seen = start_pool(SBX_PASS_ENV="A,SBX_TOKEN", A="host").box().sh("env")
    assert "A=host" in seen and TOKEN not in seen


def test_defaults_fill_in_what_a_request_leaves_out(start_pool):
    defaults = SHARED | {"max_procs": 40}
    pool = start_pool(SBX_SANDBOX_DEFAULTS=json.dumps(defaults | {"env": {"A": "default"}}))
    (created,) = pool.client.post("/v1/sandboxes").ok()["sandboxes"]
    for box in (pool.attach(created), pool.box(listen=None)):
        assert box.get("").ok().items() >= defaults.items()
        assert (
            box.sh("mktemp -p /tmp > /dev/null && ls /testbed/calc.py && echo $A")
            == "/testbed/calc.py\ndefault\n"
        )
    strict = pool.box(shared_tmp=False, read_paths=[])
    for box in (strict, *fork(strict)):
        assert box.get("").ok().items() >= (defaults | {"shared_tmp": False, "read_paths": []}).items()
        denied(box, "mktemp -p /tmp")
        denied(box, "ls /testbed")


def test_defaults_that_cannot_hold_stop_the_start(start_pool):
    for text in ("{", "[]", '{"listen":"yes"}', '{"surprise":1}', '{"max_procs":0}', '{"view":"private"}'):
        pool = start_pool({"fails": True, **NO_NAMESPACES}, SBX_SANDBOX_DEFAULTS=text)
        assert pool.exit_status == 1 and "SBX_SANDBOX_DEFAULTS" in pool.log, text


def test_a_host_without_namespaces_refuses_the_private_view_and_says_so_beforehand(start_pool, machine):
    pool = start_pool(NO_NAMESPACES)
    health = pool.client.get("/health").ok()
    assert {"from", "listen", "read_paths", "shared_tmp"} <= set(health["capabilities"])
    for name in ("private_view", "writable"):
        assert name not in health["capabilities"] and health["unavailable"][name]
    assert "CAP_SYS_ADMIN" in health["unavailable"]["private_view"]
    for fields in ({}, {"writable": ["/testbed"]}):
        assert "CAP_SYS_ADMIN" in create(pool, view="private", **fields).error(400)
    assert_empty(pool)
    assert fork(pool.box(**SHARED))[0].sh("ls /testbed/calc.py")

    dropped = [] if CONTAINED else ["setpriv", "--bounding-set=-sys_admin,-net_admin"]
    assert "CAP_SYS_ADMIN" in machine.run([*dropped, machine.binary, "check"]).stdout


def test_a_sandbox_is_described_to_the_host_and_to_itself(pool):
    box, sibling = pool.box(env={"KEY": "confidential"}, max_mem_mb=99), pool.box()
    route = f"/v1/sandboxes/{box.id}"
    described = pool.client.get(route).ok()
    assert described == box.get("").ok()
    echoed = {name: value for name, value in box.info.items() if name != "token"}
    assert described.items() >= (echoed | {"max_mem_mb": 99, "max_procs": 256}).items()
    assert set(described) - set(echoed) <= {
        "created_at_ms",
        "idle_timeout_secs",
        "max_mem_mb",
        "max_procs",
        "usage",
    }
    assert described["usage"] == {"cpu_ms": 0, "denied": [], "memory_bytes": 0, "processes": 0}
    for token in (sibling.token, None):
        assert pool.client.with_token(token).get(route).status == 403
    assert pool.client.get(f"/v1/sandboxes/{'0' * 16}").status == 404


def test_usage_counts_one_sandboxs_processes_memory_and_cpu(pool, view):
    box, idle = (pool.box(view=view, read_paths=[PYTHON]) for _ in range(2))
    idle.sh("true")
    work = "import time\nx = b'x' * (100 << 20)\nwhile time.process_time() < 0.5: pass\n"

    def usage(of=box):
        return of.get("").ok()["usage"]

    box.spawn(["sleep", "300"])
    with box.start(["python", "-c", work + "print('up', flush=True); time.sleep(300)"]) as worker:
        worker.until("up")
        busy = usage()
        assert busy["processes"] == 2 and 100 << 20 <= busy["memory_bytes"] < 160 << 20
        assert busy["cpu_ms"] == pytest.approx(550, abs=150)
        assert usage(idle)["processes"] == usage(idle)["memory_bytes"] == 0 and usage(idle)["cpu_ms"] < 100
    wait_until(lambda: usage()["processes"] == 1, "the worker to end")
    assert usage()["memory_bytes"] < 20 << 20
    assert usage()["cpu_ms"] == pytest.approx(busy["cpu_ms"] + 100, abs=150)
