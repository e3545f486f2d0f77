"""examples/rollout.py, run as a program."""

import collections
import json
import re
import shlex
import signal
import subprocess
import sys

import pytest
from images.registry import Registry
from support import images, wait_until
from support.machine import REPO
from support.outside import PUBLIC, Outside
from support.server import TOKEN, free_port

from . import image
from .checks import assert_empty

# A stand-in for the test suite, for the tests that are about hosts.
CHEAP = ["--settings", '{"read_paths":["/testbed"]}', "--prepare", "cp -r /testbed repo", "--workdir", "repo"]
CHECK = "grep -qF 'x * x' calc.py"
IN_IMAGE = ["--apply", "patch -p1"]  # BusyBox has no git.
GUIDE = (REPO / "docs/rollouts.md").read_text().replace("\\\n", "")


class Rollout:
    def __init__(self, directory, urls, arguments, count):
        self.patches = [str(directory / f"{number}.diff") for number in range(count)]
        for number in range(count):
            (directory / f"{number}.diff").write_text(image.patch(number))
        argv = [sys.executable, "-S", REPO / "examples/rollout.py", *(f"--host={url}" for url in urls)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*argv, *arguments, *self.patches], env={"SBX_TOKEN": TOKEN}, **pipes)

    def finish(self):
        output, self.errors = self.process.communicate(timeout=120)
        self.lines = [json.loads(line) for line in output.splitlines()]
        return self.process.returncode

    def verdicts_by_host(self):
        """Check that every patch got its right verdict once."""
        assert self.finish() == 0, self.errors
        expected = [(name, "passed" if image.is_good(n) else "failed") for n, name in enumerate(self.patches)]
        assert sorted((line["patch"], line["verdict"]) for line in self.lines) == sorted(expected), self.lines
        return collections.Counter(line["host"] for line in self.lines)


@pytest.fixture
def rollout(tmp_path):
    started = []

    def start(urls, *arguments, count=3):
        started.append(Rollout(tmp_path, urls, arguments, count))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()


@pytest.fixture
def start_hosts(start_pool, machine):
    first = int(machine.uid_range.partition("-")[0])

    def start(*capacities):
        return [
            start_pool(
                SBX_CAPACITY=capacity,
                SBX_HOMES_DIR=f"{machine.homes}-{n}",
                SBX_STORE_DIR=f"{machine.store}-{n}",
                SBX_UID_RANGE=f"{first + 100 * n}-{first + 100 * n + 99}",
                SBX_PASS_ENV="HOST",
                HOST=n,
            )
            for n, capacity in enumerate(capacities)
        ]

    return start


def test_the_guides_command_lines(pool, rollout, view):
    guide = GUIDE.replace("/conda", image.PYTHON)
    _, private, shared, _ = re.findall(r"^examples/rollout.py --host \S+ (.*) patches/\*.diff$", guide, re.M)
    run = rollout([pool.url], *shlex.split(private if view == "private" else shared))
    assert run.verdicts_by_host() == {pool.url: 3}
    assert all(("1 failed" in line["output"]) == (line["verdict"] == "failed") for line in run.lines)
    assert not any("changes" in line for line in run.lines)
    assert_empty(pool)


def test_what_a_host_rejects_goes_to_the_next(start_hosts, rollout):
    hosts = small, full, large, spare = start_hosts(4, 1, 20, 20)
    run = rollout([host.url for host in hosts], *CHEAP, "--test", CHECK, count=10)
    assert run.verdicts_by_host() == {small.url: 3, large.url: 7}
    for host in hosts:
        assert_empty(host)


def test_more_patches_than_room_take_several_rounds(start_hosts, rollout):
    (host,) = start_hosts(3)
    assert rollout([host.url], *CHEAP, "--test", CHECK, count=7).verdicts_by_host() == {host.url: 7}


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM])
def test_it_carries_on_when_a_host_dies(start_hosts, rollout, death):
    doomed, survivor = start_hosts(5, 4)
    absent = f"http://127.0.0.1:{free_port()}"
    test = f"if [ $HOST = 0 ]; then sleep 300; fi; {CHECK}"
    run = rollout([absent, doomed.url, survivor.url], *CHEAP, "--test", test, count=9)
    wait_until(
        lambda: sum(p.command == "sleep 300" for p in doomed.processes()) == 4, "the first host's tests"
    )
    doomed.stop(death)
    assert run.verdicts_by_host() == {survivor.url: 9}
    assert re.findall(r"^lost (\S+):", run.errors, re.M) == [absent, doomed.url]
    assert_empty(survivor)


def test_a_patch_that_does_not_apply_and_tests_that_hang(pool, rollout, tmp_path):
    stale = tmp_path / "stale.diff"
    stale.write_text(image.patch(0).replace("nobody", "somebody"))
    run = rollout([pool.url], *CHEAP, "--timeout", "2", "--test", "sleep 300", stale, count=1)
    assert run.finish() == 0
    verdicts = {line["patch"]: (line["verdict"], line["reason"]) for line in run.lines}
    assert verdicts == {str(stale): ("not_applied", "exited"), run.patches[0]: ("failed", "timeout")}


def test_a_task_that_cannot_run_ends_with_the_reason(start_hosts, rollout):
    (host,) = start_hosts(1)
    for arguments, reason in (
        (["--prepare", "echo broken; false"], "broken"),
        (["--settings", '{"read_paths":["/missing"]}'], "/missing"),
        (["--offline"], "allowlist"),
        ([], "no live host has room; 3 patches are left"),
    ):
        run = rollout([host.url], *arguments, "--test", "true")
        assert (run.finish(), run.lines) == (1, []) and reason in run.errors and "Traceback" not in run.errors
        assert_empty(host)


