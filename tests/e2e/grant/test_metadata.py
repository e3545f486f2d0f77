"""Modes, owners, times and attributes, which Landlock does not cover; and root's private files."""

import errno
import os
import platform

import pytest
from support.machine import REAL_ROOT
from support.server import require_root

from .backend import Backend
from .probing import errors, every_isolation

# `p` is a file. Each way to reach the kernel is here once.
CHANGES = [
    "os.chmod(p, 0o640)",
    "os.fchmod(os.open(p, os.O_RDONLY), 0o640)",
    "os.chmod(os.path.basename(p), 0o640, dir_fd=os.open(os.path.dirname(p), os.O_PATH))",
    "os.chmod(f'/proc/self/fd/{os.open(p, os.O_PATH)}', 0o640)",
    "os.chmod(f'/dev/fd/{os.open(p, os.O_PATH)}', 0o640)",
    "l = os.urandom(4).hex(); os.symlink(p, l); os.chmod(l, 0o640)",
    "os.chown(p, -1, os.getgid())",
    "os.lchown(p, -1, os.getgid())",
    "os.fchown(os.open(p, os.O_RDONLY), -1, os.getgid())",
    "os.utime(p)",
    "os.utime(os.open(p, os.O_RDONLY), (5, 7))",
    "os.utime(p, ns=(5, 7_000_000_009))",
]


def changes_to(path):
    return [f"p = {path!r}; {change}" for change in CHANGES]


def stamp(path):
    status = path.stat()
    return status.st_mode & 0o7777, status.st_mtime_ns, status.st_ctime_ns


@every_isolation
def test_a_run_changes_modes_and_times_only_in_its_own_directories(isolate, isolation, machine):
    # On the PATH, so that the run can open it.
    outside = f"{machine.work}/bin/f"
    backend = isolate(isolation, setup="mkdir bin; touch bin/f", more_path=f"{machine.work}/bin")
    backend.write("mine/f", b"x")
    backend.write("theirs/f", b"x")
    os.chown(machine.path(outside), (backend.base / "mine/f").stat().st_uid, -1)
    others = [machine.path(outside), backend.base / "theirs/f", backend.base / "theirs"]
    before = [stamp(path) for path in others]

    own = changes_to(f"{backend.base_name}/mine/f")
    assert errors(backend, *own, workdir="mine") == [None] * len(CHANGES)
    assert stamp(backend.base / "mine/f")[:2] == (0o640, 7_000_000_009)

    assert errors(backend, *changes_to(outside), workdir="mine") == [errno.EPERM] * len(CHANGES)
    refused = errors(backend, *changes_to("../theirs/f"), "os.chmod('../theirs', 0)", workdir="mine")
    assert set(refused) <= {errno.EPERM, errno.EACCES, errno.ENOENT}
    assert [stamp(path) for path in others] == before


def test_guarded_calls_fail_as_the_kernels_own_do(backend):
    attempts = {
        "os.chmod('missing', 0)": errno.ENOENT,
        "os.chmod('', 0)": errno.ENOENT,
        "os.fchmod(99, 0)": errno.EBADF,
        "os.chmod('x' * 5000, 0)": errno.ENAMETOOLONG,
        "os.chown('.', os.getuid() + 1, -1)": errno.EPERM if REAL_ROOT else errno.EINVAL,  # Unmapped.
        "os.symlink('nowhere', 'l'); os.utime('l', (1, 2), follow_symlinks=False)": None,
        "assert os.lstat('l').st_mtime == 2": None,
        "os.fchmod(os.pipe()[0], 0o700)": None,
        "import tempfile; os.fchmod((t := tempfile.TemporaryFile()).fileno(), 0o400)": None,
        "os.utime('/dev/null')": None,
        "os.chmod('/dev/stdout', 0o600)": None,
        "import ctypes; ctypes.CDLL(None).prctl(4, 0); os.chmod('.', 0o700)": None,  # PR_SET_DUMPABLE
    }
    assert errors(backend, *attempts) == list(attempts.values())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has these calls")
def test_the_old_calls_for_times_are_guarded_too(backend):
    code = """
import ctypes, os
call, longs = ctypes.CDLL(None).syscall, lambda *values: (ctypes.c_long * 4)(*values)
open('f', 'w').close()
for *start, times in ((132, longs(1, 2)), (235, longs(1, 0, 3, 4)), (261, -100, longs(1, 0, 5, 6))):
    print(call(*start, b'f', times), os.stat('f').st_mtime_ns, call(*start, b'..', times))
"""
    assert backend.python(code).splitlines() == ["0 2000000000 -1", "0 3000004000 -1", "0 5000006000 -1"]


