"""Selecting the mode, listening, and running without grants."""

import os
import re
import shutil

import pytest
from support import wait_until
from support.machine import BINARY
from support.server import TOKEN, free_port

from .backend import TRUE, Backend
from .probing import errors

NO_AUTH = {"SANDBOX_AUTH_ENABLED": "false", "SANDBOX_AUTH_SECRET": None}


@pytest.mark.parametrize("abi", [0, 2, 5])
def test_a_kernel_below_the_floor_is_refused(launch, abi):
    server = launch(
        {"SBX_MAX_LANDLOCK_ABI": abi, "SBX_MIN_LANDLOCK_ABI": 3 if abi == 2 else None}, fails=True
    )
    assert server.exit_status == 1
    assert "SBX_MIN_LANDLOCK_ABI" in server.log and "--allow-unconfined" in server.log


@pytest.mark.parametrize("user", ["ordinary"])
@pytest.mark.parametrize("abi", [0, 2, 3, 5, 6])
def test_below_the_floor_it_says_just_what_is_open(launch, machine, abi):
    settings = {"SBX_MAX_LANDLOCK_ABI": str(abi), "SBX_MIN_LANDLOCK_ABI": str(abi)}
    backend = Backend(launch(settings, flags=[] if abi else ["--allow-unconfined"]))
    backend.write("theirs/f", b"x")
    with backend.holding():
        (other,) = wait_until(backend.sleepers, "the other run")
        attempts = {
            "files": f"os.truncate('{backend.base_name}/theirs/f', 0)",
            "processes": f"open('/proc/{other.inner_pid}/environ').read()",
            "ports": "socket.socket().bind(('127.0.0.1', 8123))",
            "signals": f"os.kill({other.inner_pid}, 0)",
            "file modes": f"os.chmod('{backend.base_name}/theirs/f', 0o600)",
        }
        results = errors(backend, *attempts.values())
    works = [subject for subject, error in zip(attempts, results, strict=True) if error is None]
    assert len(works) == {0: 5, 2: 3, 3: 2, 5: 1, 6: 0}[abi]
    assert f"(mode: grant, auth: required, landlock: abi {abi} [" in backend.server.log
    assert re.findall(r", ([a-z ]+): NOT confined", backend.server.log) == works
    report = machine.run([machine.binary, "check"], env=settings).stdout
    assert re.findall(r"  ([a-z ]+) confined: NO", report) == works


def test_the_default_address_and_port(launch):
    server = launch({"SANDBOX_HOST": None, "SANDBOX_PORT": None})
    assert "listening on 0.0.0.0:8090 " in server.log
    assert Backend(server).call("exec", TRUE)["ok"]


def test_host_and_port(launch):
    port = free_port()
    server = launch({"SANDBOX_HOST": "127.0.0.2", "SANDBOX_PORT": port})
    assert server.url == f"http://127.0.0.2:{port}"
    assert Backend(server).call("exec", TRUE)["ok"]


def test_the_default_base_is_beside_the_binarys_directory(launch, machine):
    machine.sh("mkdir -m 777 app app/bin")
    shutil.copy(BINARY, machine.path("app/bin/sbx-server"))
    machine.binary = f"{machine.work}/app/bin/sbx-server"
    Backend(launch({"SANDBOX_BASE_WORKDIR": None})).write("f", b"here")
    assert machine.path("app/sandbox-work/f").read_bytes() == b"here"


def test_a_token_makes_every_sandbox_variable_ordinary(start_server, user):
    variables = {"SANDBOX_AUTH_SECRET": "plain", "SANDBOX_AUTH_ENABLED": "false", "SANDBOX_PORT": "nonsense"}
    server = start_server("dedicated", env=variables, ordinary_user=user == "ordinary")
    assert server.box().sh("echo $SANDBOX_AUTH_SECRET $SANDBOX_PORT") == "plain nonsense\n"
    assert server.client.with_token(None).post("/v1/exec", json=TRUE).status == 403
    assert server.client.with_token(TOKEN).get("/healthz").status == 404


def test_a_bad_setting_gives_one_line_that_names_it(launch):
    numbers = ["PORT", "MAX_TIMEOUT_MS", "MAX_CONCURRENT", "MAX_OUTPUT_BYTES", "MAX_FILE_BYTES"]
    numbers += ["AUTH_TTL_SECONDS", "RLIMIT_FSIZE_BYTES", "RLIMIT_AS_BYTES", "RLIMIT_CPU_SECS"]
    numbers += ["RLIMIT_NPROC", "RLIMIT_NOFILE", "RLIMIT_NOFILE_MAX", "RUN_UID"]
    words = {
        "HOST": "no address",
        "AUTH_ENABLED": "maybe",
        "ISOLATION_DEFAULT": "vm",
        "RLIMIT_DISABLE": "stack",
        "READ_PATHS": "/no/such/path",
    }
    for name, value in (dict.fromkeys(numbers, "12x") | words).items():
        server = launch({f"SANDBOX_{name}": value}, fails=True)
        (line,) = server.log.splitlines()
        assert server.exit_status == 1 and f"SANDBOX_{name}" in line


@pytest.mark.parametrize("secret", [None, ""])
def test_it_does_not_start_without_a_secret(launch, secret):
    server = launch({"SANDBOX_AUTH_SECRET": secret, "SANDBOX_AUTH_ENABLED": "true"}, fails=True)
    assert server.exit_status == 1 and "is required" in server.log


def test_it_does_not_start_without_a_usable_base(launch, machine):
    server = launch({"SANDBOX_BASE_WORKDIR": f"{machine.work}/file"}, setup="touch file", fails=True)
    assert server.exit_status == 1 and f"{machine.work}/file" in server.log


def test_without_auth_it_serves_loopback_and_no_web_page(launch):
    server = launch(NO_AUTH | {"SANDBOX_HOST": None})
    assert re.search(r"listening on 127\.0\.0\.1:.*auth: DISABLED", server.log)
    backend, request = Backend(server), {"path": "f", "content_b64": "AA"}
    for headers in ({"Origin": "http://page.example"}, {"Host": "page.example"}):
        assert server.client.post("/v1/file/write", json=request, headers=headers).status == 401
    assert os.listdir(backend.base) == []
    assert backend.use(None, "write", request) == {"bytes_written": 1}
    assert backend.use(None, "exec", TRUE)["ok"]
    assert backend.metrics()["sandbox_auth_enabled"] == 0


def test_without_auth_listening_elsewhere_needs_the_flag(launch):
    settings = NO_AUTH | {"SANDBOX_HOST": "0.0.0.0"}
    stopped = launch(settings, fails=True)
    assert stopped.exit_status == 1 and "--allow-no-auth" in stopped.log
    server = launch(settings, flags=["--allow-no-auth"])
    assert "listening on 0.0.0.0:" in server.log
    assert Backend(server).use(None, "exec", TRUE)["ok"]


def test_the_flag_does_not_switch_grants_off(launch):
    server = launch(flags=["--allow-no-auth"])
    assert server.client.post("/v1/exec", json=TRUE).status == 401
    assert Backend(server).call("exec", TRUE)["ok"]
