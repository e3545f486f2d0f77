"""A kill reaches all of one command's processes and no others, and tells what they had used."""

import subprocess
import time

import pytest
from support import wait_until
from support.machine import GVISOR
from support.marks import gvisor_lacks, pool_only
from support.pool import PYTHON
from support.steps import finished, sleepers, wait_for_sleepers

# Each generation starts the next and exits, so a search that takes long finds only the dead.
RESPAWNERS = {
    "script": "echo 'echo >> beat; sh again.sh &' > again.sh; setsid sh again.sh >/dev/null 2>&1",
    "new sessions": "echo 'echo >> beat; setsid sh again.sh &' > again.sh; sh again.sh >/dev/null 2>&1",
    "bare forks": """perl -MPOSIX -e 'open F, ">>beat"; until (fork) { setsid; syswrite F, "x" }' >&- 2>&-""",
}

# Takes a given pid, and leads a group there.
STRANGER = """
import ctypes, os, signal, struct, sys
wanted = ctypes.c_int(int(sys.argv[1]))
arguments = struct.pack('10Q', 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
while (child := ctypes.CDLL(None).syscall(435, arguments, len(arguments))) < 0:
    pass
if child == 0:
    os.setsid()
    os.execvp('sleep', ['sleep', '300'])
os.wait()
"""


def heartbeat(box):
    return box.files("stat", "beat").json().get("size", 0)


@pytest.mark.parametrize("respawner", RESPAWNERS)
def test_a_script_that_respawns_itself_does_not_outlive_its_kill(server, box, respawner):
    crowd = f"for i in $(seq {20 if GVISOR else 200}); do tail -f /dev/null --pid=$$ & done; read end"
    server.machine.popen(["sh", "-c", crowd], stdin=subprocess.PIPE)
    box.spawn(["sleep", "300"])
    for turn in range(10):
        before = heartbeat(box)
        command = box.spawn(f"{RESPAWNERS[respawner]}; sleep 301", timeout=0.15 if turn % 2 else None)
        if turn % 2:
            assert finished(box, command["id"])["reason"] == "timeout"
        else:
            wait_until(lambda before=before: heartbeat(box) > before + 5, "a few generations")
            box.delete(f"/processes/{command['id']}").ok()
        after = heartbeat(box)
        time.sleep(0.03)
        assert heartbeat(box) == after, turn
    assert sleepers(server) == ["300"]


@pool_only
def test_a_fork_bomb_of_many_sessions_ends_at_its_timeout(server):
    box = server.box(max_procs=100)
    box.spawn(["sleep", "300"])
    bomb = "perl -MPOSIX -e 'while (1) { setsid if defined($_ = fork) && !$_; select $x, $x, $x, 0.001 }'"
    assert box.run(bomb, timeout=0.5).exit["reason"] == "timeout"
    assert [p for p in server.processes("perl") if p.state != "Z"] == []
    assert sleepers(server) == ["300"]


@gvisor_lacks("clone3")
@pytest.mark.needs_root("the test chooses a pid")
def test_a_stranger_that_gets_the_leaders_pid_is_left_alone(server, box):
    command = box.spawn("(trap '' TERM; exec setsid sleep 301) & exec sleep 302", grace=1.5)
    wait_for_sleepers(server, 301, 302)
    with box.raw().send(box.head_bytes("DELETE", f"/processes/{command['id']}")) as deleting:
        server.machine.popen([PYTHON, "-c", STRANGER, str(command["pid"])], stderr=subprocess.DEVNULL)
        wait_for_sleepers(server, 300, 301)
        assert deleting.answer().ok()["killed"]
    assert sleepers(server) == ["300"]


@gvisor_lacks("RLIMIT_LOCKS")
@pytest.mark.parametrize("beside_another", [False, True], ids=["alone", "beside another"])
def test_a_descendant_that_resets_its_limits_is_still_killed(server, box, beside_another):
    others = [300] if beside_another else []
    for duration in others:
        box.spawn(["sleep", str(duration)])
    # Without a filter on its calls, only one that also leaves its session beside another command escapes.
    detach = "setsid --fork" if box.id or not beside_another else "sh -c '\"$@\" &' sh"
    command = box.spawn(f"prlimit --locks=0 {detach} sleep 301; exec sleep 302")
    wait_for_sleepers(server, *others, 301, 302)
    box.delete(f"/processes/{command['id']}").ok()
    wait_for_sleepers(server, *others)


@pytest.mark.parametrize("grace", [0, 1])
def test_a_killed_command_reports_what_its_whole_tree_used(box, grace):
    hog = "import time\nheld = bytes([1]) * (80 << 20)\nwhile time.process_time() < 0.3: pass\nprint('used')"
    box.write("hog.py", f"{hog}\ntime.sleep(300)")
    with box.start(f"{PYTHON} -u hog.py; true", grace=grace) as stream:
        stream.until("used")
        box.delete(f"/processes/{stream.seen[0]['id']}").ok()
        record = stream.result().exit
    assert 250 <= record["cpu_ms"] < 600 and record["max_rss_kb"] > 80 << 10, record


def test_a_command_that_beat_its_timeout_is_not_said_to_have_timed_out(box):
    records = [box.run(["true"], timeout=turn * 5e-6).exit for turn in range(300)]
    assert {(r["reason"], r["exit_code"], r["signal"]) for r in records} <= {
        ("timeout", None, 9),
        ("exited", 0, None),
    }