def test_attributes_and_access_lists_are_unsupported(backend, machine):
    backend.write("mine/f", b"x")
    path = f"{backend.base_name}/mine/f"
    os.setxattr(machine.path(path), "user.a", b"1")
    attempts = [
        "os.getxattr('f', 'user.a')",
        "os.setxattr('f', 'user.a', b'2')",
        "os.removexattr('f', 'user.a')",
        "import fcntl; fcntl.ioctl(os.open('f', os.O_RDONLY), 0x40086602, bytes(8))",  # FS_IOC_SETFLAGS
    ]
    assert errors(backend, *attempts, workdir="mine") == [None, *[errno.EOPNOTSUPP] * 3]


@every_isolation
def test_ordinary_tools_keep_modes_and_times(isolate, isolation):
    script = """set -e; mkdir a; echo x > a/f; ln -s f a/l; chmod 751 a/f; touch -d @1000 a/f
        cp -a a b; tar cf t a; mkdir c; tar xpf t -C c; install -p -m 751 a/f i
        python3 -c 'import shutil; shutil.copytree("a", "p", symlinks=True)'
        for n in 1 2 3 4 5 6 7 8; do chmod 751 a/f & done; wait
        stat -c '%a %Y' b/f c/a/f i p/f; sed -i s/x/y/ a/f; stat -c %a a/f"""
    assert isolate(isolation).sh(script) == "751 1000\n" * 4 + "751\n"


def test_a_call_that_a_signal_interrupts_has_had_no_effect(backend):
    code = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
wrong = 0
for second in range(1, 3000):
    try:
        os.utime('.', (second, second))
        wrong += os.stat('.').st_mtime != second
    except InterruptedError:
        wrong += os.stat('.').st_mtime == second
signal.setitimer(signal.ITIMER_REAL, 0)
print(wrong)
"""
    assert backend.python(code) == "0\n"


def test_a_flag_lifts_the_guard(launch):
    backend = Backend(launch(flags=["--allow-any-chmod"]))
    assert "file modes: NOT confined" in backend.server.log
    backend.write("theirs/f", b"x")
    attempts = ["os.chmod('../theirs/f', 0o600)", "os.setxattr('.', 'user.a', b'1')"]
    assert errors(backend, *attempts, workdir="mine") == [None, None]


def test_a_host_that_cannot_give_the_guard_needs_the_flag(launch, machine):
    assert "NOT confined" not in launch().log
    # The kernel allows one listener for each process, and some container runtimes have taken it.
    take_the_listener = f"""
import ctypes, os, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000))
libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
seccomp = {317 if platform.machine() == "x86_64" else 277}
os.set_inheritable(libc.syscall(seccomp, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow))), True)
os.execv(sys.argv[1], sys.argv[1:])
"""
    wrapper = ["/usr/bin/python3", "-c", take_the_listener]
    stopped = launch(wrapper=wrapper, fails=True)
    assert stopped.exit_status == 1 and "--allow-any-chmod" in stopped.log
    assert "grant mode: NO" in machine.run([*wrapper, machine.binary, "check"]).stdout
    server = launch(wrapper=wrapper, flags=["--allow-any-chmod"])
    assert "file modes: NOT confined" in server.log
    assert Backend(server).sh("touch f; chmod 600 f; stat -c %a f") == "600\n"


@pytest.mark.parametrize(("user", "isolation"), [("root", "process"), ("root", "container")])
def test_a_root_servers_run_cannot_read_what_only_root_may(isolate, isolation, machine):
    require_root("the files must be another uid's")
    setup = """mount -n -t tmpfs -o mode=755 tmpfs /etc/default; cd /etc/default; mkdir -m 700 keys /run/keys
        for f in public private keys/k /run/public /run/keys/k; do echo text > $f; done; chmod 600 private
        cp -p private gone"""
    backend = isolate(isolation, setup=setup)
    machine.sh("cd /etc/default; umask 077; echo text > later; rm gone")
    assert backend.sh("cat /etc/default/public /run/public; ls /etc /etc/default > /dev/null") == "text\n" * 2
    for path in ("/etc/default/private", "/etc/default/later", "/etc/default/keys/k", "/run/keys/k"):
        assert machine.sh(f"cat {path}")
        assert backend.run(f"cat {path}")["stdout"] == "", path
