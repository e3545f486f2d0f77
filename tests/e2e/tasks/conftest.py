import os
import shutil

import pytest
from support.machine import CONTAINED
from support.server import require_namespaces, require_root

pytest.register_assert_rewrite("tasks.checks")

from . import image  # noqa: E402


@pytest.fixture
def start_pool(machine, start_server):
    """start_pool(NAME=value, ...) gives a pool on the task image; `options` are those of `start_server`."""
    require_root("pool mode gives each sandbox a uid")
    image.build(machine)

    def start(options=None, **settings):
        env = {"PATH": image.PATH, "SBX_PASS_ENV": "PATH", **settings}
        return start_server("pool", env=env, **(options or {}))

    yield start
    if CONTAINED:
        shutil.rmtree("/testbed")


@pytest.fixture
def pool(start_pool):
    return start_pool()


@pytest.fixture
def private_view():
    """For tests that need a host which can give a private view."""
    require_namespaces("the private view")
    if os.environ.get("SBX_TEST_CAPS"):
        pytest.skip("the private view needs more capabilities than SBX_TEST_CAPS leaves")


@pytest.fixture(params=["shared", "private"])
def view(request):
    """Runs the test in both views."""
    if request.param == "private":
        request.getfixturevalue("private_view")
    return request.param
