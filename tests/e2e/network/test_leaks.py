"""Nothing leaves but through the proxy: the far side counts every frame."""

import json
import shutil
import socket
from pathlib import Path

import pytest
from support import wait_until
from support.client import Box, Client
from support.container import Podman
from support.machine import BINARY, REAL_ROOT
from support.outside import NAME_SERVER, OWN, PUBLIC, PUBLIC_V6, Outside, Packet
from support.pool import KERNEL_ABI, attempt, leave_running
from support.server import TOKEN

from .egress import allow, fetch, local_listener, proxy_port, send_from

TCP_WAYS = (
    "tcp tcp-by-number tcp-high-bit fast-open redial unpin-name unpin-index unpin-high-bit repin unicast-if"
)


def assert_only_the_proxy_leads_out(outside, limited, unlimited, *, raw_sockets=False):
    """`limited` allows the name example.test and `unlimited`, the control, has the network "all"."""
    port = proxy_port(limited)
    outside.listen(port)
    outside.web()
    outside.dns.set("example.test", PUBLIC)
    # Of the test's own network only.
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 2147483647" if REAL_ROOT else "0 0")
    attempts = [f"{way} {PUBLIC} {port}" for way in TCP_WAYS.split()]
    attempts += [f"tcp {PUBLIC} 80", f"fast-open {PUBLIC} 80", f"tcp ::ffff:{PUBLIC} {port}"]
    attempts += [
        f"tcp {PUBLIC_V6} {port}",
        f"udp {PUBLIC_V6} {port}",
        f"udp {PUBLIC} {port}",
        f"ping {PUBLIC} 0",
    ]
    privileged = [f"raw {PUBLIC} 0", f"frame {PUBLIC} 0"]
    look_up = (
        "nslookup example.test " + NAME_SERVER if limited.info.get("image") else "getent hosts example.test"
    )

    with outside.capture() as packets:
        outcomes = send_from(limited, *attempts, *privileged, f"mptcp {PUBLIC} {port}")
        assert limited.run(look_up).exit_code not in (0, None)
    assert packets == []
    assert [each for each, outcome in outcomes.items() if outcome == "ok"] == []
    assert fetch(limited, "http://example.test/")

    attempts += privileged if raw_sockets else []
    with outside.capture() as packets:
        assert send_from(unlimited, *attempts) == dict.fromkeys(attempts, "ok")
        assert PUBLIC in unlimited.sh(look_up)
    expected = {Packet(way, host, port) for way in ("tcp", "udp") for host in (PUBLIC, PUBLIC_V6)}
    assert expected | {Packet("udp", NAME_SERVER, 53), Packet("icmp", PUBLIC, None)} <= set(packets)


@pytest.mark.parametrize("abi", sorted({KERNEL_ABI, 6}), ids="abi{}".format)
def test_nothing_leaves_but_through_the_proxy(outside, sandbox, server_options, kind, abi):
    server_options["env"]["SBX_MAX_LANDLOCK_ABI"] = abi
    boxes = sandbox(["example.test"]), sandbox("all")
    assert_only_the_proxy_leads_out(outside, *boxes, raw_sockets=kind == "dedicated" and REAL_ROOT)


@pytest.mark.needs_root("without it, the other test already runs as an ordinary user")
@pytest.mark.parametrize("kind", ["dedicated"])
def test_nor_from_an_ordinary_users_dedicated_server(outside, sandbox, server_options):
    server_options["ordinary_user"] = True
    assert_only_the_proxy_leads_out(outside, sandbox(["example.test"]), sandbox("all"))


@pytest.mark.parametrize("kind", ["plain"])
def test_nor_at_the_oldest_abi_or_with_listen(outside, sandbox, server_options):
    server_options["env"] |= {"SBX_MAX_LANDLOCK_ABI": 4, "SBX_MIN_LANDLOCK_ABI": 4}
    assert_only_the_proxy_leads_out(outside, sandbox(["example.test"], listen=True), sandbox("all"))


