"""Changing the allowlist of a live sandbox."""

import pytest
from support import wait_until
from support.outside import OTHER_PUBLIC, PUBLIC

from .egress import Proxy, allow, denied, echoes, fetch, fork, patch, pool_kinds, request, send_from


def reached(box):
    return [host for host in (PUBLIC, OTHER_PUBLIC) if fetch(box, f"http://{host}/")]


@pool_kinds
def test_the_new_rules_hold_at_once_and_none_can_be_undone(site, kind):
    box = site.box(PUBLIC, kind=kind)
    assert reached(box) == [PUBLIC]
    for network, hosts in [(allow(OTHER_PUBLIC), [OTHER_PUBLIC]), ("none", []), (allow(PUBLIC), [PUBLIC])]:
        answer, shown = patch(box, network).ok(), box.get("").ok()
        assert answer.keys() == shown.keys() and answer["network"] == shown["network"] == network
        assert site.server.client.get("/v1/sandboxes").ok()[0]["network"] == network
        assert reached(box) == hosts


@pool_kinds
def test_a_change_before_the_first_command_holds(site, kind):
    box = site.box(PUBLIC, kind=kind)
    patch(box, "none").ok()
    with site.outside.capture() as packets:
        assert reached(box) == [] and "ok" not in send_from(box, f"tcp {PUBLIC} 80").values()
    assert packets == []
    patch(box, allow(OTHER_PUBLIC)).ok()
    assert reached(box) == [OTHER_PUBLIC]


@pytest.mark.parametrize("kind", ["image", "plain"])
@pytest.mark.parametrize("network", ["none", allow(PUBLIC)], ids=["none", "the same"])
def test_open_connections_are_closed_and_commands_and_neighbours_go_on(site, kind, network):
    proxy, neighbour = site.proxy(PUBLIC, kind=kind), site.proxy(PUBLIC, kind=kind)
    with (
        proxy.box.start("read line; echo $line", keep_stdin=True) as command,
        proxy.greeted(f"{PUBLIC}:443") as tunnel,
        proxy.dial() as download,
        neighbour.greeted(f"{PUBLIC}:443") as others,
    ):
        download.send(request(f"http://{PUBLIC}/hold")).answer(head_only=True)
        assert download.chunk() == b"x"
        patch(proxy.box, network).ok()
        assert tunnel.at_eof() and download.at_eof() and echoes(others)
        proxy.box.post(f"/processes/{next(command)['id']}/stdin", body="alive\n").ok()
        assert command.result().stdout == "alive\n"


def test_a_request_that_waits_for_its_name_does_not_outlive_the_old_rules(site):
    site.dns.set("slow.test", PUBLIC)
    site.dns.hold("slow.test")
    proxy = site.proxy("slow.test")
    with site.outside.capture() as packets, proxy.ask("slow.test:443") as waiting:
        wait_until(lambda: site.dns.asked, "the look-up")
        patch(proxy.box, allow("slow.test:8000")).ok()
        site.dns.release("slow.test")
        assert waiting.at_eof()
        assert proxy.reach("slow.test:8000") == PUBLIC
    assert {packet.port for packet in packets} == {53, 8000}


def test_only_the_host_token_changes_it(site):
    box, sibling = site.box(PUBLIC), site.box()
    for token in (box.token, sibling.token, "wrong", None):
        answer = box.with_token(token).request("PATCH", "", json={"network": allow("*")})
        assert answer.status == 403
    assert reached(box) == [PUBLIC]
    patch(box, allow("*")).ok()
    assert reached(box) == [PUBLIC, OTHER_PUBLIC]


def test_a_refused_change_changes_nothing(site):
    box, host = site.box(PUBLIC), site.server.client
    proxy = Proxy(box)
    assert proxy.reach("other.test:443") == 403
    with proxy.greeted(f"{PUBLIC}:443") as tunnel:
        assert "www.*.test" in patch(box, allow("*", "www.*.test")).error(400)
        for network in ("all", "off", {}, ["*"]):
            assert "network" in patch(box, network).error(400)
        for body in ("{", "[]", '{"network":"none","max_procs":5}'):
            assert host.request("PATCH", box.prefix, body=body).status == 400, body
        assert host.request("PATCH", f"/v1/sandboxes/{'0' * 16}", json={"network": "none"}).status == 404
        patch(box, None).ok()  # Null means absent.
        assert echoes(tunnel)
    assert (box.get("").ok()["network"], denied(box)) == (allow(PUBLIC), ["other.test:443"])


@pool_kinds
@pytest.mark.parametrize(("made", "other"), [("all", "none"), ("none", "all")])
def test_all_and_none_are_for_life(site, kind, made, other):
    box = site.box(kind=kind, network=made)
    assert [patch(box, network).status for network in (other, allow("*"), made)] == [400, 400, 200]
    assert box.get("").ok()["network"] == made
    assert fetch(box, f"http://{PUBLIC}/") == (made == "all")


@pool_kinds
def test_a_fork_gets_the_network_that_its_source_has_then(site, kind):
    source = site.box(PUBLIC, kind=kind)
    before = fork(source)
    patch(source, allow(OTHER_PUBLIC)).ok()
    after, given = fork(source), fork(source, network=allow("*"))
    patch(source, "none").ok()
    copies = [before, after, given, fork(source)]
    assert [box.info["network"] for box in copies] == [allow(PUBLIC), allow(OTHER_PUBLIC), allow("*"), "none"]
    assert [reached(box) for box in copies] == [[PUBLIC], [OTHER_PUBLIC], [PUBLIC, OTHER_PUBLIC], []]
    assert denied(before) == [f"{OTHER_PUBLIC}:80"]
