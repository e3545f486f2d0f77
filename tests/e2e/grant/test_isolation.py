"""What a run can reach, and that nothing of it is left, in both isolation modes."""

import errno
import os
import re

import pytest
from support import wait_until
from support.server import ORDINARY_UID

from .backend import RUN_UID, SLEEPER, TRUE, Backend, shell
from .probing import CONTAINER_CAPABILITIES, errors, every_isolation, inner_pid, require_private_view

CONTAINER = {"isolation_mode": "container"}
# A child, one in another session, and an orphan that holds no pipe.
FAMILY = f"{SLEEPER} & setsid {SLEEPER} & (setsid {SLEEPER} >&- 2>&- &); mkdir -p d/e; chmod 0 d/e d"


@pytest.fixture
def isolated(isolate, isolation):
    return isolate(isolation)


@every_isolation
def test_a_run_cannot_read_the_secret(isolated, isolation):
    seen = isolated.run("env; cat /proc/*/environ /proc/*/task/*/environ /proc/*/cmdline", env={"A": "mine"})
    assert "A=mine\0" in seen["stdout"]
    assert isolated.secret not in seen["stdout"] and "the-previous-secret" not in seen["stdout"]
    if isolation != "container":
        attempts = [f"open('/proc/{pid}/mem', 'rb')" for pid in ("self", inner_pid(isolated.server))]
        assert errors(isolated, *attempts) == [None, errno.EACCES]


def test_allowed_env_cannot_pass_the_secrets_on(serve):
    names = "PATH,OTHER,SANDBOX_AUTH_SECRET,SANDBOX_AUTH_SECRET_PREVIOUS"
    backend = serve(SANDBOX_ALLOWED_ENV=names, OTHER="shown", SANDBOX_AUTH_SECRET_PREVIOUS="older-one")
    seen = backend.sh("env")
    assert "OTHER=shown" in seen and backend.secret not in seen and "older-one" not in seen


@every_isolation
def test_a_run_reaches_its_own_workspace_and_no_other(isolated):
    base = isolated.base_name
    for name in ("mine", "theirs"):
        isolated.write(f"workspace/{name}/f", b"x")

    def uses(directory):
        return [f"open('{directory}/f')", f"open('{directory}/new', 'w')", f"os.listdir('{directory}')"]

    assert errors(isolated, *uses(f"{base}/workspace/mine"), workdir="workspace/mine") == [None] * 3
    with isolated.holding(f"touch f; echo up; {SLEEPER}"):
        running = next(isolated.base.glob(".tmp*/**/f")).parent.relative_to(isolated.base)
        others = [f"{base}/workspace/theirs", f"{base}/{running}"]
        attempts = [use for directory in others for use in uses(directory)]
        attempts += [f"os.{call}('{others[0]}/f', 'taken')" for call in ("link", "rename")]
        for workdir in ("workspace/mine", None):
            assert set(errors(isolated, *attempts, workdir=workdir)) <= {
                errno.EACCES,
                errno.ENOENT,
                errno.EXDEV,
            }
    assert os.listdir(isolated.base / "workspace/theirs") == ["f"]


def test_a_run_reads_the_system_and_what_is_on_the_path_and_writes_neither(launch, machine):
    app = f"{machine.work}/app"
    setup = """mkdir -p app/.venv/bin app/.venv/lib; echo data > app/.venv/lib/data; touch app/config
        printf '#!/bin/sh\\ncat "${0%%/*}/../lib/data"' > app/.venv/bin/tool; chmod -R 777 app"""
    backend = Backend(launch({"PATH": f"{app}/.venv/bin:/usr/bin:/bin"}, setup=setup))
    assert backend.call("exec", {"argv": ["tool"]})["stdout"] == "data\n"
    backend.sh("cat /etc/passwd; ls /usr/bin; head -c1 /dev/urandom > /dev/null; echo > /dev/stdout")
    writes = [f"touch {directory}/new" for directory in ("/tmp", "/dev/shm", f"{app}/.venv/lib")]
    for script in (f"cat {app}/config", f"ls {backend.base_name}", *writes):
        assert "Permission denied" in backend.run(script)["stderr"], script
        machine.sh(script)


def test_an_installation_on_the_path_does_not_open_a_base_inside_it(launch, machine):
    backend = Backend(launch({"PATH": f"{machine.work}/bin:/usr/bin:/bin"}, setup="mkdir bin"))
    backend.write("theirs/f", b"x")
    script = f"cat {backend.base_name}/theirs/f"
    assert "Permission denied" in backend.run(script, workdir="mine")["stderr"]
    assert backend.sh(script, workdir="theirs") == "x"


@every_isolation
def test_a_run_is_never_root_and_has_no_capabilities(isolated, user, isolation):
    assert isolated.call("exec", TRUE)["isolation_mode"] == ("process" if isolation == 6 else isolation)
    status = dict(re.findall(r"(\w+):\t(.*)", isolated.sh("cat /proc/self/status")))
    own = str(RUN_UID if user == "root" else ORDINARY_UID)
    assert status["Uid"].split() == status["Gid"].split() == [own] * 4
    assert user != "root" or not status["Groups"].split()
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "NoNewPrivs")] == [0, 0, 1]
    assert isolated.sh("ls /proc/$$/fd; true").split() == ["0", "1", "2"]


