"""Settings, the start-up line, refusals to start, and the subcommands."""

import hashlib
import hmac
import pwd
import re
import socket

import pytest
from support.client import Client
from support.server import TOKEN, free_port

FEATURES = ["fs", "refer", "truncate", "no_tcp_bind", "ioctl_dev", "scoped_abstract_unix"]
NO_TOKEN = {"SBX_TOKEN": None}


def refusal(server):
    """The one line of a server that would not start."""
    assert server.exit_status == 1, server.log
    (line,) = server.log.splitlines()
    return line


def test_start_up_line_names_version_address_mode_auth_and_landlock(server):
    health = server.client.get("/health").ok()
    (line,) = [line for line in server.log.splitlines() if "listening on" in line]
    assert f"sbx-server {health['version']} listening on 127.0.0.1:{server.port} " in line
    assert f"mode: {health['mode']}, auth: required, landlock: abi {health['landlock']['abi']} [" in line
    assert ", ".join(health["landlock"]["features"]) in line
    assert TOKEN not in server.log


def test_default_is_port_49983_on_every_address(start_server):
    server = start_server(env={"SBX_PORT": None, "SBX_BIND": None})
    assert "listening on [::]:49983 " in server.log
    for host in ("127.0.0.1", "127.0.0.2", "::1"):
        assert Client(49983, host=host).get("/health").status == 200


@pytest.mark.parametrize(("address", "other"), [("127.0.0.2", "127.0.0.1"), ("::1", "127.0.0.1")])
def test_bind_and_port_choose_the_one_address(start_server, address, other):
    port = free_port()
    start_server(env={"SBX_BIND": address, "SBX_PORT": port})
    assert Client(port, host=address).get("/health").status == 200
    with pytest.raises(ConnectionRefusedError):
        Client(port, host=other).get("/health")


def test_a_pool_defaults_to_64_sandboxes_from_uid_20000(start_server):
    server = start_server("pool", env={"SBX_UID_RANGE": None})
    answer = server.client.post("/v1/sandboxes", json={"count": 65}).ok()
    assert (len(answer["sandboxes"]), answer["rejected"]) == (64, 1)
    assert all(20000 <= made["uid"] < 64999 for made in answer["sandboxes"])


def test_a_port_in_use_is_refused_by_number(start_server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert str(port) in refusal(start_server(env={"SBX_PORT": port}, fails=True))


def test_a_restart_gets_its_port_back_at_once(start_server):
    server = start_server(env={"SBX_PORT": free_port()})
    assert server.box().sh("echo first") == "first\n"
    server.kill()
    assert server.start().box().sh("echo second") == "second\n"


@pytest.mark.parametrize("token", [None, ""])
def test_a_token_is_required(start_server, mode, token):
    assert "SBX_TOKEN is required" in refusal(start_server(mode, env={"SBX_TOKEN": token}, fails=True))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SBX_PORT", "http"),
        ("SBX_PORT", "65536"),
        ("SBX_PORT", "-1"),
        ("SBX_PORT", "80x"),
        ("SBX_BIND", "127.0.0.1:80"),
        ("SBX_HOST_MODE", "maybe"),
        ("SBX_IDLE_TIMEOUT", "10m"),
        ("SBX_IDLE_TIMEOUT", "-5"),
        ("SBX_CAPACITY", "many"),
        ("SBX_MAX_CONNECTIONS", "1e3"),
        ("SBX_MAX_CONNECTIONS", "99999999999999999999"),
        ("SBX_MIN_LANDLOCK_ABI", "six"),
        ("SBX_MAX_LANDLOCK_ABI", "-1"),
        ("SBX_OUTPUT_BUDGET_MB", "64MB"),
        ("SBX_UID_RANGE", "20000"),
        ("SBX_UID_RANGE", "30000-20000"),
        ("SBX_LOG", "loud"),
        ("SBX_NETWORK", "some"),
        ("SBX_NETWORK", '{"allow":"localhost"}'),
    ],
)
def test_a_value_that_does_not_parse_is_named(start_server, name, value):
    mode = "pool" if name in ("SBX_CAPACITY", "SBX_MIN_LANDLOCK_ABI", "SBX_UID_RANGE") else "dedicated"
    assert name in refusal(start_server(mode, env={name: value}, fails=True))


@pytest.mark.parametrize("argument", ["--allow-everything", "serve-forever"])
def test_an_unknown_argument_is_named(start_server, argument):
    assert argument in refusal(start_server(flags=[argument], fails=True))


def test_pool_mode_without_privilege_says_what_it_lacks(start_server):
    line = refusal(start_server("pool", ordinary_user=True, fails=True))
    assert re.search(r"root|SETUID|CHOWN", line)


def test_pool_mode_refuses_a_kernel_below_the_floor(start_server):
    old_kernel = {"SBX_MAX_LANDLOCK_ABI": 5}
    line = refusal(start_server("pool", env=old_kernel, fails=True))
    assert "required for the documented isolation guarantees" in line
    lowered = start_server("pool", env=old_kernel | {"SBX_MIN_LANDLOCK_ABI": 5})
    assert lowered.client.get("/health").ok()["landlock"] == {"abi": 5, "features": FEATURES[:5]}


@pytest.mark.parametrize("abi", [0, 1, 4, 6])
def test_dedicated_mode_needs_no_landlock_and_reports_its_features(start_server, abi):
    server = start_server(env={"SBX_MAX_LANDLOCK_ABI": abi})
    landlock = server.client.get("/health").ok()["landlock"]
    assert landlock["abi"] <= abi
    assert landlock["features"] == FEATURES[: landlock["abi"]]
    assert server.box().sh("echo ok") == "ok\n"


