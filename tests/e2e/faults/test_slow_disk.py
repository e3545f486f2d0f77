"""A create that takes longer than a timeout of the sandbox's, or of its client's."""

import pytest
from support import wait_until
from support.marks import pool_only
from support.pool import create, homes, listed

from .inject import slow_calls

pytestmark = [pytest.mark.needs_root("it traces the server"), pool_only]

MKDIR = "?mkdir,mkdirat"  # A create makes four directories.


def test_the_time_that_a_create_takes_is_not_idle_time(server):
    with slow_calls(server, MKDIR, 0.8):
        assert server.box(idle_timeout_secs=2).sh("echo ok") == "ok\n"


def test_a_create_whose_client_has_given_up_leaves_nothing(server):
    with slow_calls(server, MKDIR, 0.4):
        with server.client.raw() as impatient:
            impatient.send(server.client.head_bytes("POST", "/v1/sandboxes", headers={"Content-Length": 0}))
        wait_until(lambda: homes(server.machine), "the create to begin")
        wait_until(lambda: not homes(server.machine), "its home to go")
        (kept,) = create(server).ok()["sandboxes"]
    assert list(listed(server)) == [kept["id"]]
