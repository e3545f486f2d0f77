"""The routes that add, list and delete images: their tokens, names, bodies and answers."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, wait_until
from support.images import (
    add_image,
    busybox_layer,
    compress,
    delete_image,
    directory,
    docker_archive,
    file,
    list_images,
    oci_archive,
    put_image,
    snapshot,
    stored_layers,
    tar,
)
from support.marks import needs
from support.pool import create, delete

from .store_checks import (
    assert_no_stray_layer,
    contents,
    image_contents,
    layer_path,
    names,
    store_unchanged,
)


def layer(name, text="text"):
    return tar(directory("data"), file(f"data/{name}", text))


def root_file_system(layers):
    (only,) = layers
    return only


def test_an_entry_describes_its_image(server):
    assert list_images(server) == []
    before = time.time()
    entry = add_image(server, "task", docker_archive([layer("a", "x" * 1000), layer("b", "x" * 234)]))
    assert entry.keys() == {"created_at_ms", "id", "layers", "name", "size"}
    assert (entry["name"], entry["layers"], entry["size"]) == ("task", 2, 1234)
    assert before - 1 <= entry["created_at_ms"] / 1000 <= time.time() + 1
    assert list_images(server) == [entry]


def test_the_list_is_sorted_by_name(server):
    entries = {name: add_image(server, name, layer(name)) for name in ("m", "z", "a", "b:2", "b:1")}
    assert list_images(server) == [entries[name] for name in sorted(entries)]
    assert len({entry["id"] for entry in entries.values()}) == len(entries)


def test_only_the_host_token_manages_images(box):
    server, name = box.server, {"name": "busybox"}
    requests = [
        ("GET", "/v1/images", {}),
        ("PUT", "/v1/images", {"params": name, "body": layer("a")}),
        ("POST", "/v1/images", {"params": name | {"source": f"docker://{server.client.authority}/a"}}),
        ("POST", f"{box.prefix}/snapshot", {"params": name}),
        ("DELETE", "/v1/images", {"params": name}),
    ]
    before = list_images(server)
    for token in (None, "wrong", box.token):
        for method, path, options in requests:
            assert server.client.with_token(token).request(method, path, **options).error(403)
    assert list_images(server) == before
    for method, path, options in requests:
        assert server.client.request(method, path, **options).status == 200, (method, path)


def test_a_dedicated_server_has_no_images(start_server):
    server = start_server("dedicated")
    assert server.client.get("/v1/images").error(404)
    assert "images" not in server.client.get("/health").ok()["capabilities"]


def test_other_methods_and_parameters_are_refused(pool):
    assert pool.client.request("PATCH", "/v1/images").error(405)
    assert "colour" in pool.client.get("/v1/images?colour=1").error(400)
    assert "source" in pool.client.put("/v1/images?name=a&source=b", body=layer("a")).error(400)
    assert "name" in pool.client.put("/v1/images?name=a&name=b", body=layer("a")).error(400)
    assert "force" in pool.client.delete("/v1/images?name=busybox&force=1").error(400)
    assert names(pool) == ["busybox"]


def test_a_name_may_hold_what_references_hold(server):
    digested = "python@sha256:" + "0" * 64
    allowed = ["swe/django-11099", "localhost:5000/a_b.c:V1+x", digested, "n" * 255, "A"]
    for number, name in enumerate(allowed):
        assert add_image(server, name, layer("a", str(number)))["name"] == name
    assert names(server) == sorted(allowed)
    for number, name in enumerate(allowed):
        assert image_contents(server, name) == {"a": str(number)}
        assert delete_image(server, name).ok() == {"deleted": True, "name": name}


def test_a_name_is_not_a_path(server, machine):
    add_image(server, "../../work/a", layer("a"))
    assert image_contents(server, "../../work/a") == {"a": "text"}
    assert os.listdir(machine.path(machine.work)) == []


def test_a_bad_name_is_refused_on_every_route(box):
    server = box.server
    for name in (None, "", "n" * 256, "a b", "a\n", "a\0b", "é", "a?b", "a\\b", b"\xff"):
        pull = {"name": name, "source": f"docker://{server.client.authority}/a"}
        assert "name" in put_image(server, name, layer("a")).error(400), name
        assert "name" in server.client.post("/v1/images", params=pull).error(400), name
        assert "name" in snapshot(box, name).error(400), name
        assert "name" in delete_image(server, name).error(400), name
    assert names(server) == ["busybox"]


def test_dockers_spellings_are_one_name(server):
    spellings = ["ubuntu", "ubuntu:latest", "docker.io/library/ubuntu", "docker.io/library/ubuntu:latest"]
    spellings += ["library/ubuntu", "docker.io/ubuntu"]
    for spelling in spellings:
        add_image(server, spelling, layer("a", spelling))
        assert names(server) == [spelling]
    for spelling in spellings:
        assert image_contents(server, spelling) == {"a": spellings[-1]}
    for other in ("ubuntu:22.04", "me/ubuntu", "example.test/library/ubuntu", "Ubuntu"):
        assert create(server, image=other).error(404)
    assert delete_image(server, "docker.io/library/ubuntu:latest").ok()["deleted"]
    assert names(server) == []


def test_an_unknown_name_is_a_404_that_says_how_to_add_one(pool):
    assert "/v1/images" in create(pool, image="absent").error(404)
    assert "absent" in delete_image(pool, "absent").error(404)
    delete_image(pool, "busybox").ok()
    assert delete_image(pool, "busybox").error(404)
    assert create(pool, image="busybox").error(404)


@needs("zstd")
@pytest.mark.parametrize("pack", [root_file_system, docker_archive, oci_archive])
def test_a_body_may_be_compressed_and_chunked(server, pack):
    for compression in ("plain", "gzip", "zstd"):
        for chunked in (False, True):
            text = f"{compression} {chunked}"
            body = compress(pack([layer("a", text)]), compression)
            # The first chunks are shorter than any magic number.
            add_image(server, "task", iter([body[:1], body[1:3], body[3:]]) if chunked else body)
            assert image_contents(server, "task") == {"a": text}


@needs("zstd")
@pytest.mark.parametrize("pack", [docker_archive, oci_archive])
def test_layers_may_be_compressed(server, pack):
    for compression in ("plain", "gzip", "zstd"):
        layers = [layer("a", compression), layer("b", compression)]
        add_image(server, compression, pack(layers, compression=compression))
        assert image_contents(server, compression) == {"a": compression, "b": compression}


@needs("curl")
def test_curl_uploads_from_a_pipe(server, machine):
    machine.path("image.tar").write_bytes(docker_archive([busybox_layer()]))
    upload = f"curl -fsS -H 'X-Sandbox-Token: {server.token}' -T - '{server.url}/v1/images?name=task'"
    assert '"name":"task"' in machine.sh(f"cat image.tar | {upload}")
    assert server.box(image="task").sh("echo hello") == "hello\n"


@pytest.mark.static_only
def test_a_large_body_is_not_held_in_memory(server):
    peak = server.rss_kb("VmHWM")
    assert add_image(server, "task", docker_archive([layer("a", bytes(32 * MIB))]))["size"] == 32 * MIB
    assert server.rss_kb("VmHWM") - peak < 16 * 1024


def test_replacing_an_image_spares_its_live_sandboxes(server, machine):
    old = add_image(server, "task", layer("old"))
    box = server.box(image="task")
    new = add_image(server, "task", layer("new"))
    assert list_images(server) == [new] and new["id"] != old["id"]
    assert image_contents(server, "task") == {"new": "text"}
    assert contents(box) == {"old": "text"}
    delete(box)
    assert_no_stray_layer(machine)
    assert len(stored_layers(machine)) == 1


def test_a_shared_layer_is_stored_and_unpacked_once(server, machine):
    base = layer("base")
    add_image(server, "first", docker_archive([base, layer("first")]))
    unpacked = (layer_path(machine, "first", 0) / "data/base").stat()
    add_image(server, "second", oci_archive([base, layer("second")]))
    add_image(server, "first", oci_archive([base, layer("first")]))
    assert_no_stray_layer(machine)
    assert len(stored_layers(machine)) == 3
    for name in ("first", "second"):
        found = (layer_path(machine, name, 0) / "data/base").stat()
        assert (found.st_ino, found.st_ctime_ns) == (unpacked.st_ino, unpacked.st_ctime_ns)

    delete_image(server, "first").ok()
    assert image_contents(server, "second") == {"base": "text", "second": "text"}
    assert_no_stray_layer(machine)
    delete_image(server, "second").ok()
    assert_no_stray_layer(machine)


def test_adds_at_the_same_time_share_a_layer(server, machine):
    base = layer("base", "x" * MIB)

    def add(number):
        return add_image(server, f"task-{number % 3}", docker_archive([base, layer("top", str(number % 3))]))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, range(6)))
    for number in range(3):
        assert image_contents(server, f"task-{number}") == {"base": "x" * MIB, "top": str(number)}
    assert_no_stray_layer(machine)
    assert len(stored_layers(machine)) == 4


def test_a_client_that_leaves_in_the_body_leaves_nothing(pool, machine):
    body = tar(file("a", bytes(2 * MIB)))
    head = pool.client.head_bytes("PUT", "/v1/images?name=busybox", headers={"Content-Length": len(body)})
    before, layers = list_images(pool), stored_layers(machine)
    # The second cut comes after the whole tar, in its padding.
    for sent in (MIB, len(body) - 1):
        with store_unchanged(machine), pool.client.raw() as connection:
            connection.send(head + body[:sent])
            wait_until(lambda: stored_layers(machine) != layers, "the add to begin")
            assert list_images(pool) == before
        assert list_images(pool) == before
    wait_until(lambda: not [p for p in pool.processes() if p.name == "tar"], "tar to end")


def test_a_stalled_add_holds_up_no_other(server, machine):
    body = layer("slow", "x" * MIB)
    head = server.client.head_bytes("PUT", "/v1/images?name=slow", headers={"Content-Length": len(body)})
    with server.client.raw() as connection:
        connection.send(head + body[:5000])
        wait_until(lambda: stored_layers(machine), "the add to begin")
        add_image(server, "quick", layer("quick"))
        delete_image(server, "quick").ok()
        assert connection.send(body[5000:]).answer().ok()["size"] == MIB
    assert image_contents(server, "slow") == {"slow": "x" * MIB}


def test_an_archive_of_a_sandboxs_root_is_an_image(box):
    box.sh("mkdir /data; echo hi > /data/a; chown app:staff /data/a; chmod 640 /data/a; rm /bin/vi")
    for name, gzip in (("plain", False), ("gzip", True)):
        archive = box.files("archive", "/", gzip=gzip)
        assert archive.status == 200, archive.body
        add_image(box.server, name, archive.body)
        copy = box.server.box(image=name)
        assert copy.sh("cat /data/a; stat -c '%U:%G %a' /data/a; test ! -e /bin/vi") == "hi\napp:staff 640\n"
