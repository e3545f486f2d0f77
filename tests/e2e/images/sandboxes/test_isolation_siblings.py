"""Two sandboxes of one image, each with its own root, cannot reach each other."""

import pytest
from support.images import directory, file
from support.pool import delete
from support.server import free_port

from .steps import add_task_image, attempt, busy, changes, fork, outside, probe_on


@pytest.fixture(params=["none", "all"])
def pair(request, server):
    """A sandbox and its fork, which share every layer."""
    add_task_image(server, directory("app", 0o777), file("app/f", "image", mode=0o666))
    source = server.box(image="task", network=request.param)
    source.write("/app/shared", b"layer")
    return source, *fork(source)


def test_a_siblings_files_are_out_of_reach(server, pair):
    mine, other = pair
    other.sh(
        "for f in /app/f /app/shared /tmp/f /dev/shm/f /etc/hosts; do echo theirs >> $f; done; rm /bin/vi"
    )
    everything = "cat /app/f /app/shared /tmp/f /dev/shm/f /etc/hosts; ls /bin/vi"
    assert other.run(everything).stdout.count("theirs") == 5
    for box in (mine, server.box(image="task")):
        shown = box.run(everything).stdout
        assert "theirs" not in shown and shown.startswith("image") and shown.endswith("/bin/vi\n")
    for route in ("/files/read?path=/tmp/f", "/changes"):
        other.with_token(mine.token).get(route).error(403)
        assert other.get(route).status == 200


def test_a_siblings_processes_and_terminals_are_out_of_sight(pair):
    mine, other = pair
    theirs = other.spawn(["sleep", "60601"], pty={"rows": 24, "cols": 80})
    look = "ps | grep -c 'sleep 6060[1]'; ls /dev/pts"
    assert (mine.sh(look).split(), other.sh(look).split()) == (["0", "ptmx"], ["1", "0", "ptmx"])
    mine.run("kill -9 -1")
    assert other.get(f"/processes/{theirs['id']}").ok()["running"]
    other.run("kill -9 -1")
    assert other.get(f"/processes/{theirs['id']}", params={"wait": 20}).ok()["signal"] == 9


def test_a_siblings_and_the_hosts_ipc_objects_are_out_of_reach(server, pair):
    mine, other = pair
    key = int(mine.id[:7], 16) + 1
    make, find = ([f"{verb}_segment {key}", f"{verb}_queue /{key}"] for verb in ("make", "find"))
    assert attempt(other, *make, *find) == ["ok"] * 4
    assert outside(server.machine, *find, *make, *find) == ["ENOENT"] * 2 + ["ok"] * 4
    assert attempt(mine, *find) == ["ENOENT"] * 2


def test_a_siblings_and_the_hosts_abstract_sockets_are_out_of_reach(server, pair):
    mine, other = pair
    other.sh("probe serve @sibling text")
    hosts = f"@host-{mine.id}"
    server.machine.sh(f"{probe_on(server.machine)} serve {hosts} text")
    refusal = "EPERM" if mine.info["network"] == "all" else "ECONNREFUSED"
    assert attempt(mine, "connect @sibling", f"connect {hosts}") == [refusal] * 2
    assert (attempt(other, "connect @sibling"), outside(server.machine, f"connect {hosts}")) == ("ok", "ok")


def test_a_siblings_port_can_be_reached_only_on_the_hosts_network(server):
    port = free_port()
    offline, online = server.box(image="probing"), server.box(image="probing", network="all")
    private = server.box(image="probing")
    private.sh(f"probe serve {port} text")
    knock = f"connect {port}"
    assert [attempt(box, knock) for box in (private, offline, online)] == [
        "ok",
        "ECONNREFUSED",
        "ECONNREFUSED",
    ]
    server.box(image="probing", network="all", listen=True).sh(f"probe serve {port} text")
    assert [attempt(box, knock) for box in (offline, online)] == ["ECONNREFUSED", "ok"]


def test_a_plain_sandbox_cannot_reach_into_an_image_sandbox(server):
    box, plain = server.box(image="probing"), server.box()
    with busy(box) as process:
        script = (
            f"cat /proc/{process.inner_pid}/root/etc/hostname; kill -0 {process.inner_pid} && echo reached"
        )
        assert plain.run(script).stdout == ""
        assert server.machine.sh(script) == f"{box.id}\nreached\n"


def test_the_next_sandbox_with_the_same_ids_inherits_nothing(start_pool):
    server = start_pool(env={"SBX_IMAGE_ID_RANGE": "1879048192-1879113727"})
    add_task_image(server)
    first = server.box(image="task")
    first.sh("touch /f /dev/shm/f; probe try 'make_segment 7' 'make_queue /q'; probe serve 80 text")
    calls = ["read /f", "read /dev/shm/f", "find_segment 7", "find_queue /q", "connect 80"]
    assert attempt(first, *calls) == ["ok"] * 5
    delete(first)
    second = server.box(image="task")
    assert second.uid == first.uid and changes(second) == {}
    assert attempt(second, *calls) == ["ENOENT"] * 4 + ["ECONNREFUSED"]
