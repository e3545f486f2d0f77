"""Without openat2, pidfds, Landlock or a settable RLIMIT_LOCKS, as under gVisor."""

import platform
from pathlib import Path

import pytest
from support.pool import PYTHON
from support.steps import wait_for_sleepers

from .deny import MISSING

DENY = [PYTHON, "-I", "-c", Path(__file__).with_name("deny.py").read_text()]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has x86-64's call numbers")


@pytest.fixture(params=[False, True], ids=["root", "ordinary"])
def server(start_server, request):
    return start_server(wrapper=DENY, ordinary_user=request.param)


def test_the_calls_are_really_denied(start_server, box):
    missing = f"""
import ctypes, errno
call = ctypes.CDLL(None, use_errno=True).syscall
print(sum(call(n, -1, 0, 0, 0) < 0 and ctypes.get_errno() == errno.ENOSYS for n in {[*MISSING.values()]}))
"""
    control, set_mark = start_server().box(), "prlimit --locks=5 true"
    assert int(box.sh([PYTHON, "-c", missing])) == len(MISSING) > int(control.sh([PYTHON, "-c", missing]))
    assert (box.run(set_mark).exit_code, control.run(set_mark).exit_code) == (1, 0)


def test_every_route_works(server, work):
    assert server.client.get("/health").ok()["landlock"] == {"abi": 0, "features": []}
    work.assert_healthy()


def test_a_timeout_finds_descendants_by_session_and_ancestry(server, box):
    box.sh("setsid sleep 300 >/dev/null 2>&1 &")
    with box.start("(sleep 301 &); setsid sh -c 'sleep 302; :' & sleep 303", timeout=3) as stream:
        wait_for_sleepers(server, 300, 301, 302, 303)
        assert stream.result().exit["reason"] == "timeout"
    wait_for_sleepers(server, 300)


def test_shutdown_ends_even_what_has_left_its_session_and_its_parent(server, box):
    box.sh("(setsid sleep 301 >/dev/null 2>&1 &)")
    wait_for_sleepers(server, 301)
    assert server.stop() == 0
    wait_for_sleepers(server)


@pytest.mark.needs_root("pool mode gives each sandbox a uid")
def test_pool_mode_refuses_to_start(start_server):
    server = start_server("pool", wrapper=DENY, fails=True)
    assert server.exit_status == 1
    assert "required for the documented isolation guarantees" in server.log
