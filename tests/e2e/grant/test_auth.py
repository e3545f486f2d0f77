"""Which grants are accepted. Every refusal must also leave no trace of the action."""

import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grant_client import ROUTES, binding, canonical, encode, mint, seal
from support import wait_until

from .backend import NOT_FOUND, TRUE, UNAUTHORIZED, Backend, refused, shell

MARK = shell("echo ran >> mark", workdir="w")


def assert_only_a_good_grant_runs(backend, grants):
    for grant in grants:
        for action in ("exec", "stream"):
            with refused(UNAUTHORIZED):
                backend.use(grant, action, MARK)
    assert not (backend.base / "w").exists()
    assert backend.call("exec", MARK)["ok"]
    assert backend.read("w/mark") == b"ran\n"


def test_every_action_needs_a_grant(backend):
    requests = {"exec": TRUE, "stream": TRUE, "cancel": {"trace_id": "t"}}
    requests["write"] = {"path": "f", "content_b64": ""}
    for action in ROUTES:
        with refused(UNAUTHORIZED):
            backend.use(None, action, requests.get(action, {"path": "f"}))
    assert list(backend.base.iterdir()) == []


def test_the_grant_is_a_bearer_credential(backend):
    grant = backend.grant("exec", TRUE)
    for headers in (
        {"Authorization": grant},
        {"Authorization": f"Basic {grant}"},
        {"X-Sandbox-Token": grant},
    ):
        error = backend.server.client.post("/v1/exec", json=TRUE, headers=headers).error(401)
        assert sorted(error) == ["code", "message"]
    assert backend.use(grant, "exec", TRUE)["ok"]


def test_forged_grants_run_nothing(backend):
    payload, signature = backend.grant("exec", MARK).split(".")
    other_signature = backend.grant("exec", TRUE).split(".")[1]
    flipped = ("B" if signature[0] == "A" else "A") + signature[1:]
    endings = [other_signature, flipped, signature[:-2], signature + "AA", f"{signature}.{signature}", ""]
    forged = [f"{payload}.{ending}" for ending in endings]
    forged += [mint("another secret", "exec", MARK), mint("", "exec", MARK), payload, ".", backend.secret]
    assert_only_a_good_grant_runs(backend, forged)


def test_signed_nonsense_runs_nothing(backend):
    bound = binding("exec", MARK)
    soon = int(time.time()) + 30
    claims = [bound, {**bound, "exp": None}, {**bound, "exp": str(soon)}, {"exp": soon, "body_hash": 7}]
    payloads = [b"not json", b"[]", b"null", b"\xff", *map(canonical, claims)]
    texts = ["", "!!!!", *map(encode, payloads)]
    assert_only_a_good_grant_runs(backend, [seal(backend.secret, text) for text in texts])


def test_expired_and_far_future_grants_run_nothing(backend):
    now = int(time.time())
    expiries = (now - 2, 0, -1, now + 90, 2**63 - 1, 2**64 + now + 20)
    assert_only_a_good_grant_runs(backend, [backend.grant("exec", MARK, exp=exp) for exp in expiries])


@pytest.mark.parametrize(("setting", "furthest"), [(None, 60), (300, 330)])
def test_exp_may_lie_the_ttl_and_the_skew_ahead(serve, setting, furthest):
    backend = serve(SANDBOX_AUTH_TTL_SECONDS=setting)
    assert backend.call("exec", TRUE, ttl=furthest - 1)["ok"]
    with refused(UNAUTHORIZED):
        backend.call("exec", TRUE, ttl=furthest + 10)


def test_a_grant_expires_but_its_run_goes_on(backend):
    exp = int(time.time()) + 3
    request = shell(f"while [ $(date +%s) -le {exp} ]; do sleep 0.1; done")
    grant = backend.grant("exec", request, exp=exp)
    assert backend.use(grant, "exec", request)["ok"]
    with refused(UNAUTHORIZED):
        backend.use(grant, "exec", request)


