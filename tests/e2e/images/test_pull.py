"""Pulls from a real registry, in a network that has nothing else."""

import base64
import json
import os
import socket

import pytest
from support import MIB, wait_until
from support.images import (
    ARCHITECTURE,
    OciLayout,
    add_image,
    busybox_layer,
    compress,
    digest,
    directory,
    docker_archive,
    file,
    list_images,
    oci_archive,
    stored_layers,
    tar,
    whiteout,
)
from support.marks import needs

from .registry import LOGIN, Registry, pull
from .store_checks import assert_no_stray_layer, image_contents, store_unchanged

pytestmark = needs("skopeo")

LAYER = tar(directory("data"), file("data/a", "a"), file("data/b", "b"))
CONTENTS = {"a": "a", "b": "b"}
SECOND_ADDRESS = "192.0.2.1"


@pytest.fixture
def registry(machine):
    return Registry(machine)


@pytest.fixture
def second_address(machine):
    """An address of the test's own network that does not count as loopback."""
    machine.sh(f"ip address add {SECOND_ADDRESS}/32 dev lo")
    return SECOND_ADDRESS


@pytest.fixture
def silent(network):
    """A listener that answers nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        yield listener


def failure(server, source):
    """The last line of a pull that must fail, and change nothing."""
    with store_unchanged(server.machine):
        last = pull(server, "task", source)[-1]
        assert {"code", "error"} <= last.keys(), last
    return last


def skopeos(server):
    return [process for process in server.processes() if process.name == "skopeo"]


def test_a_pull_streams_progress_and_ends_with_the_entry(server, machine, registry):
    layers = [busybox_layer(), LAYER, tar(whiteout("data/a"))]
    source = registry.push("team/task:1", oci_archive(layers, User="app", Env=["A=1"], WorkingDir="/data"))
    add_image(server, "base", docker_archive(layers[:2]))
    answer = server.client.post("/v1/images", params={"name": "task", "source": source})
    *events, entry = answer.events()
    assert answer.headers["Content-Type"] == "application/x-ndjson"
    assert events and all(e.keys() == {"event", "message"} and e["event"] == "progress" for e in events)
    assert list_images(server)[1:] == [entry] and (entry["name"], entry["layers"]) == ("task", 3)
    assert_no_stray_layer(machine)
    assert len(stored_layers(machine)) == 3
    assert server.box(image="task").sh("echo $A $(id -un) *") == "1 app b\n"


@needs("zstd")
def test_a_pull_takes_each_form_that_a_registry_serves(server, registry):
    def layer(text):
        return tar(directory("data"), file("data/a", text))

    layout = OciLayout()
    images = [layout.image([layer(name)], architecture=name) for name in ("s390x", ARCHITECTURE)]
    index = layout.index(*images)
    registry.push("index", tar(*layout.members(index)))
    sources = {
        ARCHITECTURE: registry.source(f"index@{index['digest']}"),
        "zstd": registry.push("zstd", oci_archive([layer("zstd")], compression="zstd")),
        "docker": registry.push("docker", oci_archive([layer("docker")]), "--format=v2s2"),
    }
    for text, source in sources.items():
        assert pull(server, "task", source)[-1].get("name") == "task", source
        assert image_contents(server, "task") == {"a": text}


def test_a_failed_pull_says_why_and_keeps_the_earlier_image(server, registry):
    source = registry.push("task:1", oci_archive([LAYER]))
    foreign = registry.push("task:2", oci_archive([LAYER], architecture="s390x"))
    assert pull(server, "task", source)[-1]["name"] == "task"
    assert "manifest unknown" in failure(server, registry.source("task:3"))["error"]
    assert "s390x" in failure(server, foreign)["error"]

    other = tar(file("other"))
    damaged = registry.push("task:4", oci_archive([other]))
    blob = registry.blob(digest(compress(other, "gzip")))
    blob.write_bytes(blob.read_bytes()[:4] + b"\1" + blob.read_bytes()[5:])  # Gzip's time stamp.
    assert "digest" in failure(server, damaged)["error"].lower()
    assert image_contents(server, "task") == CONTENTS


@pytest.mark.release_check  # Skopeo tries again for three seconds.
def test_a_registry_that_is_down_is_an_error(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "refused" in failure(server, f"docker://127.0.0.1:{closed.getsockname()[1]}/task")["error"]


def test_only_a_registry_is_a_source(server, machine):
    machine.path("docker.tar").write_bytes(docker_archive([LAYER]))
    machine.path("oci.tar").write_bytes(oci_archive([LAYER]))
    files = [f"docker-archive:{machine.work}/docker.tar", f"oci-archive:{machine.work}/oci.tar"]
    machine.sh(f"skopeo inspect --raw {files[0]}; skopeo inspect --raw {files[1]}")  # Skopeo can read them.
    for source in (*files, f"{machine.work}/oci.tar", "--version", "", None):
        answer = server.client.post("/v1/images", params={"name": "task", "source": source})
        assert "source" in answer.error(400), source
    assert list_images(server) == []


def test_a_login_comes_from_the_servers_file(start_pool, machine):
    registry = Registry(machine, private=True)
    source = registry.push("task", oci_archive([LAYER]))
    encoded = base64.b64encode(LOGIN.encode()).decode()
    logins = json.dumps({"auths": {registry.address: {"auth": encoded}}})
    places = {
        "logins.json": {"REGISTRY_AUTH_FILE": f"{machine.work}/logins.json"},
        "/run/containers/0/auth.json": {},  # Where root's `skopeo login` puts it, in the machine's own /run.
        ".docker/config.json": {},
    }
    for place, env in places.items():
        server = start_pool(env=env)
        if not env:
            assert "unauthorized" in failure(server, source)["error"]
        server.stop()
        machine.sh(f"umask 077; mkdir -p $(dirname {place}); echo '{logins}' > {place}")
        lines = pull(server.start(), "task", source)
        assert lines[-1].get("name") == "task", (place, lines)
        assert encoded not in f"{lines}{server.log}"
        assert machine.run(["grep", "-r", encoded, machine.store]).returncode == 1
        server.stop()
        machine.path(place).unlink()


@needs("ip")
def test_only_a_registry_on_loopback_may_do_without_tls(server, machine, second_address):
    registry = Registry(machine, host="0.0.0.0")
    source = registry.push("task", oci_archive([LAYER]))
    assert "HTTPS" in failure(server, source.replace("127.0.0.1", second_address))["error"]
    assert pull(server, "task", source.replace("127.0.0.1", "localhost"))[-1].get("name") == "task"


@needs("ip")
def test_a_pull_goes_through_the_servers_proxy(start_pool, silent, second_address):
    server = start_pool(env={"HTTPS_PROXY": f"http://127.0.0.1:{silent.getsockname()[1]}"})
    params = {"name": "task", "source": f"docker://{second_address}:5000/task"}
    with server.client.raw() as connection:
        connection.send(server.client.head_bytes("POST", "/v1/images", params=params))
        with silent.accept()[0] as proxied:
            assert proxied.recv(100).startswith(f"CONNECT {second_address}:5000 ".encode())


def test_skopeo_is_not_root_and_ends_when_the_client_leaves(server, machine, silent):
    params = {"name": "task", "source": f"docker://127.0.0.1:{silent.getsockname()[1]}/task"}
    with store_unchanged(machine), server.client.raw() as connection:
        connection.send(server.client.head_bytes("POST", "/v1/images", params=params))
        with silent.accept()[0]:
            (skopeo,) = skopeos(server)
            assert skopeo.uid != 0
            with open(f"/proc/{skopeo.pid}/environ") as environment:
                assert server.token not in environment.read()
            connection.close()
            wait_until(lambda: not skopeos(server), "skopeo to end", timeout=5)
    assert list_images(server) == []


def test_a_pull_onto_a_full_disk_says_so(start_pool, machine, registry):
    server = start_pool(
        setup=f"mkdir {machine.store}; mount -t tmpfs -o size=1m,mode=700 tmpfs {machine.store}"
    )
    source = registry.push("task", oci_archive([tar(file("a", os.urandom(2 * MIB)))]))
    assert failure(server, source)["code"] == "no_space"


def test_a_host_without_skopeo_says_so(start_pool, registry):
    server = start_pool(setup='mount --bind /dev/null "$(command -v skopeo)"')
    assert "skopeo" in failure(server, registry.source("task"))["error"]
    add_image(server, "task", LAYER)
