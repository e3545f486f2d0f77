"""The OpenAPI document is valid, and its schemas are strict enough to catch a wrong answer."""

import json
import re
from email.message import Message

import openapi_spec_validator
import pytest
from images.registry import Registry
from support import images
from support.client import Answer
from support.openapi import DOCUMENT, check_answer, validate

MODES = list(DOCUMENT["x-modes"])


def test_the_source_document_is_valid():
    openapi_spec_validator.validate(DOCUMENT, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    used = {name for mode in DOCUMENT["x-modes"].values() for name in mode["paths"].values()}
    assert used == set(DOCUMENT["components"]["pathItems"])


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_serves_a_valid_document_of_its_own_routes(server):
    served = server.client.get("/openapi.json").ok()
    openapi_spec_validator.validate(served, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    source = DOCUMENT["x-modes"][server.mode]
    assert (set(served["paths"]), served["security"]) == (set(source["paths"]), source["security"])
    assert "x-modes" not in served and "pathItems" not in served["components"]
    health = server.client.get("/healthz" if server.mode == "grant" else "/health").ok()
    assert served["info"]["version"] == health["version"]
    for path, item in served["paths"].items():
        names = [p.get("name") or p["$ref"].rpartition("/")[2] for p in item.get("parameters", [])]
        assert set(re.findall(r"\{(\w+)\}", path)) <= set(names), path


def test_every_documented_exec_field_is_accepted(start_server):
    request = {
        "cmd": "true",
        "shell": True,
        "env": {"A": 1},
        "cwd": "/",
        "timeout": 30,
        "grace": 1,
        "stdin": "",
        "keep_stdin": True,
        "pty": {"rows": 24, "cols": 80},
        "background": False,
        "tag": "all",
        "id": "all",
        "stream": False,
        "max_output_bytes": 10,
        "encoding": "base64",
        "merge_stderr": True,
        "session": "main",
        "user": None,
    }
    schema = DOCUMENT["components"]["schemas"]["ExecRequest"]
    assert set(request) == set(schema["properties"])
    validate(request | {"user": "root"}, schema)
    assert start_server().box().post("/exec", json=request).ok()["exit_code"] == 0


def test_the_answers_of_pool_management_fit(start_server):
    server = start_server("pool")
    box = server.box(idle_timeout_secs=600, read_paths=["/usr"])
    for answer in (
        server.client.get("/health"),
        server.client.with_token(None).get("/health"),
        server.client.get("/v1/sandboxes"),
        server.client.get(f"{box.prefix}/token"),
        box.get(""),
        box.delete(""),
        server.client.delete("/v1/sandboxes"),
    ):
        answer.ok()
        check_answer(answer)


def test_the_answers_about_the_network_fit(start_server):
    network = {"allow": ["example.org:443"]}
    server = start_server("pool", env={"SBX_NETWORK": json.dumps(network)})
    box = server.box()
    box.run("curl http://refused.test/")
    health, described = server.client.get("/health"), box.get("")
    assert health.ok()["network"] == described.ok()["network"] == network
    assert {"network_allowlist", "links"} <= set(health.ok()["capabilities"])
    assert described.ok()["usage"]["denied"] == ["refused.test:80"]
    for answer in (
        health,
        described,
        server.client.get("/v1/sandboxes"),
        server.client.request("PATCH", box.prefix, json={"network": {"allow": []}}),
        server.client.request("PATCH", box.prefix, json={"network": "none"}),
    ):
        answer.ok()
        check_answer(answer)


def test_a_link_fits_and_takes_the_documented_range(box):
    (ttl,) = DOCUMENT["components"]["pathItems"]["link"]["get"]["parameters"]
    low, high = ttl["schema"]["minimum"], ttl["schema"]["maximum"]
    for seconds, status in ((low - 1, 400), (low, 200), (high, 200), (high + 1, 400)):
        answer = box.get("/ports/8000/link", params={"ttl": seconds})
        assert answer.status == status, (seconds, answer.body)
        check_answer(answer)


def test_the_answers_about_images_fit(start_server):
    images.require_image_host()
    server = start_server("pool")
    added = images.put_image(server, "busybox", images.busybox_layer())
    created = server.client.post("/v1/sandboxes", json={"image": "busybox"})
    box = server.attach(*created.ok()["sandboxes"])
    box.sh("touch /added /etc/passwd; rm /bin/vi")
    for answer in (
        added,
        created,
        box.get(""),
        box.get("/changes"),
        box.get("/changes", params={"limit": 1}),
        images.snapshot(box, "later"),
        server.client.get("/v1/images"),
        images.delete_image(server, "later"),
    ):
        answer.ok()
        check_answer(answer)


def test_the_lines_of_a_pull_fit(start_server, machine):
    images.require_image_host()
    client, registry = start_server("pool").client, Registry(machine)
    source = registry.push("small", images.oci_archive([images.tar(images.file("file"))]))
    for suffix, key in (("", "id"), ("-missing", "error")):
        answer = client.post("/v1/images", params={"name": "small", "source": source + suffix})
        assert key in answer.events()[-1]
        check_answer(answer)


def test_the_answers_of_grant_mode_fit(start_server):
    client = start_server("grant", env={"SANDBOX_AUTH_ENABLED": "false", "SANDBOX_AUTH_SECRET": None}).client
    for status, path, body in (
        (200, "/v1/exec", {"argv": ["true"]}),
        (200, "/v1/exec/stream", {"argv": ["true"]}),
        (200, "/v1/file/write", {"path": "file", "content_b64": "aGk"}),
        (200, "/v1/file/read", {"path": "file"}),
        (200, "/v1/file/stat", {"path": "file"}),
        (200, "/v1/file/list", {}),
        (404, "/v1/cancel", {"trace_id": "unknown"}),
    ):
        answer = client.post(path, json=body)
        assert answer.status == status, answer.body
        check_answer(answer)


def as_exec_answer(value, *, target="/v1/exec", media="application/x-ndjson"):
    headers = Message()
    headers["Content-Type"] = media
    return Answer(200, headers, json.dumps(value).encode(), "POST", target, "dedicated")


def test_the_check_notices_a_wrong_answer(start_server):
    event = start_server().box().run("true").exit
    check_answer(as_exec_answer(event))
    for wrong in (
        as_exec_answer(event | {"extra": 1}),
        as_exec_answer(event | {"reason": "bored"}),
        as_exec_answer(event | {"cpu_ms": "1"}),
        as_exec_answer({key: value for key, value in event.items() if key != "signal"}),
        as_exec_answer(event, target="/v1/undocumented"),
        as_exec_answer(event, media="text/html"),
    ):
        with pytest.raises(AssertionError, match="openapi.json"):
            check_answer(wrong)
