"""Where and how commands run in an image sandbox."""

import signal

import pytest
from support import MIB, wait_until
from support.images import add_image, directory, file, symlink, tar
from support.steps import feed, finished, result_of, send_signal, sleepers, wait_for_sleepers

from .steps import (
    add_task_image,
    attempt,
    changes,
    denied,
    fork,
    probe_program,
    processes_of,
    task_box,
)

TERMINAL = {"rows": 24, "cols": 80}


def environment(box, **fields):
    return dict(line.split("=", 1) for line in box.sh(["/bin/env"], **fields).splitlines())


def test_the_environment_is_built_from_nothing(server):
    box = server.box(image="busybox", network="none")
    variables = environment(box)
    assert variables.pop("SBX_PROXY_DIR").startswith("/")
    path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    assert variables == {"PATH": path, "HOME": "/root", "HOSTNAME": box.id, "SBX_SANDBOX_ID": box.id}


def test_each_source_of_variables_wins_over_the_next(start_pool):
    passed = dict.fromkeys(("A", "B", "C", "D", "HOSTNAME"), "host")
    pool = start_pool(env=passed | {"SBX_PASS_ENV": ",".join([*passed, "PATH"]), "UNNAMED": "host"})
    add_task_image(
        pool, Env=["A=image", "B=image", "C=image=1", "HOME=/image", "PATH=/opt/bin:/bin", "EMPTY="]
    )
    box = pool.box(image="task", env={"A": "sandbox", "B": "sandbox"})
    variables = environment(box, env={"A": "request"})
    expected = {"A": "request", "B": "sandbox", "C": "image=1", "D": "host", "EMPTY": "", "HOSTNAME": box.id}
    assert variables.items() >= (expected | {"HOME": "/image", "PATH": "/opt/bin:/bin"}).items()
    assert "UNNAMED" not in variables


def test_a_program_is_looked_up_on_the_images_path(server):
    tool = file("opt/tool", "#!/bin/sh\necho found", mode=0o755)
    box = task_box(server, tool, Env=["PATH=/opt"], Entrypoint=["/bin/touch", "/ran"], Cmd=["/ran-too"])
    assert box.sh(["tool"]) == "found\n"
    for program in ("probe", "/usr/bin/python3"):
        answer = box.exec([program])
        assert program in answer.error(400) and answer.json()["errno"] == "ENOENT"
    assert changes(box) == {}


def test_commands_start_in_the_working_directory(server):
    box = task_box(server, directory("app/sub"), WorkingDir="/app")
    assert box.home == "/app"
    places = {None: "/app", "sub": "/app/sub", "/etc": "/etc", "../../..": "/", "~": "/root"}
    assert {cwd: box.sh(["pwd"], cwd=cwd).strip() for cwd in places} == places
    assert "absent" in box.exec("true", cwd="absent").error(400)


def test_a_missing_working_directory_is_made(server):
    box = task_box(server, WorkingDir="/not/there")
    assert box.sh("pwd; stat -c '%a %u' . ..") == "/not/there\n755 0\n755 0\n"
    assert changes(box) == {}


def test_a_sandbox_whose_working_directory_is_removed_can_be_mended(server):
    box = task_box(server, directory("app"), WorkingDir="/app")
    box.sh("rmdir /app")
    assert "/app" in box.exec("true").error(400)
    box.sh("mkdir /app", cwd="/")
    assert box.sh("pwd") == "/app\n"


def test_an_image_of_one_program_runs(server):
    add_image(server, "bare", tar(file("probe", probe_program(), mode=0o755)))
    box = server.box(image="bare")
    reads = [f"read {path}" for path in ("/proc/self/status", "/dev/null", "/etc/hosts", "/etc/hostname")]
    for sandbox in (box, *fork(box)):
        assert sandbox.sh(["/probe", "try", *reads]) == "ok\n" * 4
        assert changes(sandbox) == {}
    assert box.sh(["/probe", "ids"], user="7:7") == "7 7\n"
    assert "/bin/sh" in box.exec("true").error(400)
    assert "tar" in box.files("archive", "/").error(400)


@pytest.mark.parametrize(
    "members",
    [
        [symlink("proc", "tmp"), symlink("dev", "/nowhere"), symlink("sys", "sys")],
        [file("proc"), file("dev"), file("sys")],
        [
            symlink("etc/hosts", "../var/hosts"),
            symlink("etc/hostname", "hostname"),
            symlink("etc/resolv.conf", "/run/x/y"),
        ],
        [directory("config"), symlink("etc", "config")],
    ],
    ids=["links", "files", "in etc", "etc"],
)
def test_whatever_the_image_has_at_the_mount_points_the_sandbox_works(server, members):
    box = task_box(server, *members)
    assert box.sh("test -c /dev/null; cat /proc/self/comm /etc/hostname; ls /tmp") == f"cat\n{box.id}\n"
    assert box.id in box.sh("cat /etc/hosts")
    assert changes(box) == {}


