"""What a sandbox can do to other processes, and what privileges it can gain."""

import platform
import signal

import pytest
from support import wait_until
from support.pool import PYTHON, as_uid, attempt, leave_running, only_process, processes_of, unconfined

# Numbers that differ between architectures; newer calls share theirs.
ADD_KEY, KEYCTL, MQ_OPEN = {"x86_64": (248, 250, 240), "aarch64": (217, 219, 180)}[platform.machine()]
IO_URING_SETUP, CLONE3, CLONE_NEWUSER = 425, 435, 0x10000000


@pytest.fixture
def target(other, mine):
    """A process of the sibling, as (its pid on the host, its pid for the sibling)."""
    leave_running(other, env={"PRIVATE": "of-the-sibling"})
    own_pid = other.sh(["pgrep", "-n", "-U", str(other.uid), "python3"])
    return only_process(other).inner_pid, int(own_pid)


def test_a_siblings_environment_cannot_be_read(mine, other, option, target):
    host_pid, own_pid = target
    assert attempt(mine, f"open('/proc/{host_pid}/environ')") == option.choose("EACCES", private="ENOENT")
    assert "PRIVATE=of-the-sibling" in other.sh(["cat", f"/proc/{own_pid}/environ"])


def test_a_sibling_cannot_be_signalled(mine, other, option, target):
    host_pid, own_pid = target
    assert attempt(mine, f"os.kill({host_pid}, 9)") == option.choose("EPERM", private="ESRCH")
    assert attempt(other, f"os.kill({own_pid}, 9)") == "ok"


def test_a_sibling_cannot_be_traced(mine, other, option, target):
    def tries(pid):
        return f"open('/proc/{pid}/mem')", f"call('ptrace', PTRACE_SEIZE, {pid}, 0, 0)"

    host_pid, own_pid = target
    assert attempt(mine, *tries(host_pid)) == option.choose(["EACCES", "EPERM"], private=["ENOENT", "ESRCH"])
    assert attempt(other, *tries(own_pid)) == ["ok", "ok"]


def test_signals_stop_at_the_sandbox_even_for_its_own_uid(host, mine, option):
    outsider = host.machine.popen([*as_uid(mine.uid), "sleep", "600"], cwd="/")
    probe = f"os.kill({only_process(mine).inner_pid}, 0)"
    assert attempt(mine, probe) == option.choose("EPERM", private="ESRCH")
    assert unconfined(mine, probe) == "ok"
    outsider.kill()
    outsider.wait()


def test_killing_everything_ends_only_the_sandboxs_own_commands(mine, other):
    theirs, own = other.spawn("exec sleep 600"), mine.spawn("exec sleep 600")
    mine.run("kill -9 -1")
    assert mine.get(f"/processes/{own['id']}", params={"wait": 20}).ok()["signal"] == signal.SIGKILL
    assert other.get(f"/processes/{theirs['id']}").ok()["running"]
    assert mine.sh("echo alive") == "alive\n"


def test_the_keeper_cannot_be_signalled_or_traced(mine):
    tries = ["os.kill(os.getppid(), 0)", "call('ptrace', PTRACE_SEIZE, os.getppid(), 0, 0)"]
    tries += ["open(f'/proc/{os.getppid()}/mem')", "os.kill(os.getpid(), 0)"]
    assert attempt(mine, *tries) == ["EPERM", "EPERM", "EACCES", "ok"]


def test_command_lines_of_siblings_show_without_a_private_view(mine, other, option):
    other.spawn(["sleep", "60601"])
    wait_until(lambda: "sleep 60601" in other.sh(["ps", "-e", "-o", "args"]), "its owner to see it")
    assert ("sleep 60601" in mine.sh(["ps", "-e", "-o", "args"])) == option.choose(True, private=False)


def test_no_process_shows_a_token(host, mine, other):
    dump = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true"
    for text in (mine.sh(dump), host.machine.sh(dump)):
        assert "PATH=" in text
        assert not any(token in text for token in (host.token, mine.token, other.token))