def test_wrongly_bound_grants_run_nothing(backend):
    file_claim = binding("list", {})
    assert_only_a_good_grant_runs(
        backend,
        [
            backend.grant("exec", TRUE),
            backend.grant("exec", {**MARK, "stdin": ""}),
            backend.grant("exec", {"argv": [" ".join(MARK["argv"])]}),
            backend.grant("list", {}),
            backend.grant("cancel", {}),
            backend.grant("exec", MARK, body_hash=None),
            backend.grant("exec", MARK, **file_claim),
            backend.grant("cancel", {}, file_op_hash=binding("exec", MARK)["body_hash"]),
        ],
    )


def test_a_code_grant_binds_the_code_and_its_stdin(backend):
    request = {"code": "print(input())", "stdin": "a"}
    grant = backend.grant("exec", request)
    for change in ({"code": "print(1)"}, {"stdin": "b"}, {"stdin": None}):
        with refused(UNAUTHORIZED):
            backend.use(grant, "exec", request | change)
    assert backend.use(grant, "exec", request | {"language": "python"})["stdout"] == "a\n"


def test_a_file_grant_binds_the_operation_and_the_path(backend):
    backend.write("d/f", b"old")
    requests = {op: {"path": "d/f"} for op in ("read", "stat")}
    requests |= {"list": {"path": "d"}, "write": {"path": "d/f", "content_b64": encode(b"new")}}
    for op, request in requests.items():
        wrong = [backend.grant(other, request) for other in requests if other != op]
        wrong += [backend.grant(op, {"path": "./" + request["path"]}), backend.grant("exec", TRUE)]
        wrong += [backend.grant("cancel", {}), backend.grant(op, request, **binding("exec", TRUE))]
        wrong += [backend.grant(op, request, ttl=-2), mint("another secret", op, request)]
        for grant in wrong:
            with refused(UNAUTHORIZED):
                backend.use(grant, op, request)
        assert backend.read("d/f") == b"old"
        assert backend.call(op, request)
    assert backend.read("d/f") == b"new"


def test_null_claims_are_absent_and_the_payload_need_not_be_canonical(backend):
    nulls = dict.fromkeys(["file_op_hash", "rlimit_overrides", "isolation_mode", "trace_id", "tool"])
    claims = {"exp": int(time.time()) + 30, **binding("exec", TRUE), **nulls}
    spaced = canonical(claims).replace(b",", b",\n ")
    assert backend.use(seal(backend.secret, encode(spaced)), "exec", TRUE)["ok"]
    assert backend.call("list", {"path": "."}, body_hash=None)


def test_cancel_takes_any_valid_unexpired_grant(backend):
    request = {"trace_id": "held"}
    with backend.holding(**request):
        for grant in (backend.grant("cancel", {}, ttl=-2), mint("another secret", "cancel", {})):
            with refused(UNAUTHORIZED):
                backend.use(grant, "cancel", request)
        assert backend.use(backend.grant("stat", {"path": "x"}), "cancel", request)["cancelled"]
    with refused(NOT_FOUND):
        backend.use(backend.grant("exec", TRUE), "cancel", {"trace_id": "unknown"})


def test_input_hash_binds_env_workdir_and_content_before_any_use(backend):
    backend.write("w/hook", b"touch ran")
    request = {"argv": ["bash", "-c", "true"], "workdir": "w"}
    hook = {"env": {"BASH_ENV": f"{backend.base_name}/w/hook"}}
    grant = backend.grant("exec", request)
    for change in (hook, {"workdir": "other"}, {"workdir": None}):
        for action in ("exec", "stream"):
            with refused(UNAUTHORIZED, "input_hash"):
                backend.use(grant, action, request | change)
    write = {"path": "w/f", "content_b64": encode(b"meant")}
    with refused(UNAUTHORIZED, "input_hash"):
        backend.use(backend.grant("write", write), "write", write | {"content_b64": encode(b"other")})
    assert [path.name for path in backend.base.rglob("*")] == ["w", "hook"]
    assert backend.use(grant, "exec", request | {"env": {}, "timeout_ms": 20000})["ok"]
    assert backend.call("exec", request | hook)["ok"] and (backend.base / "w/ran").exists()


