"""What one sandbox can take of the proxy, and that it gives it all back."""

import contextlib
import os
import queue
import signal
import socket
import time

import pytest
from faults.inject import keeper_of, kill_and_wait, named
from support import wait_until
from support.outside import OTHER_PUBLIC, PUBLIC, ip
from support.pool import delete
from support.wire import is_answered

from .egress import Proxy, echoes, fetch, greet, outcome, proxy_port, send_from

TARGET = f"{PUBLIC}:443"


@pytest.fixture
def held():
    """held(connection) keeps it open to the end of the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def settled_descriptors(server):
    """Those of a deleted sandbox are closed a moment after the answer."""
    earlier = None
    while (count := server.descriptors()) != earlier:
        earlier = count
        time.sleep(0.1)
    return count


def fill(proxy, held, target=TARGET):
    """Opens tunnels until one is refused with a 503; gives them."""
    tunnels = []
    while (status := held(connection := proxy.ask(target)).answer(head_only=True).status) == 200:
        tunnels.append(connection)
        assert len(tunnels) <= 256
    assert status == 503
    connection.close()
    return tunnels


def test_a_sandbox_has_256_connections(site, held):
    site.outside.listen(7001)
    proxy, neighbour = site.proxy("*"), site.proxy("*")
    first = held(proxy.greeted(TARGET))
    assert len(fill(proxy, held, f"{PUBLIC}:7001")) == 255
    assert neighbour.reach(TARGET) == PUBLIC and echoes(first)
    site.server.client.get("/health").ok()
    first.close()
    wait_until(lambda: proxy.reach(TARGET) == PUBLIC, "the freed connection")


def test_silent_connections_take_no_more_descriptors_than_that(site, held):
    proxy, neighbour = site.proxy("*"), site.proxy("*")
    before = site.server.descriptors()
    for _ in range(400):
        held(proxy.dial())
    assert proxy.reach(TARGET) == PUBLIC  # The oldest silent one makes room.
    wait_until(lambda: site.server.descriptors() - before <= 256 + 16, "the refused to be closed", 5)
    assert neighbour.reach(TARGET) == PUBLIC


@pytest.mark.parametrize("kind", ["plain"])
def test_when_descriptors_run_short_each_sandbox_keeps_16(outside, sandbox, server_options, held):
    server_options["nofile"] = 512
    outside.serve(443, greet)
    greedy, neighbour = Proxy(sandbox(["*"])), Proxy(sandbox(["*"]))
    assert 16 < len(fill(greedy, held)) <= 128
    assert len(fill(neighbour, held)) == 16
    greedy.box.server.client.get("/health").ok()
    assert sandbox("all").sh("echo runs") == "runs\n"


def test_a_slow_name_holds_up_no_other(site, held):
    site.dns.set("slow.test", PUBLIC)
    site.dns.set("quick.test", PUBLIC)
    site.dns.hold("slow.test")
    proxy = site.proxy("*")
    waiting = [held(proxy.ask("slow.test:443")) for _ in range(40)]  # One name, so within the bound.
    wait_until(lambda: site.dns.asked, "the look-up")
    assert proxy.reach("quick.test:443") == PUBLIC
    site.dns.release("slow.test")
    assert [outcome(connection) for connection in waiting] == [PUBLIC] * 40


@contextlib.contextmanager
def all_look_ups_taken(site, proxy, count=32):
    """By clients that have left since."""
    names = [f"slow-{number}.{proxy.box.id}.test" for number in range(count)]
    site.dns.set("quick.test", PUBLIC)
    with contextlib.ExitStack() as holds:
        for name in names:
            site.dns.hold(name)
            holds.callback(site.dns.release, name)
        with contextlib.ExitStack() as clients:
            for name in names:
                clients.enter_context(proxy.ask(f"{name}:443"))
            wait_until(lambda: set(names) <= set(site.dns.asked), "the look-ups", 5)
        yield


def test_a_sandbox_has_32_look_ups_and_the_next_one_waits(site, held):
    proxy, neighbour = site.proxy("*"), site.proxy("*")
    site.dns.set("next.test", PUBLIC)
    with all_look_ups_taken(site, proxy):
        waiting = held(proxy.ask("next.test:443"))
        assert neighbour.reach("quick.test:443") == PUBLIC
        site.server.client.get("/health").ok()
        assert not is_answered(waiting, 0.1) and "next.test" not in site.dns.asked
    assert outcome(waiting) == PUBLIC


def test_an_address_waits_for_no_look_up(site):
    proxy = site.proxy("*")
    with all_look_ups_taken(site, proxy):
        assert proxy.reach(TARGET) == PUBLIC


def test_with_256_look_ups_pending_each_sandbox_keeps_2(site, held):
    site.dns.set("next.test", PUBLIC)
    with contextlib.ExitStack() as greedy:
        for _ in range(8):
            greedy.enter_context(all_look_ups_taken(site, site.proxy("*")))
        neighbour = site.proxy("*")
        assert [neighbour.reach(target) for target in ("quick.test:443", TARGET)] == [PUBLIC] * 2
        neighbour.box.write("file", b"the workers are free")
        with all_look_ups_taken(site, neighbour, 2):
            waiting = held(neighbour.ask("next.test:443"))
            assert not is_answered(waiting, 0.1)
        assert outcome(waiting) == PUBLIC


@pytest.mark.release_check
def test_a_look_up_that_gets_no_turn_in_10_s_is_a_503(site):
    proxy = site.proxy("*")
    with all_look_ups_taken(site, proxy), proxy.ask("quick.test:443") as waiting:
        assert not is_answered(waiting, 9)
        assert outcome(waiting) == 503


@pytest.mark.parametrize("kind", ["plain"])
def test_a_pending_look_up_delays_neither_a_delete_nor_the_stop(outside, sandbox, held):
    outside.dns.hold("slow.test")
    proxy = Proxy(sandbox(["*"]))
    waiting = held(proxy.ask("slow.test:443"))
    wait_until(lambda: outside.dns.asked, "the look-up")
    delete(proxy.box)
    assert waiting.at_eof()
    os.kill(proxy.box.server.pid, signal.SIGTERM)
    assert proxy.box.server.wait(timeout=5) == 0


@pytest.mark.parametrize(("kind", "port"), [("image", 7002), ("view", 7003), ("plain", 7004)])
def test_connections_descriptors_and_the_namespace_end_with_the_sandbox(site, kind, port):
    def links():
        return [name for _, name in socket.if_nameindex()]

    def await_the_end(far):
        with contextlib.suppress(ConnectionResetError):
            far.recv(1)
        ended.put("ended")

    ended = queue.Queue()
    site.outside.serve(port, await_the_end)
    delete(site.proxy("*", kind=kind).box)  # The first of a kind opens what later ones share.
    baseline = settled_descriptors(site.server)
    proxy = site.proxy("*", kind=kind)
    if proxy.holder:  # A veth goes when the namespace of its peer does.
        ip(f"link add witness type veth peer name peer netns {proxy.holder}")
        assert "witness" in links()
    with contextlib.ExitStack() as clients:
        tunnels = [clients.enter_context(proxy.tunnel(f"{PUBLIC}:{port}")) for _ in range(20)]
        silent = clients.enter_context(proxy.dial())
        assert site.server.descriptors() > baseline + len(tunnels)
        delete(proxy.box)
        assert all(connection.at_eof() for connection in [*tunnels, silent])
    assert [ended.get(timeout=5) for _ in tunnels] == ["ended"] * 20
    proxy.box.close()
    wait_until(lambda: site.server.descriptors() <= baseline, "the descriptors to be closed", 5)
    wait_until(lambda: "witness" not in links(), "the namespace to go")
    if not proxy.holder:
        with pytest.raises(ConnectionRefusedError):
            proxy.dial()


def test_finished_connections_leave_no_descriptor(site):
    proxy = site.proxy("*")
    baseline = settled_descriptors(site.server)
    for _ in range(30):
        assert [proxy.reach(each) for each in (TARGET, f"{PUBLIC}:444", "missing.test:1")] == [
            PUBLIC,
            502,
            502,
        ]
        assert proxy.get(f"http://{PUBLIC}/").status == 200
        proxy.ask(TARGET).close()
    wait_until(lambda: site.server.descriptors() <= baseline, "the descriptors to be closed", 5)


def test_a_new_keeper_has_the_same_allowlist(outside, sandbox):
    outside.web()
    box = sandbox([PUBLIC])
    box.spawn(["sleep", "300"])
    kill_and_wait(box.server, [keeper_of(box.server, "sleep 300")])
    assert [fetch(box, f"http://{host}/") for host in (PUBLIC, OTHER_PUBLIC)] == [True, False]
    with outside.capture() as packets:
        assert "ok" not in send_from(box, f"tcp {PUBLIC} 80", f"tcp {PUBLIC} {proxy_port(box)}").values()
    assert packets == []


@pytest.mark.parametrize("kind", ["dedicated"])
def test_a_command_that_outlives_its_keeper_gets_no_socket(outside, sandbox):
    box = sandbox([PUBLIC])
    near, far = (f"tcp {host} {proxy_port(box)}" for host in ("127.0.0.1", PUBLIC))
    assert send_from(box, near) == {near: "ok"}
    script = f"mkfifo go; cat go; ./send '{near}' '{far}'"
    with outside.capture() as packets, box.start(script, timeout=10) as command:
        wait_until(lambda: box.path("go").exists(), "the command")
        kill_and_wait(box.server, named(box.server, "sbx-keeper"))
        box.path("go").write_text("")
        assert command.result().stdout.split() == ["ENOSYS"] * 2
    assert packets == []