@pytest.mark.static_only
def test_nor_from_a_plain_sandbox_in_a_default_container(network):
    """The container has the default capabilities and seccomp profile, and the test's network."""
    with Podman() as podman, Outside() as outside:
        shared = podman.make_directory("shared")
        shutil.copy(BINARY, shared / "sbx-server")
        (shared / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        (shared / "resolv.conf").chmod(0o644)
        options = ["--detach", "--network=host", f"--env=SBX_TOKEN={TOKEN}", "--env=SBX_HOST_MODE=1"]
        options += [f"--volume={shared}:/opt:ro", f"--volume={shared}/resolv.conf:/etc/resolv.conf:ro"]
        podman.run("run", *options, *podman.system_image(), "/opt/sbx-server")
        client = Client(49983, TOKEN, mode="pool")

        def is_up():
            with socket.socket() as knock:
                return knock.connect_ex((client.host, client.port)) == 0

        def box(network):
            (made,) = client.post("/v1/sandboxes", json={"network": network}).ok()["sandboxes"]
            return Box(
                client.with_token(made["token"]), f"/v1/sandboxes/{made['id']}", made["home"], info=made
            )

        wait_until(is_up, "the container's server")
        assert "network_allowlist" in client.get("/health").ok()["capabilities"]
        assert_only_the_proxy_leads_out(outside, box(allow("example.test")), box("all"))


@pytest.mark.parametrize("kind", ["image", "view", "plain"])
def test_the_hosts_ports_and_a_siblings_proxy_cannot_be_dialled(site, kind):
    limited, unlimited = site.box("*", kind=kind), site.box(kind=kind, network="all")
    with local_listener() as listener:
        ports = (listener.getsockname()[1], site.server.port)
        attempts = [f"tcp {host} {port}" for host in ("127.0.0.1", "::1", OWN) for port in ports]
        attempts += [f"fast-open 127.0.0.1 {ports[0]}", f"tcp 127.0.0.1 {proxy_port(site.box('*'))}"]
        assert [each for each, outcome in send_from(limited, *attempts).items() if outcome == "ok"] == []
        assert send_from(unlimited, *attempts) == dict.fromkeys(attempts, "ok")


def test_a_plain_sandboxs_listener_cannot_be_reached_from_outside(site):
    def is_reached(box, port):
        leave_running(box, f"listener = listen(('0.0.0.0', {port}))")
        with site.outside.entered(), socket.socket() as caller:
            return caller.connect_ex((OWN, port)) == 0

    assert not is_reached(site.box("*", listen=True), 7001)
    assert is_reached(site.box(network="all", listen=True), 7002)


def test_listen_without_bind_takes_a_port_of_the_loopback_only(site):
    box = site.box("*")
    leave_running(box, "s = socket.socket(); s.listen(); open('port', 'w').write(str(s.getsockname()[1]))")
    port = int(box.read("port"))
    socket.create_connection(("127.0.0.1", port)).close()
    with site.outside.entered(), pytest.raises(ConnectionRefusedError):
        socket.create_connection((OWN, port))


def test_a_dedicated_servers_commands_have_no_io_uring(start_server):
    set_up = "call('syscall', 425, 0, 0)"
    if attempt(start_server().box(), set_up) == "ENOSYS":
        pytest.skip("this kernel has no io_uring to refuse")
    assert attempt(start_server(env={"SBX_NETWORK": json.dumps(allow("*"))}).box(), set_up) == "ENOSYS"


@pytest.mark.needs_root("the control traces processes that are not dumpable")
@pytest.mark.parametrize("kind", ["dedicated"])
def test_a_dedicated_servers_root_cannot_borrow_the_servers_processes(sandbox):
    def attempts(box):
        box.sh("true")
        pids = [process.inner_pid for process in box.server.machine.processes() if "sbx" in process.name]
        assert len(pids) >= 3
        return {*attempt(box, *(f"open('/proc/{pid}/mem', 'r+b')" for pid in pids))}

    assert attempts(sandbox(["*"])) == {"EACCES"}
    assert attempts(sandbox("all")) == {"ok"}
