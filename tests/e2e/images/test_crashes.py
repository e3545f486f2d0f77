"""An add, a snapshot and a delete are all or nothing, through a crash or a power cut."""

import contextlib
import http.client
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest
from support import MIB, wait_until
from support.images import (
    add_image,
    busybox_layer,
    delete_image,
    directory,
    docker_archive,
    file,
    list_images,
    opaque,
    put_image,
    snapshot,
    stored_layers,
    tar,
    whiteout,
)
from support.marks import needs

from .store_checks import assert_no_stray_layer, image_contents, names, store_unchanged

BASE = tar(directory("data"), file("data/a", "a"), file("data/d/b", "b"))
OLD = docker_archive([BASE, tar(file("data/old", "old"))])
NEW = docker_archive([BASE, tar(whiteout("data/a"), opaque("data/d"), file("data/new", "new"))])
IN_BASE = {"a": "a", "d": "dir", "d/b": "b"}
IN_OLD, IN_NEW = IN_BASE | {"old": "old"}, {"d": "dir", "new": "new"}

STEPS = "/^(mkdir|mknod|rename|link|unlink|rmdir|[fl]?setxattr|f(data)?sync|syncfs)"


def kill_at(step, server, request):
    """Kills the server after that many of its calls in STEPS, or else once `request` is answered.

    Gives the Answer, or None. Strace counts each thread apart, so it stops the server and this counts.
    """
    argv = ["strace", "-f", f"-p{server.pid}", f"-etrace={STEPS}", f"-einject={STEPS}:signal=STOP"]
    with Popen([*argv, "-o/dev/stdout"], stdout=PIPE, stderr=PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()

        def kill():
            with contextlib.suppress(ProcessLookupError):
                os.kill(server.pid, signal.SIGKILL)
            tracer.kill()  # It can wait for ever for a process that is killed while some threads are stopped.

        def ask():
            try:
                with contextlib.suppress(ConnectionError, http.client.HTTPException):
                    return request()
            finally:
                kill()
                server.wait()

        with ThreadPoolExecutor(1) as asker:
            answer, stopping, calls = asker.submit(ask), set(), ["", ""]
            for line in tracer.stdout:
                thread, event = re.match(r"(\d*) *(.*)", line).groups()
                if call := re.match(r"\w+", event):
                    calls.append(call[0])
                elif event.startswith("--- SIGSTOP"):
                    stopping.add(thread)
                elif event.startswith("--- stopped") and thread in stopping:
                    stopping.remove(thread)
                    step -= calls[-2:] != ["unlinkat"] * 2  # Removing a tree is one step.
                    if step == 0:
                        kill()
                        break
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(server.pid, signal.SIGCONT)
            return answer.result()


def outcomes_of_crashes(server, prepare):
    """What the image "task" holds after a crash at each step of a request, and lastly after its answer.

    It starts as OLD, beside "base", which shares a layer with it. `prepare()` gives the request.
    """
    add_image(server, "base", docker_archive([BASE]))
    outcomes = []
    for step in range(1, 100):
        if outcomes[-1:] != [IN_OLD]:
            add_image(server, "task", OLD)
        answer = kill_at(step, server, prepare())
        server.start()
        assert_no_stray_layer(server.machine)
        assert image_contents(server, "base") == IN_BASE
        outcomes.append(image_contents(server, "task") if "task" in names(server) else None)
        if answer:
            answer.ok()
            return outcomes
    pytest.fail("the request has no end of steps")


def assert_all_or_nothing(outcomes, new):
    """Some crash came after the change and before its answer, and an answered change stays."""
    assert all(outcome in (IN_OLD, new) for outcome in outcomes), outcomes
    assert new in outcomes[:-1] and outcomes[-1] == new


@needs("strace")
def test_an_add_killed_at_each_step(store_in_memory, server):
    outcomes = outcomes_of_crashes(server, lambda: lambda: put_image(server, "task", NEW))
    assert_all_or_nothing(outcomes, IN_NEW)
    assert outcomes[0] == IN_OLD


@needs("strace")
@pytest.mark.parametrize("source", ["idle", "busy"])
def test_a_snapshot_killed_at_each_step(store_in_memory, server, source):
    def prepare():
        box = server.box(image="base")
        box.files("delete", "/data/a").ok()
        box.files("delete", "/data/d/b").ok()
        box.write("/data/new", "new")
        if source == "busy":
            box.write("/dev/shm/state", "in memory, so the files have to be copied")
        return lambda: snapshot(box, "task")

    outcomes = outcomes_of_crashes(server, prepare)
    assert_all_or_nothing(outcomes, IN_NEW)
    assert outcomes[0] == IN_OLD


@needs("strace")
def test_a_delete_killed_at_each_step(store_in_memory, server):
    assert_all_or_nothing(outcomes_of_crashes(server, lambda: lambda: delete_image(server, "task")), None)


@pytest.mark.parametrize("victim", ["server", "tar"])
def test_an_add_killed_in_its_body(server, machine, victim):
    entry, layers = add_image(server, "task", OLD), stored_layers(machine)
    body = tar(file("data/large", bytes(2 * MIB)))
    head = server.client.head_bytes("PUT", "/v1/images?name=task", headers={"Content-Length": len(body)})

    def tars():
        return [process for process in server.processes() if process.name == "tar"]

    with store_unchanged(machine), server.client.raw() as connection:
        connection.send(head + body[:MIB])
        (unpacker,) = wait_until(tars, "tar to start")
        assert unpacker.uid != 0 and stored_layers(machine) > layers
        if victim == "server":
            server.kill()
            wait_until(lambda: not tars(), "tar to end")
            server.start()
        else:
            os.kill(unpacker.pid, signal.SIGKILL)
            assert connection.send(body[MIB:]).answer().status in (400, 500)
    assert list_images(server) == [entry] and image_contents(server, "task") == IN_OLD


@needs("mkfs.ext4")
def test_what_was_answered_survives_a_power_cut(start_pool, machine):
    """The store is on a loop device. A copy of its file lacks what the kernel has not yet written."""
    machine.sh(f"mkdir {machine.store}; mkfs.ext4 -q -E lazy_itable_init=0 -N 4096 disk 32M")
    if machine.run(["mount", "-o", "loop,commit=600", "disk", machine.store]).returncode != 0:
        pytest.skip("needs a loop device")
    server = start_pool()

    def cut_power(disk):
        machine.path(f"{machine.store}/unsynced").write_text("text")
        machine.sh(f"cp {disk} {disk}+")
        server.kill()
        machine.sh(f"umount -l {machine.store}; mount -o loop,commit=600 {disk}+ {machine.store}")
        assert not machine.path(f"{machine.store}/unsynced").exists()  # The control.
        server.start()
        assert_no_stray_layer(machine)

    add_image(server, "task", docker_archive([busybox_layer(), BASE]))
    cut_power("disk")
    box = server.box(image="task")
    box.sh("rm /data/a /data/d/b; printf new > /data/new")
    snapshot(box, "saved").ok()
    cut_power("disk+")
    delete_image(server, "task").ok()
    cut_power("disk++")
    assert names(server) == ["saved"] and image_contents(server, "saved") == IN_NEW
