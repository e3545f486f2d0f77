"""What each kind of rule allows, and what no rule does."""

import ipaddress

import pytest
from support.outside import LINK_LOCAL, OTHER_PUBLIC, OWN, OWN_V6, PRIVATE, PRIVATE_V6, PUBLIC, PUBLIC_V6, ip
from support.wire import refusal

from .egress import Proxy, denied, local_listener

NAMES = {
    "example.test": PUBLIC,
    "www.example.test": PUBLIC,
    "a.b.example.test": OTHER_PUBLIC,
    "badexample.test": PUBLIC,
    "example.test.other.test": PUBLIC,
    "six.example.test": PUBLIC_V6,
    "private.example.test": PRIVATE,
    "private6.example.test": PRIVATE_V6,
    "mapped.example.test": f"::ffff:{PRIVATE}",
    "link.example.test": LINK_LOCAL,
    "own.example.test": OWN,
    "own6.example.test": OWN_V6,
    "loop.example.test": "127.0.0.1",
    "loop6.example.test": "::1",
    "zero.example.test": "0.0.0.0",
}

# Rules, and what a CONNECT to each target then comes to.
CASES = {
    "": {"example.test:443": 403, f"{PUBLIC}:443": 403},
    "example.test": {
        "example.test:443": PUBLIC,
        "example.test:8000": PUBLIC,
        "EXAMPLE.Test:443": PUBLIC,
        "example.test.:443": PUBLIC,
        "www.example.test:443": 403,
        "badexample.test:443": 403,
        "example.test.other.test:443": 403,
        f"{PUBLIC}:443": 403,
    },
    "Example.TEST.:443": {"example.test:443": PUBLIC, "example.test:8000": 403},
    "example.test:443 www.example.test:8000": {
        "www.example.test:8000": PUBLIC,
        "www.example.test:443": 403,
        "example.test:8000": 403,
    },
    "private.example.test private6.example.test": {
        "private.example.test:443": PRIVATE,
        "private6.example.test:443": PRIVATE_V6,
        f"{PRIVATE}:443": 403,
    },
    "link.example.test": {"link.example.test:443": 403},
    f"link.example.test {LINK_LOCAL}:443": {
        "link.example.test:443": LINK_LOCAL,
        "link.example.test:8000": 403,
    },
    "*.example.test": {
        "www.example.test:443": PUBLIC,
        "A.B.Example.Test.:8000": OTHER_PUBLIC,
        "six.example.test:443": PUBLIC_V6,
        "example.test:443": 403,
        "badexample.test:443": 403,
        "example.test.other.test:443": 403,
    },
    "*.EXAMPLE.test.:8000": {"www.example.test:8000": PUBLIC, "www.example.test:443": 403},
    "*": {
        "example.test:443": PUBLIC,
        f"{PUBLIC}:8000": PUBLIC,
        f"[{PUBLIC_V6}]:443": PUBLIC_V6,
        f"{PRIVATE}:443": 403,
        f"[{PRIVATE_V6}]:443": 403,
        f"{LINK_LOCAL}:443": 403,
    },
    "*:443": {"example.test:443": PUBLIC, "example.test:8000": 403, f"{PUBLIC}:8000": 403},
    PUBLIC: {f"{PUBLIC}:443": PUBLIC, f"{OTHER_PUBLIC}:443": 403, "example.test:443": 403},
    "192.0.2.128/25:443": {
        f"{OTHER_PUBLIC}:443": OTHER_PUBLIC,
        f"{OTHER_PUBLIC}:8000": 403,
        f"{PUBLIC}:443": 403,
    },
    "10.0.0.0/8": {f"{PRIVATE}:443": PRIVATE, "private.example.test:443": 403, f"{PUBLIC}:443": 403},
    LINK_LOCAL: {f"{LINK_LOCAL}:443": LINK_LOCAL, "link.example.test:443": 403},
    f"[{PUBLIC_V6}]:443": {"[2001:DB8:0::0010]:443": PUBLIC_V6, f"[{PUBLIC_V6}]:8000": 403},
    "[fd00::]/8:8000": {
        f"[{PRIVATE_V6}]:8000": PRIVATE_V6,
        f"[{PRIVATE_V6}]:443": 403,
        f"[{PUBLIC_V6}]:8000": 403,
    },
}


@pytest.fixture(autouse=True)
def _names(site):
    for name, address in NAMES.items():
        site.dns.set(name, address)


