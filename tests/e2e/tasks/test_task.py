"""A whole task: prepare one sandbox, fork it, and judge a different patch in each fork."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.container import run_tests_in_container
from support.machine import BINARY
from support.pool import delete

from . import image
from .checks import assert_empty, fork

QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def judge_each(boxes, repository, pytest_command):
    def judge(number):
        box = boxes[number]
        box.sh("git apply", stdin=image.patch(number), cwd=repository)
        result = box.run(f"{pytest_command} -q", cwd=repository, env=QUICK)
        expected = (0, "3 passed") if image.is_good(number) else (1, "1 failed, 2 passed")
        assert (result.exit_code, result.stdout.splitlines()[-1].split(" in ")[0]) == expected, result.stdout

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(judge, range(len(boxes))))


@pytest.mark.usefixtures("private_view")
def test_32_forks_of_a_private_view(pool, machine):
    before = image.fingerprint(machine)
    prepared = pool.box(**image.PRIVATE)
    prepared.sh("python -m venv --system-site-packages --without-pip venv")
    # An entry point as pip writes it: the interpreter's absolute path is in its first line.
    script = f"#!{prepared.home}/venv/bin/python\nimport pytest\nraise SystemExit(pytest.main())\n"
    prepared.write("venv/bin/pytest", script, mode="755")
    boxes = fork(prepared, 32)
    for number, box in enumerate(boxes):
        box.sh(f"touch author-{number}")
        box.spawn(["sleep", f"9{number:03}"])

    judge_each(boxes, "/testbed", "~/venv/bin/pytest")

    for number, box in enumerate(boxes):
        authors = box.sh(r"ls; grep -rIh 'author-' /testbed /tmp /var/tmp /dev/shm --exclude-dir=.git")
        mine = f"author-{number}"
        assert authors.split() == [mine, "venv", "AUTHOR", "=", f'"{mine}"', mine]
        assert box.sh("grep -ahzx '9[0-9][0-9][0-9]' /proc/[0-9]*/cmdline") == f"9{number:03}\0"
    assert prepared.sh("ls /tmp; git -C /testbed status --short") == ""
    assert image.fingerprint(machine) == before
    assert pool.client.delete("/v1/sandboxes").ok() == {"deleted": 33}
    assert_empty(pool)


def test_forks_without_a_private_view(pool, machine):
    before = image.fingerprint(machine)
    prepared = pool.box(**image.SHARED)
    prepared.sh("cp -r /testbed repo && python -m venv --system-site-packages --without-pip venv")
    boxes = fork(prepared, 6)
    judge_each(boxes, "repo", "~/venv/bin/python -m pytest")
    assert len(list(machine.path("/tmp").glob("result*"))) == 6
    for box in (prepared, *boxes):
        delete(box)
    assert not list(machine.path("/tmp").glob("result*")) and image.fingerprint(machine) == before
    assert_empty(pool)


@pytest.mark.static_only
@pytest.mark.needs_root("podman needs more uids than the suite's user namespace has")
def test_in_a_default_rootless_container():
    tests = [
        "test_task.py::test_forks_without_a_private_view",
        "test_host.py::test_a_host_without_namespaces_refuses_the_private_view_and_says_so_beforehand",
        "test_host.py::test_usage_counts_one_sandboxs_processes_memory_and_cpu[shared]",
        "test_fork.py::test_modes_times_links_and_content_survive[shared]",
        "test_options.py::test_files_in_a_shared_tmp_go_with_their_sandbox_and_no_others_do",
        "test_options.py::test_the_proxy_reaches_only_the_sandboxs_own_listener",
    ]
    done = run_tests_in_container(BINARY, *(f"tests/e2e/tasks/{test}" for test in tests))
    assert done.returncode == 0 and f"{len(tests)} passed" in done.stdout, done.stdout + done.stderr