def task_image(*more):
    """BusyBox with the repository, which is also where commands start."""
    layer = images.tar(images.directory("testbed"), images.file("testbed/calc.py", image.MODULE), *more)
    return images.oci_archive([images.busybox_layer(), layer], WorkingDir="/testbed")


@pytest.fixture
def start_image_hosts(start_hosts):
    images.require_image_host()
    return start_hosts


def test_in_an_image_each_verdict_comes_with_the_changes(start_image_hosts, rollout):
    lacking, host = start_image_hosts(9, 9)
    images.add_image(host, "calc", task_image())
    test = f"rm /etc/prepared && echo $(id -u) > /report && {CHECK}"
    run = rollout(
        [lacking.url, host.url], *IN_IMAGE, "--image=calc", "--prepare=touch /etc/prepared", "--test", test
    )
    assert run.verdicts_by_host() == {host.url: 3}
    assert re.findall(r"^lost (\S+): 404 .*calc", run.errors, re.M) == [lacking.url]
    for line in run.lines:
        changes = {change["path"]: change["kind"] for change in line["changes"]}
        assert changes == {"/etc/prepared": "deleted", "/report": "added", "/testbed/calc.py": "modified"}
    assert_empty(host)


@pytest.mark.parametrize("kind", ["image", "plain"])
def test_offline_lets_the_install_reach_a_far_host_and_not_the_tests(start_hosts, rollout, kind):
    (host,) = start_hosts(9)
    if kind == "image":
        images.require_image_host()
        images.add_image(host, "calc", task_image())
        options, fetch = [*IN_IMAGE, "--image=calc"], f"wget -qO- http://{PUBLIC}"
        prepare = f"{fetch}/package > installed"
    else:
        settings = {"read_paths": ["/testbed"], "network": {"allow": [PUBLIC]}}
        options, fetch = ["--settings", json.dumps(settings), "--workdir=repo"], f"curl -fsS http://{PUBLIC}"
        prepare = f"cp -r /testbed repo && {fetch}/package > repo/installed"
    test = f"{fetch}/answers || echo unreachable; grep -q /package installed && {CHECK}"
    options += ["--prepare", prepare, "--test", test]

    with Outside() as outside:
        site = outside.web()
        assert rollout([host.url], *options).verdicts_by_host() == {host.url: 3}
        assert [seen["target"] for seen in site.seen] == ["/package", *["/answers"] * 3]

        site.seen.clear()
        run = rollout([host.url], *options, "--offline")
        assert run.verdicts_by_host() == {host.url: 3}
        assert [seen["target"] for seen in site.seen] == ["/package"]
        assert all(line["output"].endswith("unreachable\n") for line in run.lines), run.lines
    assert_empty(host)


def test_changes_of_more_than_one_page(start_image_hosts, rollout):
    (host,) = start_image_hosts(2)
    images.add_image(host, "calc", task_image())
    test = "touch 1 && seq 2 10050 | while read n; do : > $n; done"
    run = rollout([host.url], *IN_IMAGE, "--image=calc", "--test", test, count=1)
    assert run.finish() == 0, run.errors
    paths = sorted(change["path"] for change in run.lines[0]["changes"])
    assert paths == sorted(f"/testbed/{name}" for name in ["calc.py", *range(1, 10051)])


def test_each_task_has_its_own_image_and_a_broken_one_stops_no_other(start_image_hosts, rollout, tmp_path):
    (host,) = start_image_hosts(9)
    for name in ("one", "two"):
        images.add_image(host, name, task_image(images.file("testbed/name", name)))
    extra = tmp_path / "extra.diff"
    extra.write_text(image.patch(0))
    tasks = [
        {"image": "one"},
        {"image": "absent"},
        {"image": "two", "test": "cat name; false", "patches": [str(extra)]},
    ]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    run = rollout([host.url], *IN_IMAGE, "--tasks", tmp_path / "tasks.jsonl", "--test", "cat name", count=1)
    assert run.finish() == 1 and "absent: no live host" in run.errors
    got = [(line["image"], line["patch"], line["output"], line["verdict"]) for line in run.lines]
    assert got == [("one", run.patches[0], "one", "passed"), ("two", str(extra), "two", "failed")]
    assert_empty(host)


def test_hosts_pull_the_image_from_a_registry(start_image_hosts, rollout, machine):
    hosts, registry = start_image_hosts(3, 3), Registry(machine)
    registry.push("calc", task_image())
    address = registry.address
    urls, options = [host.url for host in hosts], [*IN_IMAGE, "--pull", "--test", CHECK]
    assert rollout(urls, *options, f"--image={address}/calc").verdicts_by_host() == {urls[0]: 2, urls[1]: 1}
    missing = rollout(urls, *options, f"--image={address}/missing")
    assert missing.finish() == 1 and "manifest unknown" in missing.errors


def test_a_bad_task_is_refused_before_any_runs(rollout, tmp_path):
    for line, reason in (
        ('{"imgae": "a"}', "imgae"),
        ('{"test": null}', "needs a test"),
        ('{"patches": ["x"]}', "no such patch"),
    ):
        (tmp_path / "tasks.jsonl").write_text(f"{{}}\n{line}\n")
        run = rollout(["unused"], "--tasks", tmp_path / "tasks.jsonl", "--test", "true")
        assert run.finish() == 2 and reason in run.errors.splitlines()[-1]