def test_commands_have_one_uid_and_no_privileges(mine):
    lines = (line.partition(":") for line in mine.sh(["cat", "/proc/self/status"]).splitlines())
    status = {name: value.split() for name, _, value in lines}
    assert status["Uid"] == status["Gid"] == [str(mine.uid)] * 4
    assert (status["Groups"], status["NoNewPrivs"], status["Seccomp"]) == ([], ["1"], ["2"])
    assert [int(status[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4


def test_a_setuid_program_gains_nothing(host, mine):
    script = ["sh", "-c", "/run/furniture/setuid-id -u; /run/furniture/setuid-id -g"]
    assert mine.sh(script).split() == [str(mine.uid)] * 2
    assert host.machine.run([*as_uid(mine.uid), *script]).stdout.split() == ["0", "0"]


def test_system_calls_that_landlock_cannot_see_are_refused(mine):
    refusals = {f"call('syscall', {n}, 0, 0, 0, 0, 0)": "ENOSYS" for n in (ADD_KEY, KEYCTL, MQ_OPEN)}
    refusals |= {f"call('syscall', {n}, 0, 0)": "ENOSYS" for n in (IO_URING_SETUP, CLONE3)}
    refusals[f"call('unshare', {CLONE_NEWUSER})"] = "EPERM"
    assert attempt(mine, *refusals) == list(refusals.values())
    # A container's own profile refuses some of these too, but not all.
    assert unconfined(mine, *refusals) != list(refusals.values())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the 32-bit entry point is x86's")
def test_32_bit_system_calls_are_refused(host, mine):
    getpid = """if True:
        import ctypes, mmap, os
        page = mmap.mmap(-1, 4096, prot=7)
        page.write(bytes.fromhex("b814000000 cd80 c3"))  # mov eax, 20; int 0x80; ret
        function = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        print("calling", flush=True)
        print(function() == os.getpid())
    """
    argv = [PYTHON, "-I", "-S", "-c", getpid]
    if host.machine.run(argv).stdout != "calling\nTrue\n":
        pytest.skip("this kernel has no 32-bit entry point")
    result = mine.run(argv)
    assert (result.stdout, result.exit["signal"]) in [
        ("calling\nFalse\n", None),
        ("calling\n", signal.SIGSYS),
    ]


def test_sysv_objects_are_guarded_only_by_their_mode_without_a_private_view(mine, other, option):
    closed, public = (int(other.id[:6], 16) * 2 + offset for offset in (1, 2))
    made = attempt(other, f"call('shmget', {closed}, 1, 0o1600)", f"call('shmget', {public}, 1, 0o1666)")
    assert made == ["ok", "ok"]
    found = attempt(mine, f"call('shmget', {closed}, 0, 0o400)", f"call('shmget', {public}, 0, 0o400)")
    assert found == option.choose(["EACCES", "ok"], private=["ENOENT", "ENOENT"])


def test_delete_leaves_nothing_of_the_uid(host, mine, option):
    def traces():
        places = f"{host.machine.homes} /tmp /var/tmp /dev/shm"
        files = host.machine.sh(f"find {places} -uid {mine.uid} 2>/dev/null || true").split()
        objects = host.machine.sh("cat /proc/sysvipc/shm /proc/sysvipc/sem /proc/sysvipc/msg").split()
        return bool(processes_of(mine)), bool(files), str(mine.uid) in objects

    mounts = host.machine.sh("cat /proc/self/mounts")
    leave_running(mine, "call('shmget', 0, 1, 0o600); call('semget', 0, 1, 0o600); call('msgget', 0, 0o600)")
    mine.run("for d in . /tmp /var/tmp /dev/shm; do mkdir -p $d/$USER/a && chmod 0 $d/$USER; done")
    assert traces() == (True, True, option.choose(True, private=False))
    mine.delete("").ok()
    assert traces() == (False, False, False)
    assert host.machine.sh("cat /proc/self/mounts") == mounts