def test_the_first_write_pins_the_content(backend):
    first = {"path": "f", "content_b64": encode(b"first")}
    grant = backend.grant("write", first, input_hash=None)
    assert backend.use(grant, "write", first) == backend.use(grant, "write", first)
    with refused(UNAUTHORIZED, "first used"):
        backend.use(grant, "write", first | {"content_b64": encode(b"second")})
    assert backend.read("f") == b"first"


def test_the_first_exec_pins_env_and_workdir(backend):
    first = shell(f'echo "$A" >> {backend.base_name}/w/log', workdir="w", env={"A": "1"})
    grant = backend.grant("exec", first, input_hash=None)
    assert backend.use(grant, "exec", first)["ok"]
    changes = [{"env": env} for env in ({"A": "2"}, {"A": "1", "LD_PRELOAD": "x.so"}, {"A1": ""}, None)]
    for change in [*changes, {"workdir": "other"}, {"workdir": None}]:
        for action in ("exec", "stream"):
            with refused(UNAUTHORIZED):
                backend.use(grant, action, first | change)
    assert not (backend.base / "other").exists()
    assert backend.use(grant, "exec", first | {"timeout_ms": 20000})["ok"]
    assert backend.call("exec", first | {"env": {"A": "3"}})["ok"]
    assert backend.read("w/log") == b"1\n1\n3\n"


def test_respelling_the_signature_does_not_lift_the_pin(backend):
    grant = backend.grant("exec", TRUE, input_hash=None)
    assert backend.use(grant, "exec", TRUE)["ok"]
    # The last character of a 32-byte value has two unused bits.
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + "-_"
    same_bytes = grant[:-1] + alphabet[alphabet.index(grant[-1]) + 1]
    for spelling in (same_bytes, grant + "=", grant + " "):
        with refused(UNAUTHORIZED):
            backend.use(spelling, "exec", TRUE | {"env": {"A": "2"}})


def test_previous_secrets_verify_and_are_counted(serve):
    backend = serve(SANDBOX_AUTH_SECRET_PREVIOUS="older,,oldest")
    for secret in (backend.secret, "older", "oldest"):
        assert backend.use(mint(secret, "exec", TRUE), "exec", TRUE)["ok"]
    for secret in ("older,,oldest", "", "retired"):
        with refused(UNAUTHORIZED):
            backend.use(mint(secret, "exec", TRUE), "exec", TRUE)
    metrics = backend.metrics()
    assert metrics['sandbox_auth_secret_used{slot="primary"}'] == 1
    assert metrics['sandbox_auth_secret_used{slot="previous"}'] == 2


def test_a_rotation_under_load_fails_no_request(launch, machine):
    """A rolling restart: servers that accept both secrets, then the signer, then servers without the old."""

    def replica(name, secret, previous=None):
        settings = {"SANDBOX_AUTH_SECRET": secret, "SANDBOX_AUTH_SECRET_PREVIOUS": previous}
        return Backend(launch({**settings, "SANDBOX_BASE_WORKDIR": f"{machine.work}/{name}"}))

    old, both, new = replica("a", "old"), replica("b", "new", "old"), replica("c", "new")
    route, answered, finished = (old, "old"), [], threading.Event()

    def load(number):
        while not finished.is_set():
            target, secret = taken = route
            request = {"argv": ["echo", str(number)]}
            assert target.use(mint(secret, "exec", request), "exec", request)["stdout"] == f"{number}\n"
            answered.append((number, taken))

    def every_client_has_moved():
        return any(c.done() for c in clients) or all(answered.count((n, route)) >= 10 for n in range(4))

    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(load, number) for number in range(4)]
        try:
            steps = [((old, "old"), None), ((both, "old"), old), ((both, "new"), None), ((new, "new"), both)]
            for step, retired in steps:
                route = step
                wait_until(every_client_has_moved)
                if retired:
                    assert retired.server.stop() == 0
        finally:
            finished.set()
    for client in clients:
        client.result()
    with refused(UNAUTHORIZED):
        new.use(mint("old", "exec", TRUE), "exec", TRUE)
