import sys

import pytest
from support.machine import CONTAINED, SYSTEM_PATH
from support.server import require_root

from .backend import Backend
from .probing import require_private_view


@pytest.fixture(params=["root", "ordinary"])
def user(request):
    """Runs the test against a server that is root, and one that is an ordinary user with no capabilities."""
    return request.param


@pytest.fixture
def python_prefix(machine):
    """A Python installation outside the system directories, where any user can reach it."""
    if CONTAINED:
        return sys.prefix
    prefix = f"{machine.scratch}/python"
    machine.sh(f"mkdir {prefix}; mount -n --bind '{sys.prefix}' {prefix}")
    return prefix


@pytest.fixture
def launch(start_server, user, python_prefix):
    """launch(settings, **options) gives the Server; the options are those of `start_server`."""

    def start(settings=None, **options):
        env = {"PATH": f"{python_prefix}/bin:{SYSTEM_PATH}", **(settings or {})}
        options = {"ordinary_user": user == "ordinary", **options}
        if not options["ordinary_user"]:
            require_root("a root server gives its runs another uid")
        return start_server("grant", env=env, **options)

    return start


@pytest.fixture
def serve(launch):
    """serve(NAME=value, ...) gives a Backend of a server with these settings."""
    return lambda **settings: Backend(launch(settings))


@pytest.fixture
def backend(serve):
    return serve()


@pytest.fixture
def isolate(launch, python_prefix):
    """Gives a backend whose runs have that isolation mode, or `process` with Landlock held to that ABI."""

    def start(isolation, more_path="", **options):
        if isolation == "container":
            require_private_view()
        name = "SANDBOX_ISOLATION_DEFAULT" if isinstance(isolation, str) else "SBX_MAX_LANDLOCK_ABI"
        path = f"{python_prefix}/bin:{SYSTEM_PATH}:{more_path}".rstrip(":")
        settings = {name: isolation, "PATH": path, "SANDBOX_AUTH_SECRET_PREVIOUS": "the-previous-secret"}
        flags = ["--allow-unconfined"] if isolation in range(6) else []
        return Backend(launch(settings, flags=flags, **options))

    return start
