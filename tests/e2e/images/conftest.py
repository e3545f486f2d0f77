import pytest
from support.images import add_image, assert_gives_images, busybox_layer, require_image_host

pytest.register_assert_rewrite("images.store_checks")


def pytest_runtest_setup(item):
    require_image_host()


@pytest.fixture
def mode():
    return "pool"


@pytest.fixture
def start_pool(start_server):
    """start_pool(**options) gives a pool server that offers images; `options` are those of `start_server`."""

    def start(**options):
        server = start_server("pool", **options)
        assert_gives_images(server)
        return server

    return start


@pytest.fixture
def store_in_memory(machine):
    """For tests that add many images, each of which syncs the store's disk. Name it before `server`."""
    machine.store = "/dev/shm/store"


@pytest.fixture
def server(start_pool):
    """A pool server with an empty store."""
    return start_pool()


@pytest.fixture
def pool(server):
    """`server`, with the image "busybox"."""
    add_image(server, "busybox", busybox_layer())
    return server


@pytest.fixture
def box(pool):
    """A sandbox of the image "busybox"."""
    return pool.box(image="busybox")
