"""The unit, checked by systemd's own tools. No service manager runs it."""

import json
import re

import pytest
from grant_client import GrantClient
from support.server import SECRET

from .tools import DOCKER, LONGEST_SHUTDOWN_SECONDS, output_of, program

pytestmark = pytest.mark.static_only

UNIT = DOCKER / "systemd/sbx-server.service"


def test_systemd_accepts_the_unit(machine):
    def verify(text):
        machine.path(UNIT.name).write_text(text)
        done = machine.run([program("systemd-analyze"), "verify", f"./{UNIT.name}"])
        return done.returncode, done.stderr

    machine.sh(f"mount -n --rbind {machine.scratch}/bin /usr/local/bin")
    assert verify(UNIT.read_text()) == (0, "")
    assert "ProtectHouse" in verify(UNIT.read_text().replace("ProtectHome", "ProtectHouse"))[1]


def test_systemd_rates_the_unit_as_hardened():
    # The threshold is in tenths: an exposure of 2.0, where a bare unit has 9.6.
    output_of(program("systemd-analyze"), "security", "--offline=true", "--threshold=20", UNIT)


def test_systemd_outwaits_the_longest_shutdown():
    (timeout,) = re.findall(r"^TimeoutStopSec=(.*)", UNIT.read_text(), re.MULTILINE)
    microseconds = re.search(r"s: (\d+)", output_of(program("systemd-analyze"), "timespan", timeout))[1]
    assert int(microseconds) > LONGEST_SHUTDOWN_SECONDS * 10**6


def test_the_unit_leaves_openat2_to_commands():
    # Recent builds of GNU tar cannot unpack without it. RestrictSUIDSGID refuses it, also when implied.
    report = output_of(program("systemd-analyze"), "security", "--offline=true", "--json=short", UNIT)
    (restricted,) = (row["set"] for row in json.loads(report) if row["json_field"] == "RestrictSUIDSGID")
    (allowed,) = re.findall(r"^SystemCallFilter=(.*)", UNIT.read_text(), re.MULTILINE)
    assert not restricted and "openat2" in expand_calls(allowed.split())


def test_sysusers_makes_the_account_of_the_unit(tmp_path):
    (tmp_path / "etc").mkdir()
    output_of(program("systemd-sysusers"), f"--root={tmp_path}", DOCKER / "systemd/sbx-server.conf")
    (user,) = re.findall(r"^User=(.*)", UNIT.read_text(), re.MULTILINE)
    assert (tmp_path / "etc/passwd").read_text().startswith(f"{user}:")


def expand_calls(names):
    """The system calls that these names and @groups stand for."""
    calls = set()
    for name in names:
        if name.startswith("@"):
            _, *members = output_of(program("systemd-analyze"), "syscall-filter", name).splitlines()
            calls |= expand_calls(member.strip() for member in members if "#" not in member)
        else:
            calls.add(name)
    return calls


@pytest.mark.parametrize("mode", ["dedicated", "grant"])
def test_the_unit_allows_the_system_calls_that_the_server_makes(start_server, mode):
    tracer = [program("strace"), "--follow-forks", "--daemonize", "--output=trace"]
    server = start_server(mode, ordinary_user=True, wrapper=tracer)
    if mode == "grant":
        backend = GrantClient(server.url, SECRET)
        backend.write("job/file", b"text")
        assert backend.call("exec", {"argv": ["cat", "file"], "workdir": "job"})["stdout"] == "text"
        assert backend.call("exec", {"argv": ["sleep", "100"], "timeout_ms": 100})["timeout"]
    else:
        box = server.box()
        box.write("file", "text")
        assert box.sh("cat file", pty={"rows": 24, "cols": 80}) == box.read("file").decode()
        assert box.run("sleep 100", timeout=0.1).exit["timed_out"]
    assert server.stop() == 0

    made = set(re.findall(r"^\d+ +(\w+)\(", server.path("trace").read_text(), re.MULTILINE))
    (allowed,) = re.findall(r"^SystemCallFilter=(.*)", UNIT.read_text(), re.MULTILINE)
    assert {"execve", "listen"} <= made
    assert made - expand_calls(allowed.split()) == set()
