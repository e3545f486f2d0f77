"""What a command finds in a sandbox, and what ordinary software needs from it."""

import shutil

import pytest
from support.machine import SYSTEM_PATH
from support.pool import leave_running, only_process


def environment(box, **fields):
    return dict(line.split("=", 1) for line in box.sh(["env"], **fields).splitlines())


def require_program(name):
    if shutil.which(name, path=SYSTEM_PATH) is None:
        pytest.skip(f"{name} is not installed")


def test_the_environment_is_built_from_nothing(start_server):
    box = start_server("pool", env={"HF_TOKEN": "of-the-host", "LANG": "C.UTF-8"}).box()
    assert environment(box) == {
        "PATH": f"{box.home}/.local/bin:{SYSTEM_PATH}",
        "HOME": box.home,
        "TMPDIR": f"{box.home}/.tmp",
        "USER": f"sbx-{box.id}",
        "LOGNAME": f"sbx-{box.id}",
        "SBX_SANDBOX_ID": box.id,
        "SBX_PROXY_DIR": f"{box.home}/.sbx/proxy",
    }


def test_the_request_overrides_the_sandbox_which_overrides_the_defaults(server):
    box = server.box(env={"USER": "sandbox", "A": "sandbox", "PORT": 8080, "DEBUG": True})
    found = environment(box, env={"A": "request"})
    assert [found[name] for name in ("USER", "A", "PORT", "DEBUG")] == ["sandbox", "request", "8080", "true"]
    assert environment(box)["A"] == "sandbox"
    assert "A" not in environment(server.box())


def test_the_environment_and_token_never_reach_the_disk_or_the_log(start_server, machine):
    server = start_server("pool", env={"SBX_LOG": "debug"})
    box = server.box(env={"KEY": "needle-of-the-env"})
    box.sh("cd .tmp; export OTHER=1", session="main")
    search = (
        f"grep -rlsF -D skip -e needle-of-the-env -e {box.token} {machine.homes} /tmp /run /dev/shm || true"
    )
    assert machine.sh(search) == ""
    assert not any(secret in server.log for secret in ("needle-of-the-env", box.token, server.token))
    box.sh("echo $KEY > written")
    assert machine.sh(search) == f"{box.home}/written\n"


def test_programs_installed_in_the_home_come_first(box):
    box.write(".local/bin/ls", b"#!/bin/sh\necho own", mode="700")
    assert box.sh(["ls"]) == box.sh("ls") == "own\n"


def test_the_directory_is_entered_with_the_sandboxs_rights(server, box):
    sibling = server.box()
    assert sibling.home in box.exec("true", cwd=sibling.home).error(400)
    assert sibling.sh("pwd", cwd=sibling.home) == f"{sibling.home}\n"


def test_a_command_cannot_choose_its_user(box):
    assert "user" in box.exec("id", user="root").error(400)


def test_the_standard_streams_can_be_reopened(box):
    result = box.run("echo x > /dev/stdout; echo y > /dev/stderr; cat /dev/stdin", stdin="z")
    assert (result.stdout, result.stderr, result.exit_code) == ("x\nz", "y\n", 0)


def test_gdb_attaches_to_an_earlier_command(box):
    require_program("gdb")
    leave_running(box)
    pid = only_process(box).inner_pid
    assert "pause" in box.sh(["gdb", "-nx", "-batch", "-readnever", "-p", str(pid), "-ex", "backtrace 1"])


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["java", "-version"], "Runtime Environment"),
        (["node", "-e", "console.log(new WebAssembly.Memory({initial:1}).buffer.byteLength)"], "65536"),
    ],
    ids=["java", "node"],
)
def test_runtimes_that_reserve_address_space_run(box, argv, expected):
    require_program(argv[0])
    assert expected in box.sh(argv, merge_stderr=True)


def test_an_address_sanitizer_binary_runs(box):
    require_program("gcc")
    box.write("main.c", b'int puts(const char *); int main(void) { puts("sanitized"); }')
    assert box.sh("gcc -fsanitize=address main.c && ./a.out") == "sanitized\n"


@pytest.mark.parametrize(
    "steps",
    [
        ["git clean -qfd; {use}"],
        ["git clean -qfdx", "{use}"],
        ["rm -rf .tmp .sbx/proxy", "{use}"],
    ],
    ids=["git clean", "git clean -x", "rm"],
)
def test_cleaning_the_home_leaves_the_temporary_and_proxy_directories(box, steps):
    require_program("git")
    box.sh("git init -q")
    for step in steps:
        box.sh(step.format(use='mktemp && touch "$SBX_PROXY_DIR/x"'))
