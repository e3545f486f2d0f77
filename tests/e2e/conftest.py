"""Fixtures of the end-to-end tests.

SBX_SERVER            the binary to test (default: build/release/sbx-server)
SBX_TEST_CAPS         comma-separated capabilities, the only ones that pool servers get
SBX_TEST_CONTAINED=1  pytest runs in a throwaway container, so servers start without namespaces
SBX_TEST_GVISOR=1     that container is gVisor's
SBX_TEST_HIDEPID=1    /proc has hidepid=invisible, and dedicated servers are not root

Each test folder is a package (it has an `__init__.py`), so that file names may repeat between folders.
"""

import contextlib

import pytest

pytest.register_assert_rewrite("support", "grant.backend")

from support.machine import BINARY, Machine, become_namespace_root, private_network  # noqa: E402
from support.server import Server, is_sanitized, require_root  # noqa: E402

become_namespace_root()


def pytest_configure(config):
    config.addinivalue_line("markers", "static_only: cannot hold on a sanitizer build of the server")
    config.addinivalue_line("markers", "release_check: repeats a suite or a build; see scripts/release-check")
    config.addinivalue_line("markers", "needs_root(why): skipped without real root")


def pytest_runtest_setup(item):
    if item.get_closest_marker("static_only") and is_sanitized():
        pytest.skip("holds only for the static release binary")
    if marker := item.get_closest_marker("needs_root"):
        require_root(*marker.args)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    """The example clients use urllib, which would send loopback requests to a configured proxy."""
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def network():
    """The test runs in a network namespace of its own, with loopback up."""
    with private_network():
        yield


@pytest.fixture
def machine(network):
    assert BINARY.is_file(), f"{BINARY} is missing: run scripts/build, or set SBX_SERVER"
    with contextlib.closing(Machine()) as booted:
        booted.boot()
        yield booted


@pytest.fixture
def start_server(machine):
    """start_server(mode, **options) gives a running Server. Those of one test share `machine`."""
    with contextlib.ExitStack() as servers:

        def start(mode="dedicated", **options):
            return servers.enter_context(contextlib.closing(Server(machine, mode, **options))).start()

        yield start


@pytest.fixture(params=["dedicated", "pool"])
def mode(request):
    """Runs the test in both modes. To choose: @pytest.mark.parametrize("mode", ["pool"])."""
    return request.param


@pytest.fixture
def server(start_server, mode):
    return start_server(mode)


@pytest.fixture
def box(server):
    return server.box()


@pytest.fixture
def jobs(network, tmp_path, monkeypatch):
    """A stand-in for Hugging Face's Jobs API, which the real client has been pointed at."""
    from support.hugging_face import client_on_stand_in  # The client is slow to import.

    with client_on_stand_in(tmp_path, monkeypatch) as stand_in:
        yield stand_in