def assert_nothing_is_left_after_any_ending(backend):
    for ending in ("success", "timeout", "cancel", "disconnect", "silent disconnect"):
        request = shell(f"{FAMILY}; until [ -e go ]; do sleep 0.02; done", trace_id=ending)
        request |= {"timeout_ms": 1000} if ending == "timeout" else {}
        with backend.send_only("stream" if ending == "disconnect" else "exec", request) as connection:
            if ending != "timeout":
                wait_until(lambda: len(backend.sleepers()) == 3, "the run's processes")
            if ending == "success":
                (marker,) = wait_until(
                    lambda: [*backend.base.glob(".tmp*/d"), *backend.base.glob(".tmp*/*/d")]
                )
                marker.with_name("go").touch()
            if ending == "cancel":
                backend.call("cancel", {"trace_id": ending})
            if "disconnect" not in ending:
                flag = {"success": "ok", "timeout": "timeout", "cancel": "cancelled"}[ending]
                assert connection.answer().ok()[flag]
                assert not backend.sleepers(), ending
        wait_until(lambda: not backend.server.processes("sleep"), f"no process after {ending}")
        wait_until(lambda: not backend.temporary_directories(), f"no directory after {ending}")


@pytest.mark.parametrize(
    ("user", "isolation"),
    [("root", "process"), ("ordinary", "process"), ("root", "container"), ("root", 0), ("ordinary", 5)],
)
class TestNothingIsLeft:
    def test_after_any_ending(self, isolated, machine):
        bystander = machine.popen(["tail", "-f", "/dev/null"])
        assert_nothing_is_left_after_any_ending(isolated)
        assert bystander.poll() is None

    def test_after_a_crash(self, isolated):
        isolated.write("workspace/f", b"kept")
        isolated.write("workspace/.tmpx/f", b"kept")
        isolated.write("tmp", b"kept")
        others = [".tmp-notes", ".tmp", ".tmpAb3xYz", ".tmp0123456789abcdef0", ".tmp0123456789abcdeg"]
        for name in others:
            (isolated.base / name).mkdir()
        with isolated.holding(f"{FAMILY}; echo up; wait"):
            wait_until(lambda: len(isolated.sleepers()) == 3, "the run's processes")
            isolated.server.kill()
            wait_until(lambda: not isolated.server.processes(), "every process to end")
        assert len(isolated.temporary_directories()) == len(others) + 1
        restarted = Backend(isolated.server.start())
        assert sorted(os.listdir(restarted.base)) == sorted([*others, "tmp", "workspace"])
        assert {restarted.read(path) for path in ("workspace/f", "workspace/.tmpx/f", "tmp")} == {b"kept"}

    def test_after_a_shutdown(self, isolated):
        with isolated.holding(f"{FAMILY}; echo up; wait") as events:
            assert isolated.server.stop() == 0
            assert list(events)[-1][0] == "done"
        assert not isolated.sleepers() and not isolated.temporary_directories()


NAMESPACES = "readlink /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc"


@pytest.mark.parametrize("user", ["root"])
def test_container_is_a_private_view(backend, machine):
    require_private_view()
    outer, mounts = machine.sh(NAMESPACES), machine.sh("cat /proc/self/mountinfo")
    assert backend.sh(NAMESPACES) == outer
    result = backend.run(NAMESPACES, CONTAINER)
    assert result["isolation_mode"] == "container" and not set(result["stdout"].split()) & set(outer.split())

    with backend.holding(f"touch /tmp/a /var/tmp/a /dev/shm/a && echo up && {SLEEPER}", CONTAINER):
        wait_until(backend.sleepers, "the other run")
        assert backend.sh("find /tmp /var/tmp /dev/shm -mindepth 1", CONTAINER) == ""
        assert "4242" not in backend.sh("cat /proc/[0-9]*/cmdline", CONTAINER)
        assert "4242" in backend.run("cat /proc/[0-9]*/cmdline")["stdout"]
    assert not machine.path("/tmp/a").exists()

    code = "import multiprocessing as m\nopen('out', 'w').write(str(m.Pool(2).map(abs, [-1, -2])))"
    backend.python(code, CONTAINER, workdir="workspace/r")
    assert backend.read("workspace/r/out") == b"[1, 2]"
    assert machine.sh("cat /proc/self/mountinfo") == mounts


@pytest.mark.parametrize("user", ["root"])
def test_a_grant_overrides_the_default_isolation(serve):
    require_private_view()
    backend = serve(SANDBOX_ISOLATION_DEFAULT="container")
    assert backend.call("exec", TRUE)["isolation_mode"] == "container"
    assert backend.call("exec", TRUE, isolation_mode="process")["isolation_mode"] == "process"


@pytest.mark.parametrize("asked_by", ["grant", "setting"])
def test_container_falls_back_with_a_warning(launch, machine, asked_by):
    settings, claims = (
        ({}, CONTAINER) if asked_by == "grant" else ({"SANDBOX_ISOLATION_DEFAULT": "container"}, {})
    )
    backend = Backend(launch(settings, caps=CONTAINER_CAPABILITIES))
    result = backend.run(f"{NAMESPACES}; touch /tmp/x", claims)
    assert (result["isolation_mode"], result["stdout"]) == ("process", machine.sh(NAMESPACES))
    assert "Permission denied" in result["stderr"]
    wait_until(lambda: re.search(r" warn\w* .*container.*falls back", backend.server.log), "the warning")
