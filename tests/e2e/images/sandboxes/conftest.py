"""The tests of a file share `server`. One that stops it, or looks at its store, takes `own_server`."""

import contextlib

import pytest
from support.images import add_image, assert_gives_images, busybox_layer, require_image_host
from support.machine import Machine, private_network
from support.server import Server

pytest.register_assert_rewrite("images.sandboxes.steps")

from .steps import add_task_image  # noqa: E402

# Some disks take milliseconds to remove each directory.
STORE_IN_MEMORY = "/dev/shm/store"


@pytest.fixture(scope="module")
def shared_server():
    require_image_host()
    with private_network(), contextlib.closing(Machine()) as machine:
        machine.store = STORE_IN_MEMORY
        machine.boot()
        # With a host name of its own, a broken guard could not change the real one.
        with contextlib.closing(Server(machine, "pool", wrapper=["unshare", "--uts"])) as server:
            assert_gives_images(server.start())
            add_image(server, "busybox", busybox_layer())
            add_task_image(server, name="probing")
            yield server


@pytest.fixture
def server(shared_server):
    """A pool server with no sandbox, and the images "busybox" and "probing", which adds /bin/probe."""
    yield shared_server
    shared_server.client.delete("/v1/sandboxes").ok()


@pytest.fixture
def box(server):
    return server.box(image="probing")


@pytest.fixture
def machine(machine, request):
    """That of `start_pool` and `own_server`, not of `server`. Release checks keep their store on disk."""
    assert "server" not in request.fixturenames, "the shared server is on server.machine"
    if not request.node.get_closest_marker("release_check"):
        machine.store = STORE_IN_MEMORY
    return machine


@pytest.fixture
def own_server(start_pool):
    server = start_pool()
    add_task_image(server, name="probing")
    return server