def outcomes(proxy, targets):
    return {target: proxy.reach(target) for target in targets}


def statuses(proxy, targets):
    """For targets that do not greet."""
    found = {}
    for target in targets:
        with proxy.ask(target) as connection:
            found[target] = connection.answer(head_only=True).status
    return found


@pytest.mark.parametrize("rules", CASES)
def test_a_rule_allows_what_it_names_and_no_more(site, rules):
    assert outcomes(site.proxy(*rules.split()), CASES[rules]) == CASES[rules]


def test_plain_http_is_judged_by_the_same_rules(site):
    proxy = site.proxy("example.test:80", "www.example.test:443", "*.example.test:80")
    hosts = {"Example.Test.": 200, "example.test:80": 200, "example.test:8000": 403, "badexample.test": 403}
    hosts |= {"private.example.test": 403, PUBLIC: 403}
    assert {host: proxy.get(f"http://{host}/").status for host in hosts} == hosts


@pytest.mark.parametrize("rule", ["*", "*.example.test"])
def test_a_wildcard_reaches_no_private_or_link_local_address(site, rule):
    names = [f"{label}.example.test" for label in ("private", "private6", "mapped", "link")]
    targets = [f"{name}:443" for name in names]
    proxy = site.proxy(rule)
    with site.outside.capture() as packets:
        assert outcomes(proxy, targets) == dict.fromkeys(targets, 403)
    assert {(packet.protocol, packet.port) for packet in packets} == {("udp", 53)}
    named = site.proxy(*names, LINK_LOCAL)
    assert list(outcomes(named, targets).values()) == [PRIVATE, PRIVATE_V6, PRIVATE, LINK_LOCAL]


def test_the_host_itself_is_not_public(site):
    names = [f"{label}.example.test" for label in ("own", "own6", "loop", "loop6", "zero")]
    hosts = [*names, "localhost", OWN, f"[{OWN_V6}]", "127.0.0.1", "0x7f.1", "0.0.0.0", "[::1]", "[::]"]
    with local_listener() as listener:
        targets = [f"{host}:{listener.getsockname()[1]}" for host in hosts]
        assert statuses(site.proxy("*"), targets) == dict.fromkeys(targets, 403)
        by_name = statuses(site.proxy(*names, "localhost"), targets[:6])
        assert list(by_name.values()) == [200, 200, 403, 403, 403, 403]
        by_address = site.proxy(*names, "localhost", "0.0.0.0/0", "[::]/0")
        assert statuses(by_address, targets) == dict.fromkeys(targets, 200)


def test_an_address_that_the_host_gains_later_is_its_own_too(site):
    proxy, gained = site.proxy("*"), "192.0.2.2"
    assert proxy.reach(f"{PUBLIC}:443") == PUBLIC
    ip(f"address add {gained}/32 dev near")
    with local_listener() as listener:
        target = f"{gained}:{listener.getsockname()[1]}"
        assert [statuses(each, [target])[target] for each in (proxy, site.proxy(gained))] == [403, 200]


@pytest.mark.parametrize("second", [PRIVATE, LINK_LOCAL, OWN, "127.0.0.1"])
def test_a_name_that_resolves_differently_the_second_time_gains_nothing(site, second):
    site.dns.set("turning.test", PUBLIC, second)
    proxy = site.proxy("*")
    assert [proxy.reach("turning.test:443") for _ in range(2)] == [PUBLIC, 403]


def test_of_several_addresses_only_the_allowed_ones_are_tried(site):
    site.dns.set("mixed.test", [PRIVATE, LINK_LOCAL, PRIVATE_V6, PUBLIC])
    proxy = site.proxy("*")
    with site.outside.capture() as packets:
        assert [proxy.reach(f"mixed.test:{port}") for port in (443, 444)] == [PUBLIC, 502]
    assert {packet.destination for packet in packets if packet.protocol == "tcp"} == {PUBLIC}


def test_the_next_address_is_tried_when_one_refuses(site):
    site.dns.set("pair.test", [PUBLIC, PUBLIC_V6, OTHER_PUBLIC])
    site.outside.serve(7001, lambda connection: connection.sendall(b"third\n"), OTHER_PUBLIC)
    assert site.proxy("pair.test").reach("pair.test:7001") == "third"