def test_the_host_name_is_the_id_and_resolves(box):
    for sandbox in (box, *fork(box)):
        assert sandbox.sh("hostname; cat /etc/hostname") == f"{sandbox.id}\n" * 2
        names = [name for line in sandbox.sh("cat /etc/hosts").splitlines() for name in line.split()[1:]]
        assert {"localhost", sandbox.id} <= {*names}


def test_dev_has_the_usual_entries(box):
    names = {*box.sh("ls /dev").split()}
    assert names >= {*"fd full null ptmx pts random shm stderr stdin stdout tty urandom zero".split()}
    script = "head -c 3 /dev/urandom | wc -c; echo out > /dev/stdout; cat /dev/stdin; echo gone > /dev/null"
    for user in ("root", "app"):
        assert box.sh(script, user=user, stdin="in\n") == "3\nout\nin\n"
    assert box.sh("stat -c %a /dev/shm; umask") == "1777\n0022\n"
    denied(box, "dd if=/dev/zero of=/dev/shm/f bs=1M count=65", "No space left")
    assert box.sh("wc -c < /dev/shm/f") == f"{64 * MIB}\n"


def test_terminals(box):
    script = "tty; stat -c %u $(tty); stty size; echo direct > /dev/tty"
    for user, uid in (("root", 0), ("app", 1000)):
        name, *rest = box.sh(script, pty=TERMINAL, user=user).split()
        assert name.startswith("/dev/pts/") and rest == [str(uid), "24", "80", "direct"]
    with box.start("echo up; exec sleep 600", pty=TERMINAL, id="term", user="app") as stream:
        stream.until("up")
        feed(box, "term", b"\x03").ok()
        assert stream.result().exit["signal"] == signal.SIGINT
    wait_until(lambda: box.sh(["probe", "terminals"]) == "256\n", "all 256 terminals to be free")


def test_sessions_stdin_and_long_scripts_work_for_any_user(box):
    for user in ("root", "app"):
        box.sh(f"cd /var; export WHO={user}", session=user, user=user)
        assert box.sh("echo $WHO in $PWD", session=user, user=user) == f"{user} in /var\n"
        assert box.sh(f": {'x' * 200_000}; id -un", user=user) == f"{user}\n"
        box.spawn("sort", id=f"sort-{user}", keep_stdin=True, user=user)
        feed(box, f"sort-{user}", b"b\na\n", eof=1).ok()
        assert result_of(box, f"sort-{user}").stdout == "a\nb\n"
    assert changes(box) == {}


def test_timeouts_kills_and_signals_reach_every_user(server, box):
    def tree(duration):
        return (
            f"su app -c 'setsid sleep {duration} >/dev/null 2>&1 &'; exec su app -c 'exec sleep {duration}'"
        )

    box.spawn(["sleep", "300"], user="app")
    assert box.run(tree(301), timeout=0.2).exit["reason"] == "timeout"
    box.spawn(tree(302), id="deleted")
    box.spawn(["sleep", "303"], id="signalled", user="65535:65535")
    wait_for_sleepers(server, 300, 302, 302, 303)
    assert box.delete("/processes/deleted").ok()["killed"]
    send_signal(box, "signalled", "TERM").ok()
    assert finished(box, "signalled")["signal"] == signal.SIGTERM
    assert sleepers(server) == ["300"]


def test_pids_are_the_sandboxs_own_and_orphans_are_reaped(box):
    result = box.run("echo $$ $PPID; (true &)")
    assert result.stdout.split() == [str(result.start["pid"]), "1"]
    wait_until(lambda: not processes_of(box), "the orphan to be reaped")


def test_max_procs_counts_all_users_together(server):
    box = server.box(image="busybox", max_procs=12)
    answers = [box.post("/processes", json={"cmd": ["sleep", "600"], "user": str(n % 4)}) for n in range(20)]
    assert [answer.status for answer in answers] == [200] * 12 + [400] * 8
    assert box.get("").ok()["usage"]["processes"] == len(processes_of(box)) == 12
    assert server.box(image="busybox", max_procs=12).sh("echo neighbour") == "neighbour\n"
    for answer in answers[:2]:
        box.delete(f"/processes/{answer.ok()['id']}").ok()
    box.sh("true & wait")
    denied(box, "ulimit -u 100; sleep 600 & sleep 600 & wait", "can't fork")


def test_max_mem_mb_counts_all_users_together(server):
    box = server.box(image="probing", max_mem_mb=50)
    with box.start(["probe", "hold", "20"], id="small") as stream:
        stream.until("held")
    assert box.get("").ok()["usage"]["memory_bytes"] >= 20 * MIB
    assert box.run(["probe", "hold", "40"], user="app", timeout=30).exit["reason"] == "out_of_memory"
    assert box.get("/processes/small").ok()["running"]


def test_descriptors_and_priority_are_bounded(server, box):
    most = min(65536, int(server.machine.sh("ulimit -Hn")))
    assert int(box.sh("ulimit -n")) == int(box.sh("ulimit -Hn")) in (most, 65536)
    assert attempt(box, "nice 0 19", "nice 0 -1") == ["ok", "EACCES"]
