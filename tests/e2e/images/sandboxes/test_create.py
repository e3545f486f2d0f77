"""`image` in a create: its answer, its refusals, and the host's defaults."""

import contextlib
import json

import pytest
from huggingface_hub import SandboxPool
from support import jobs as stand_in
from support.images import add_image, busybox_layer, docker_archive
from support.pool import create, listed
from support.server import Server

from .steps import IDS, fork

DEFAULT_IDS = range(1879048192, 2147352576)


def test_the_answer_describes_the_sandbox(server):
    made = create(server, image="busybox", count=3, max_procs=9).ok()["sandboxes"]
    expected = {"image": "busybox", "home": "/", "network": {"allow": ["*"]}, "from": None}
    for box in map(server.attach, made):
        assert box.info.items() >= expected.items()
        assert box.get("").ok().items() >= (expected | {"uid": box.uid, "max_procs": 9}).items()
        assert box.uid in DEFAULT_IDS
        for kind in ("uid", "gid"):
            assert box.sh(f"cat /proc/self/{kind}_map").split() == ["0", str(box.uid), str(IDS)]
    first, second, third = sorted(created["uid"] for created in made)
    assert second - first >= IDS and third - second >= IDS
    assert [entry["image"] for entry in server.client.get("/v1/sandboxes").ok()] == ["busybox"] * 3


def test_each_spelling_of_a_name_finds_the_image(server):
    for name in ("busybox:latest", "docker.io/library/busybox"):
        assert server.box(image=name).sh("id -un") == "root\n"


def test_an_unknown_image_is_a_404_that_says_how_to_add_one(server):
    for name in ("absent", "busybox:other"):
        message = create(server, image=name).error(404)
        assert name in message and "/v1/images" in message
    assert listed(server) == []


def test_bad_fields_are_named(server):
    for value in (5, ["busybox"], True, "two words", "x" * 256):
        assert "image" in create(server, image=value).error(400)
    others = {"view": "private", "writable": ["/opt"], "read_paths": ["/opt"], "shared_tmp": True}
    for field, value in (others | {"network": {"allow": ["a b"]}, "max_procs": 0}).items():
        assert field in create(server, image="busybox", **{field: value}).error(400)
    assert listed(server) == []
    source = server.box(image="busybox")
    for field, value in others.items():
        assert field in create(server, **{"from": source.id, field: value}).error(400)
    assert listed(server) == [source.id]


def test_a_fork_cannot_change_its_image(server, box):
    add_image(server, "other", busybox_layer())
    for source, image in ((box, "other"), (box, ""), (server.box(), "busybox")):
        assert "image" in create(server, **{"from": source.id}, image=image).error(400)
    assert fork(box)[0].info["image"] == "probing"


def test_a_create_without_an_image_stays_as_it_was(server):
    plain = server.box()
    assert not plain.info.get("image") and plain.info["network"] == "all"
    assert plain.sh("id -u; pwd") == f"{plain.uid}\n{server.machine.homes}/{plain.id}\n"
    assert "image" in plain.get("/changes").error(400)


def test_the_defaults_can_name_an_image_that_is_added_later(start_pool):
    pool = start_pool(env={"SBX_SANDBOX_DEFAULTS": '{"image":"busybox"}'})
    create(pool).error(404)
    add_image(pool, "busybox", busybox_layer())
    assert pool.box().sh("id -un") == "root\n"
    plain = pool.box(image="")
    for box in (plain, *fork(plain)):
        assert box.sh("id -u") == f"{box.uid}\n"


@pytest.mark.parametrize("env", [{"SBX_NETWORK": "all"}, {"SBX_SANDBOX_DEFAULTS": '{"network":"all"}'}])
def test_the_host_can_make_all_the_default_network(start_pool, env):
    pool = start_pool(env=env)
    add_image(pool, "busybox", busybox_layer())
    assert pool.box(image="busybox").info["network"] == "all"
    assert pool.box(image="busybox", network="none").info["network"] == "none"


def test_image_sandboxes_count_against_the_capacity(start_pool):
    pool = start_pool(env={"SBX_CAPACITY": 3})
    add_image(pool, "busybox", busybox_layer())
    pool.box()
    answer = create(pool, image="busybox", count=5).ok()
    assert (len(answer["sandboxes"]), answer["rejected"]) == (2, 3)


@pytest.mark.static_only
@pytest.mark.usefixtures("jobs")
def test_the_real_client_gets_image_sandboxes_through_the_defaults(monkeypatch):
    archive = docker_archive([busybox_layer()], WorkingDir="/task", Env=["FROM_IMAGE=yes"])

    class MachineWithStore(stand_in.Machine):
        variables = {}

        def boot(self):
            super().boot()
            with contextlib.closing(Server(self, "pool")) as server:
                add_image(server.start(), "task", archive)
                server.stop()
            self.variables = {
                "SBX_STORE_DIR": self.store,
                "SBX_SANDBOX_DEFAULTS": json.dumps({"image": "task"}),
            }

        def popen(self, argv, **options):
            return super().popen(argv, **options | {"env": options.get("env", {}) | self.variables})

    monkeypatch.setattr(stand_in, "Machine", MachineWithStore)
    large = bytes(range(256)) * 12_000  # The client sends this in parallel ranges.
    with SandboxPool(sandboxes_per_host=2) as pool:
        sandbox, sibling = pool.create(), pool.create()
        sandbox.files.write("/etc/motd", "hello\n")
        sandbox.files.write("large", large)
        result = sandbox.run("id -un; pwd; echo $FROM_IMAGE; cat /etc/motd; chown app large; wc -c < large")
        assert result.stdout == f"root\n/task\nyes\nhello\n{len(large)}\n"
        assert sandbox.files.read("/task/large") == large
        assert sibling.run("cat /etc/motd", check=False).exit_code == 1
