import contextlib
import functools
import json

import pytest
from support.images import add_image, busybox_layer, require_image_host
from support.machine import Machine, private_network
from support.outside import Outside
from support.pool import KERNEL_ABI
from support.server import Server

pytest.register_assert_rewrite("network.egress")

from .egress import CREATE_FIELDS, Site, require_private_view  # noqa: E402


def pytest_runtest_setup(item):
    if KERNEL_ABI < 6:
        pytest.skip(f"pool mode needs Landlock ABI 6, and this kernel has {KERNEL_ABI}")


@pytest.fixture
def outside(machine):
    """The far side of the machine's default routes, and its name server."""
    with Outside() as far_side:
        far_side.resolve_for(machine)
        yield far_side


@pytest.fixture(params=["image", "view", "plain", "dedicated"])
def kind(request):
    """Runs the test on each kind of sandbox. To choose: @pytest.mark.parametrize("kind", ["plain"])."""
    return request.param


@pytest.fixture
def server_options():
    """Options of `start_server` for the servers behind `sandbox`. Change them before its first call."""
    return {"env": {}}


@pytest.fixture
def sandbox(kind, machine, start_server, server_options):
    """sandbox(network, **create_fields) gives a Box of `kind`. A list of rules stands for {"allow": rules}.

    Those of one test share a pool; a dedicated one is a new server each time. Name `outside` before this.
    """

    @functools.cache
    def pool():
        if kind == "view":
            require_private_view()
        if kind == "image":
            require_image_host()
            machine.store = "/dev/shm/store"  # An add syncs the store's disk.
        server = start_server("pool", **server_options)
        if kind == "image":
            add_image(server, "busybox", busybox_layer())
        return server

    def make(network, **fields):
        network = {"allow": network} if isinstance(network, list) else network
        if kind != "dedicated":
            return pool().box(**CREATE_FIELDS[kind] | {"network": network} | fields)
        setting = {"SBX_NETWORK": network if isinstance(network, str) else json.dumps(network)}
        return start_server(**server_options | {"env": server_options["env"] | setting}).box()

    return make


@pytest.fixture(scope="module")
def shared_site():
    with private_network(), contextlib.closing(Machine()) as machine:
        machine.store, machine.homes = "/dev/shm/store", "/dev/shm/homes"
        machine.boot()
        pool = Server(machine, "pool", env={"SBX_BIND": "::"}, nofile=4096)
        with Outside() as far_side, contextlib.closing(pool):
            far_side.resolve_for(machine)
            yield Site(pool.start(), far_side)


@pytest.fixture
def site(shared_site):
    """A pool with no sandbox, and its outside, which the tests of a file share. Not with `machine`."""
    shared_site.dns.asked.clear()
    yield shared_site
    shared_site.server.client.delete("/v1/sandboxes").ok()