def test_dangerous_choices_are_never_variables(start_server):
    no_auth = start_server(env=NO_TOKEN | {"SBX_ALLOW_NO_AUTH": 1}, fails=True)
    assert "SBX_TOKEN is required" in refusal(no_auth)
    unconfined = start_server("pool", env={"SBX_MAX_LANDLOCK_ABI": 0, "SBX_ALLOW_UNCONFINED": 1}, fails=True)
    assert "isolation guarantees" in refusal(unconfined)


@pytest.mark.parametrize("ending", ["", r"\n", r"\r\n"])
def test_the_token_can_come_from_a_file(machine, start_server, mode, ending):
    env = NO_TOKEN | {"SBX_TOKEN_FILE": f"{machine.work}/token"}
    server = start_server(mode, env=env, setup=f"umask 077; printf 'from-file{ending}' > token")
    assert server.client.with_token("from-file").get("/metrics").status == 200
    assert server.client.with_token(TOKEN).get("/metrics").status == 403


@pytest.mark.parametrize("setup", [None, ": > token"])
def test_a_missing_or_empty_token_file_is_refused(machine, start_server, setup):
    env = NO_TOKEN | {"SBX_TOKEN_FILE": f"{machine.work}/token"}
    line = refusal(start_server(env=env, setup=setup, flags=["--allow-no-auth"], fails=True))
    assert "SBX_TOKEN_FILE" in line or env["SBX_TOKEN_FILE"] in line


def test_a_token_and_a_token_file_together_are_refused(start_server):
    server = start_server(env={"SBX_TOKEN_FILE": "token"}, setup="echo other > token", fails=True)
    assert "SBX_TOKEN and SBX_TOKEN_FILE" in refusal(server)


def test_a_token_makes_grant_settings_ordinary_variables(start_server):
    server = start_server(env={"SANDBOX_AUTH_SECRET": "x", "SANDBOX_PORT": "not a port"})
    assert server.box().sh("echo $SANDBOX_AUTH_SECRET $SANDBOX_PORT") == "x not a port\n"


def test_log_level_off_is_silent(start_server):
    server = start_server(env={"SBX_LOG": "off"})
    assert server.box().sh("echo ok") == "ok\n"
    assert (server.stop(), server.log) == (0, "")


def test_help_and_version_need_no_settings(machine):
    version, usage = (machine.run([machine.binary, flag]) for flag in ("--version", "--help"))
    assert (version.returncode, usage.returncode) == (0, 0)
    assert re.fullmatch(r"sbx-server \d+\.\d+\.\d+\n", version.stdout)
    for word in ("--allow-no-auth", "--allow-unconfined", "token", "check", "health", "sign", "SBX_TOKEN"):
        assert word in usage.stdout


def derive(machine, *arguments, key="hf_example"):
    return machine.run([machine.binary, "token", *arguments], env={"HF_TOKEN": key} if key else {})


def token_for(key, nonce):
    return hmac.new(key.encode(), f"hf-sandbox:{nonce}".encode(), hashlib.sha256).hexdigest()


@pytest.mark.parametrize("key", ["hf_example", "k" * 64, "k" * 65, "clé"])
def test_token_subcommand_derives_the_hmac(machine, key):
    nonce = "0123456789abcdef" * 2
    done = derive(machine, "--nonce", nonce, key=key)
    assert (done.returncode, done.stdout) == (0, f"SBX_NONCE={nonce}\nSBX_TOKEN={token_for(key, nonce)}\n")


def test_token_subcommand_draws_a_fresh_nonce(machine):
    first, second = (dict(line.split("=") for line in derive(machine).stdout.split()) for _ in range(2))
    assert re.fullmatch("[0-9a-f]{32}", first["SBX_NONCE"])
    assert first["SBX_NONCE"] != second["SBX_NONCE"]
    assert first["SBX_TOKEN"] == token_for("hf_example", first["SBX_NONCE"])


def test_token_subcommand_takes_its_key_only_from_the_environment(machine):
    missing = derive(machine, key=None)
    assert (missing.returncode, missing.stdout) == (1, "")
    assert "HF_TOKEN" in missing.stderr
    for arguments in (["hf_other"], ["--key", "hf_other"], ["--nonce"]):
        refused = derive(machine, *arguments)
        assert (refused.returncode, refused.stdout) == (1, "")


def test_health_subcommand_follows_the_server(machine, server):
    probe = {"argv": [machine.binary, "health"], "env": server.env | {"SBX_PORT": str(server.port)}}
    assert machine.run(**probe).returncode == 0
    server.stop()
    assert machine.run(**probe).returncode == 1


def test_commands_start_in_the_directory_of_that_name(start_server, machine):
    box = start_server(setup="mkdir app", wrapper=["env", "-C", "app"]).box()
    app = f"{machine.work}/app"
    box.sh(f"rm -rf {app}")
    box.sh(f"mkdir -p {app}/sub; echo new > {app}/file")
    assert box.sh("cat file; pwd -P") == f"new\n{app}\n"
    assert box.sh("pwd -P", cwd="sub") == f"{app}/sub\n"


@pytest.mark.parametrize("given", [None, ""])
def test_a_server_with_no_home_gives_commands_that_of_its_account(start_server, given):
    box = start_server(env={"HOME": given}).box()
    assert box.sh("echo $HOME") == pwd.getpwuid(0).pw_dir + "\n"
