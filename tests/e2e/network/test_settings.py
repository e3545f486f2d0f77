"""Where an allowlist can be given, how it is echoed, and when it is refused."""

import json
import re

import pytest
from support.images import add_image, busybox_layer, require_image_host
from support.outside import PRIVATE, PUBLIC
from support.pool import create, listed

from .egress import allow, fetch, pool_kinds, proxy_port

RULES = ["example.test", "*.example.test:443", "*:80", "10.0.0.0/8", "[2001:db8::1]:443", "[fd00::]/8:80"]
BAD_RULES = [
    *(
        "http://example.test",
        "example.test/path",
        "user@example.test",
        "two words",
        "a..test",
        ".example.test",
    ),
    *(
        "example.test:",
        "example.test:0",
        "example.test:65536",
        "example.test:https",
        "example.test:-1",
        ":443",
    ),
    *("*example.test", "www.*.test", "example.*", "**", "*.", "*.*.test", "bücher.test", "a" * 64 + ".test"),
    *("10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1", "[::1", "[fd00::]/129", "[example.test]", "example.test/8"),
]
OLD_KERNEL = {"SBX_MAX_LANDLOCK_ABI": 3, "SBX_MIN_LANDLOCK_ABI": 3}


@pool_kinds
def test_the_rules_are_echoed(site, kind):
    box = site.box(*RULES, kind=kind)
    (entry,) = site.server.client.get("/v1/sandboxes").ok()
    assert box.info["network"] == entry["network"] == box.get("").ok()["network"] == allow(*RULES)


def test_a_bad_rule_is_a_400_that_names_it(site):
    answers = {rule: create(site.server, network=allow("good.test", rule)) for rule in BAD_RULES}
    assert [rule for rule, answer in answers.items() if answer.status != 400] == []
    assert [rule for rule, answer in answers.items() if rule not in answer.error(400)] == []
    assert listed(site.server) == []


def test_a_bad_shape_is_a_400(site):
    shapes = [
        {},
        ["*"],
        "*",
        allow(""),
        allow(443),
        allow(None),
        {"allow": "*"},
        allow("*") | {"deny": ["a.test"]},
    ]
    assert [shape for shape in shapes if create(site.server, network=shape).status != 400] == []
    assert listed(site.server) == []


def test_there_may_be_1024_rules(site):
    rules = [*(f"host-{number}.test" for number in range(1023)), PUBLIC]
    assert site.proxy(*rules).reach(f"{PUBLIC}:443") == PUBLIC
    assert "1024" in create(site.server, network=allow(*rules, "*")).error(400).replace(",", "")


def test_an_image_reaches_what_is_public_by_default(site):
    box = site.server.box(**site.fields("image"))
    assert (box.info["network"], site.server.box().info["network"]) == (allow("*"), "all")
    assert [fetch(box, f"http://{host}/") for host in (PUBLIC, PRIVATE)] == [True, False]


@pool_kinds
def test_commands_find_the_proxy_in_their_environment(site, kind):
    def variables(box):
        return dict(line.split("=", 1) for line in box.sh(["env"]).splitlines())

    box = site.box("*", kind=kind)
    found, port = variables(box), proxy_port(box) if kind == "plain" else 61128
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        assert found[name] == f"http://127.0.0.1:{port}"
    assert (found["NODE_USE_ENV_PROXY"], found["NO_PROXY"]) == ("1", found["no_proxy"])
    if kind == "plain":
        assert found["NO_PROXY"] == ""
    else:
        own_name = box.sh("hostname").split() if kind == "image" else []
        assert {"localhost", "127.0.0.1", "::1", *own_name} <= set(found["NO_PROXY"].split(","))
    overridden = variables(site.box("*", kind=kind, env={"HTTPS_PROXY": "mine", "no_proxy": "a.test"}))
    assert (overridden["HTTPS_PROXY"], overridden["no_proxy"]) == ("mine", "a.test")
    for network in ("all", "none"):
        names = variables(site.box(kind=kind, network=network))
        assert [name for name in names if name.upper().endswith("_PROXY")] == []


def test_a_dedicated_server_reports_its_allowlist(start_server):
    health = start_server(env={"SBX_NETWORK": json.dumps(allow(*RULES))}).client.get("/health").ok()
    assert health["network"] == allow(*RULES) and "network_allowlist" in health["capabilities"]


def test_the_servers_own_proxy_variables_are_neither_used_nor_passed_on(outside, start_server):
    outside.web()
    hosts_proxy = outside.web(3128)
    names = ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy")
    env = dict.fromkeys(names, f"http://{PUBLIC}:3128") | {
        "no_proxy": "*",
        "SBX_NETWORK": json.dumps(allow("*")),
    }
    assert fetch(start_server(env=env).box(), f"http://{PUBLIC}/")
    assert hosts_proxy.seen == []


@pytest.mark.parametrize("variable", ["SBX_NETWORK", "SBX_SANDBOX_DEFAULTS"])
def test_a_pools_default_holds_for_images_too_and_a_create_overrides_it(outside, start_server, variable):
    require_image_host()
    outside.web()
    default = allow(PRIVATE)
    value = default if variable == "SBX_NETWORK" else {"network": default}
    server = start_server("pool", env={variable: json.dumps(value), "SBX_STORE_DIR": "/dev/shm/store"})
    add_image(server, "busybox", busybox_layer())
    for fields in ({}, {"image": "busybox"}):
        box, other = server.box(**fields), server.box(**fields, network=allow(PUBLIC))
        assert (box.info["network"], other.info["network"]) == (default, allow(PUBLIC))
        reached = [fetch(each, f"http://{host}/") for each in (box, other) for host in (PRIVATE, PUBLIC)]
        assert reached == [True, False, False, True]


def test_a_bad_rule_in_a_setting_stops_the_start(start_server):
    bad = allow("www.*.test")
    cases = [("dedicated", "SBX_NETWORK", bad), ("pool", "SBX_NETWORK", bad)]
    for mode, variable, value in [*cases, ("pool", "SBX_SANDBOX_DEFAULTS", {"network": bad})]:
        server = start_server(mode, env={variable: json.dumps(value)}, fails=True)
        assert server.exit_status == 1 and variable in server.log and "www.*.test" in server.log


def test_a_host_that_cannot_enforce_it_refuses(start_server):
    dedicated = start_server(env=OLD_KERNEL | {"SBX_NETWORK": json.dumps(allow("*"))}, fails=True)
    assert dedicated.exit_status == 1 and "Landlock ABI 4" in dedicated.log
    pool = start_server("pool", env=OLD_KERNEL)
    assert "Landlock ABI 4" in create(pool, network=allow("*")).error(400)
    health = pool.client.get("/health").ok()
    assert "network_allowlist" not in health["capabilities"]
    assert "Landlock ABI 4" in health["unavailable"]["network_allowlist"]
    assert create(pool, network="none").status == 200


@pytest.mark.needs_root("the report's second verdict is about pool mode")
def test_check_says_whether_the_host_can_enforce_it(machine):
    def verdicts(**settings):
        done = machine.run(
            ["env", *(f"{name}={value}" for name, value in settings.items()), machine.binary, "check"]
        )
        return re.findall(r"^ +allowlist: (.*)", done.stdout, re.MULTILINE)

    assert verdicts() == ["yes", "yes"]
    dedicated, pool = verdicts(**OLD_KERNEL)
    assert dedicated == pool and pool.startswith("NO") and "Landlock ABI 4" in pool
