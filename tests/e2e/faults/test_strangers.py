"""A connection that has never sent a valid token cannot keep a place from one that has."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic

import pytest
from support import wait_until
from support.wire import MODES, USABLE_MODES, Caller, is_answered, refusal

LIMIT = 4


def authenticated(caller):
    connection = caller.send(caller.file_request("stat", "."))
    assert connection.answer().status == 200
    return connection


def stranger(caller):
    connection = caller.send(caller.health_request)
    assert connection.answer().status == 200
    return connection


def is_served(caller, connection):
    return connection.send(caller.health_request).answer().status == 200


def pipeline_until_closed(connection, request):
    """Never reads an answer. Gives the seconds until the connection broke."""
    start = monotonic()
    connection.socket.settimeout(None)
    with contextlib.suppress(ConnectionError):
        while True:
            connection.send(request * 100)
    return monotonic() - start


def hang_up(connection):
    with contextlib.suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)
    connection.close()


@pytest.mark.static_only  # It takes some 100,000 answers to fill the buffers.
def test_a_stranger_that_never_reads_is_closed_after_10_s(start_server):
    """All modes at once, because of the wait."""
    callers = [Caller(start_server(mode)) for mode in USABLE_MODES]
    with ThreadPoolExecutor(2 * len(callers)) as threads, contextlib.ExitStack() as opened:

        def stall(connect, caller):
            connection = connect(caller)
            opened.callback(hang_up, connection)
            return threads.submit(pipeline_until_closed, connection, caller.health_request)

        controls = {caller.mode: stall(authenticated, caller) for caller in callers}
        strangers = {caller.mode: stall(stranger, caller) for caller in callers}
        wait(strangers.values(), timeout=25)
        assert [mode for mode, sender in strangers.items() if not sender.done()] == []
        assert min(sender.result() for sender in strangers.values()) > 9
        wait(controls.values(), timeout=1)
        assert [mode for mode, sender in controls.items() if sender.done()] == []


def is_turned_away(connection):
    return connection.answer().status == 503 and connection.at_eof()


@pytest.fixture
def caller(start_server, mode):
    """Of a server that has no connection yet."""
    server = start_server(mode, env={"SBX_MAX_CONNECTIONS": LIMIT})
    made = Caller(server)
    if mode == "pool":
        before = server.descriptors()
        server.client.close()
        wait_until(lambda: server.descriptors() < before, "the create's connection to close")
    return made


@pytest.mark.parametrize("mode", MODES)
def test_at_the_limit_the_oldest_stranger_makes_room(caller):
    with authenticated(caller) as known, stranger(caller) as oldest:
        with stranger(caller) as second, stranger(caller) as third:
            assert not is_answered(oldest, within=0.1)
            with authenticated(caller):
                assert is_turned_away(oldest)
                assert all(is_served(caller, connection) for connection in (known, second, third))


@pytest.mark.parametrize("mode", MODES)
def test_many_silent_connections_keep_nobody_out(caller):
    with authenticated(caller) as known, contextlib.ExitStack() as opened:
        silent = [opened.enter_context(caller.send(b"")) for _ in range(50)]
        with authenticated(caller):
            assert all(is_turned_away(connection) for connection in silent[: 2 - LIMIT])
            assert all(is_served(caller, connection) for connection in (known, *silent[2 - LIMIT :]))


@pytest.mark.parametrize("mode", MODES)
def test_a_wrong_token_leaves_a_connection_a_stranger(caller, mode):
    wrong = caller.file_request("stat", ".").replace(b"Bearer ", b"Bearer x").replace(b"Token: ", b"Token: x")
    with contextlib.ExitStack() as opened:
        for _ in range(LIMIT):
            assert opened.enter_context(caller.send(wrong)).answer().status == (
                401 if mode == "grant" else 403
            )
        authenticated(caller).close()


@pytest.mark.parametrize("mode", MODES)
def test_only_a_server_full_of_authenticated_connections_refuses(caller, mode):
    code = "service_unavailable" if mode == "grant" else "exhausted"
    with contextlib.ExitStack() as opened:
        held = [opened.enter_context(authenticated(caller)) for _ in range(LIMIT)]
        extra = caller.ask(caller.file_request("stat", "."))
        assert all(is_served(caller, connection) for connection in held)
        assert refusal(extra) == (503, code, None)
