"""The manual's fixed vectors, `sbx-server sign`, and the example client as a program."""

import json
import re
import subprocess
import sys
import time

import pytest
from grant_client import ROUTES, binding, canonical, decode, encode, mint
from support.machine import REPO
from support.server import SECRET

from .backend import TRUE, UNAUTHORIZED, refused

MANUAL = (REPO / "docs/grant-mode.md").read_text()
VECTORS = re.findall(
    r"^(exec|read|write|list|stat) +(\{.*)\ncanonical +(.*)\n(\w+_hash) +(\w+)$", MANUAL, re.M
)
(WHOLE,) = re.findall(r"^secret +(.*)\nrequest +(.*)\npayload +(.*)\ngrant +(.*)$", MANUAL, re.M)


@pytest.fixture
def sign(machine):
    def run(request, *arguments, secret=SECRET):
        env = {} if secret is None else {"SANDBOX_AUTH_SECRET": secret}
        text = request if isinstance(request, str) else json.dumps(request)
        return machine.run([machine.binary, "sign", *arguments], input=text, env=env)

    return run


def claims_of(signed):
    assert signed.returncode == 0, signed
    return json.loads(decode(signed.stdout.split(".")[0]))


def test_the_vectors_cover_the_hard_cases():
    texts = "\n".join(vector[2] for vector in VECTORS)
    assert len(VECTORS) == MANUAL.count("\ncanonical ")
    assert all(part in texts for part in ("世界", r"\u0000", r"\u001b", '"stdin":null', '"path":"."'))


def test_python_and_sign_agree_with_the_vectors(sign):
    for action, request, text, claim, digest in VECTORS:
        assert canonical(json.loads(text)) == text.encode()
        assert subprocess.check_output(["sha256sum"], input=text.encode()).split()[0].decode() == digest
        assert binding(action, json.loads(request))[claim] == digest
        assert claims_of(sign(request, action))[claim] == digest


def test_the_server_agrees_with_the_vectors(backend):
    for action, request, _, claim, digest in VECTORS:
        for given, status in ((digest[::-1], 401), (digest, 200)):
            grant = backend.grant(action, json.loads(request), **{claim: given})
            bearer = {"Authorization": f"Bearer {grant}"}
            answer = backend.server.client.post(ROUTES[action], body=request, headers=bearer)
            assert answer.status == status, (request, answer.body)


def test_the_whole_grant_vector(sign):
    secret, request, payload, grant = WHOLE
    exp = json.loads(payload)["exp"]
    assert grant.split(".")[0] == encode(payload.encode())
    assert mint(secret, "exec", json.loads(request), exp=exp) == grant
    assert sign(request, "exec", "--claims", json.dumps({"exp": exp}), secret=secret).stdout == grant + "\n"


def test_both_sides_hash_every_kind_of_character_alike(backend, sign):
    text = "".join(map(chr, range(0x100))) + "\u2028\u2029\ud7ff\ue000\ufeff\ufffd\uffff😀\U0010ffff"
    request = {"argv": ["cat"], "stdin": text, "env": {"😀": text[1:], "\uffff": "", "a": "", "B": ""}}
    assert claims_of(sign(request, "exec")).items() > binding("exec", request).items()
    assert backend.call("exec", request)["stdout"] == text


def test_sign_mints_a_working_grant_for_every_action(backend, sign):
    def call(action, request):
        return backend.use(sign(request, action).stdout.strip(), action, request)

    assert call("write", {"path": "w/f", "content_b64": "aGk"}) == {"bytes_written": 2}
    assert call("exec", {"argv": ["cat", "f"], "workdir": "w"})["stdout"] == "hi"
    assert call("read", {"path": "w/f"})["content_b64"] == "aGk"
    assert call("stat", {"path": "w/f"})["size"] == 2
    assert call("list", {"path": "w"})["entries"][0]["name"] == "f"
    with backend.holding(trace_id="t"):
        assert call("cancel", {"trace_id": "t"})["cancelled"]
    with refused(UNAUTHORIZED):
        backend.use(sign(TRUE, "exec", secret="another").stdout.strip(), "exec", TRUE)


def test_sign_takes_a_lifetime_and_claims(sign):
    extra = {"tool": "世界", "rlimit_overrides": {"nofile": 20}, "isolation_mode": "container"}
    for arguments, ttl, more in (((), 30, {}), (("--ttl", "5", "--claims", json.dumps(extra)), 5, extra)):
        before = int(time.time())
        claims = claims_of(sign(TRUE, "exec", *arguments))
        assert before + ttl <= claims.pop("exp") <= time.time() + ttl
        assert claims == binding("exec", TRUE) | more


def test_sign_refuses_bad_input(sign):
    failures = [sign(TRUE, "exec", secret=None), sign("{", "exec"), sign({}, "exec"), sign({}, "read")]
    failures += [
        sign({"path": "f"}, "write"),
        sign(TRUE),
        sign(TRUE, "delete"),
        sign(TRUE, "exec", "--ttl", "soon"),
    ]
    failures += [sign(TRUE, "exec", "--claims", text) for text in ("{", "[]")]
    for failure in failures:
        assert failure.returncode > 0 and failure.stdout == "" and failure.stderr, failure
    assert "SANDBOX_AUTH_SECRET" in failures[0].stderr


def test_the_manuals_curl_example(backend, machine):
    (script,) = re.findall(r"```sh\n(request=.*?)```", MANUAL, re.S)
    path = f"{machine.binary.rpartition('/')[0]}:/usr/bin:/bin"
    script = script.replace("http://127.0.0.1:8090", backend.url)
    done = machine.run(["sh", "-ec", script], env={"PATH": path, "SANDBOX_AUTH_SECRET": backend.secret})
    assert json.loads(done.stdout)["stdout"] == "hello\n"


def test_the_example_client_as_a_program(backend):
    def run(secret):
        argv = [sys.executable, "-S", REPO / "examples/grant_client.py", backend.url]
        argv += ["sh", "-c", "echo out; echo err >&2; exit 3"]
        done = subprocess.run(argv, env={"SANDBOX_AUTH_SECRET": secret}, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert run(backend.secret) == (3, "out\n", "err\n")
    status, output, message = run("another")
    assert (status, output) == (1, "") and message.startswith("401 sandbox_unauthorized")