def test_every_spelling_of_an_address_is_judged_as_that_address(site):
    number = int(ipaddress.ip_address(PRIVATE))
    embedding = [f"::{PRIVATE}", f"64:ff9b::{PRIVATE}", "2002:a09:a::1"]
    with site.outside.entered():
        ip("\n".join(f"address add {address}/128 dev far nodad" for address in embedding))
    hosts = [number, hex(number), "012.011.0.012", "0xA.9.10", "10.589834", f"{PRIVATE}."]
    hosts += [f"[{address}]" for address in (f"::ffff:{PRIVATE}", "::FFFF:a09:a", *embedding)]
    targets = [f"{host}:443" for host in hosts]
    public_only = site.proxy("*")
    with site.outside.capture() as packets:
        assert statuses(public_only, targets) == dict.fromkeys(targets, 403)
    assert packets == []
    assert statuses(site.proxy(PRIVATE), targets) == dict.fromkeys(targets, 200)
    assert site.dns.asked == []


def test_a_name_that_no_rule_matches_is_never_looked_up(site):
    proxy = site.proxy("example.test:443", "*.b.example.test", "0.0.0.0/0")
    with site.outside.capture() as packets:
        assert [proxy.reach(target) for target in ("www.example.test:443", "example.test:8000")] == [403, 403]
        assert proxy.get("http://secret.other.test/").status == 403
    assert (packets, site.dns.asked) == ([], [])
    assert proxy.reach("example.test:443") == PUBLIC
    assert set(site.dns.asked) == {"example.test"}


def test_a_malformed_target_cannot_pass_for_an_allowed_one(site):
    proxy = site.proxy("*.example.test")
    tail = ".example.test:443"
    targets = [f"other.test{mark}{tail}" for mark in ("\0", "%00", "/", "#", "?", "\\", ":443@www", ".")]
    targets += [
        tail,
        f"{'a' * 300}{tail}",
        "www.example.test:65979",
        "www.example.test:0",
        "www.example.test:-1",
    ]
    with site.outside.capture() as packets:
        found = statuses(proxy, targets)
    assert {target: status for target, status in found.items() if status not in (400, 403)} == {}
    assert packets == []
    assert proxy.reach(f"www{tail}") == PUBLIC


@pytest.mark.parametrize("kind", ["plain", "image"])
def test_the_servers_port_and_its_proxies_are_never_reachable(site, kind):
    proxy = site.proxy("0.0.0.0/0", "[::]/0", "localhost", "own.example.test", kind=kind)
    sibling = site.proxy("*")
    loopback = ["127.0.0.1", "0.0.0.0", "localhost", "[::ffff:127.0.0.1]", "2130706433"]
    hosts = [*loopback, "127.8.8.8", "[::1]", "[::]", OWN, f"[{OWN_V6}]", "own.example.test"]
    ports = [sibling.port, proxy.port] if kind == "plain" else [sibling.port]
    closed = [f"{host}:{site.server.port}" for host in hosts]
    closed += [f"{host}:{port}" for host in loopback for port in ports]
    assert statuses(proxy, closed) == dict.fromkeys(closed, 403)
    assert proxy.get(f"http://127.0.0.1:{site.server.port}/health").status == 403
    with local_listener() as listener:
        others = [f"{host}:{listener.getsockname()[1]}" for host in hosts]
        assert statuses(proxy, others) == dict.fromkeys(others, 200)


def test_a_far_host_may_use_the_servers_port_number(site):
    site.outside.serve(site.server.port, lambda connection: connection.sendall(b"far\n"))
    assert site.proxy("*").reach(f"{PUBLIC}:{site.server.port}") == "far"


def test_a_refusal_names_the_host_and_the_last_twenty_are_kept(site):
    box, neighbour = site.box("example.test", "*.example.test"), site.box()
    proxy = Proxy(box)
    assert denied(box) == []
    answer = proxy.get("http://other.test/path?secret")
    assert refusal(answer)[:2] == (403, "network_denied") and "other.test" in answer.error(403)
    targets = [f"[{PRIVATE_V6}]:443", "private.example.test:443"]
    assert list(outcomes(proxy, [*targets, "example.test:443", "example.test:444"]).values())[2:] == [
        PUBLIC,
        502,
    ]
    assert denied(box) == ["other.test:80", *targets]
    targets = [f"host-{number}.test:443" for number in range(25)]
    outcomes(proxy, targets)
    assert (denied(box), denied(neighbour)) == (targets[5:], [])
