"""Dedicated mode's own tests, again under the real gVisor, and with other users' processes hidden."""

import re
import subprocess
import sys

import pytest
from support import wait_until
from support.machine import BINARY, CONTAINED, REPO, SYSTEM_PATH
from support.marks import needs
from support.steps import wait_for_sleepers

pytestmark = [
    pytest.mark.static_only,
    pytest.mark.needs_root("it mounts, and starts gVisor"),
    pytest.mark.skipif(CONTAINED, reason="already inside a container"),
]

PARTS = {
    "commands": [
        "base/test_exec.py",
        "base/test_output.py",
        "agent/test_terminal.py",
        "agent/test_sessions.py",
    ],
    "kills": ["base/test_processes.py", "base/test_kills.py", "agent/test_exit_record.py"],
    "files": ["base/test_files.py", "base/test_writes.py", "base/test_proxy.py"],
}

# Debian's gVisor refuses the statx flags of coreutils' `ls` and `stat`, whoever starts them.
PREPARE_GVISOR = """
    touch /run/.containerenv; for tool in ls stat; do ln -s "$(command -v busybox)" /usr/local/bin/$tool; done
    "$@"; exit $?
"""


def under_gvisor(state, argv):
    fence = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    runsc = ["runsc", "--root", state, "--ignore-cgroups", "--network=none", "do", "--cwd", REPO]
    return [*fence, *runsc, "sh", "-c", PREPARE_GVISOR, "sh", *argv]


def pytest_of(part):
    files = [f"tests/e2e/{name}" for name in PARTS[part]]
    choice = ["-k", "not pool", "-m", "not static_only"]
    return [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rfEs",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        *choice,
        *files,
    ]


def assert_passes(argv, accepted_skips, **variables):
    env = {"PATH": SYSTEM_PATH, "SBX_SERVER": str(BINARY), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    done = subprocess.run(
        argv, cwd=REPO, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 25
    skips = re.findall(r"^SKIPPED .*", done.stdout, re.MULTILINE)
    assert [line for line in skips if not re.search(accepted_skips, line)] == []


@needs("runsc")
@needs("busybox")
@pytest.mark.parametrize("part", PARTS)
def test_dedicated_mode_works_under_gvisor(part, tmp_path):
    argv = under_gvisor(tmp_path, pytest_of(part))
    assert_passes(argv, "needs namespaces|this gVisor lacks", SBX_TEST_CONTAINED="1", SBX_TEST_GVISOR="1")


@pytest.mark.parametrize("part", PARTS)
def test_dedicated_mode_works_with_hidepid(part):
    assert_passes(pytest_of(part), "needs a server that is root", SBX_TEST_HIDEPID="1")


@pytest.mark.parametrize("beside_another", [False, True], ids=["alone", "beside another"])
def test_hidepid_hides_no_process_from_a_timeout(start_server, beside_another):
    server = start_server(ordinary_user=True, setup="mount -n -o remount,hidepid=invisible /proc")
    box, others = server.box(), [300] * beside_another
    for duration in others:
        box.spawn(["sleep", str(duration)])
    hide = "import ctypes, os, time; ctypes.CDLL(None).prctl(4, 0); print(os.getpid()); time.sleep(301)"
    with box.start(f"(setsid python3 -uc '{hide}' &); sleep 302", timeout=1, grace=5) as stream:
        hidden = int(stream.until("\n"))
        assert box.run(f"test -e /proc/{hidden}").exit_code == 1
        record = stream.result().exit
    assert (record["reason"], record["signal"]) == ("timeout", 15)
    wait_for_sleepers(server, *others)
    wait_until(lambda: not server.processes("time.sleep(301)"), "the hidden process to end")


def test_a_pool_that_could_not_see_its_sandboxes_does_not_start(start_server):
    caps = ["chown", "dac_override", "fowner", "kill", "setgid", "setuid"]
    remount = "mount -n -o remount,hidepid=invisible,gid={} /proc"
    refused = start_server("pool", caps=caps, setup=remount.format(5), fails=True)
    assert (refused.exit_status, "hidepid" in refused.log) == (1, True)
    box = start_server("pool", caps=caps, setup=remount.format(0)).box()
    assert box.run("setsid sleep 301 & sleep 302", timeout=0.2).exit["signal"] == 9
    wait_for_sleepers(box.server)
