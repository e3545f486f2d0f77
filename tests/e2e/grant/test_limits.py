"""The three tiers of rlimits: the server's defaults, the grant's overrides and the request's."""

import json

import pytest
from support import MIB

from .backend import Backend

ROWS = {"fsize": "file size", "as": "address space", "cpu": "cpu time", "nofile": "open files"}
DEFAULTS = {"fsize": 64 * MIB, "as": 512 * MIB, "cpu": 30, "nofile": 256}
LOWER = {"fsize": MIB, "as": 300 * MIB, "cpu": 7, "nofile": 50}
HIGHER = {name: value * 2 for name, value in DEFAULTS.items()}
UNITS = {"fsize": "_BYTES", "as": "_BYTES", "cpu": "_SECS", "nofile": ""}

COUNT_FORKS = """
import os, signal
count = 0
try:
    while count < 100:
        if os.fork() == 0:
            signal.pause()
        count += 1
except BlockingIOError:
    pass
print(count)
"""


def parse(table):
    """The limits of /proc/<pid>/limits, as (soft, hard)."""
    rows = {line[4:26].strip(): line[26:].split()[:2] for line in table.splitlines()}
    return {name: tuple(int(v) if v.isdigit() else None for v in rows[row]) for name, row in ROWS.items()}


def limits(backend, overrides=None, **fields):
    seen = parse(backend.sh("cat /proc/self/limits", {"rlimit_overrides": overrides}, **fields))
    assert all(soft == hard for soft, hard in seen.values()), seen
    return {name: soft for name, (soft, _) in seen.items()}


def test_the_defaults_are_also_the_ceilings(backend):
    assert limits(backend) == DEFAULTS
    assert limits(backend, LOWER) == LOWER
    assert limits(backend, HIGHER) == DEFAULTS


def test_settings_move_the_defaults_and_with_them_the_ceilings(serve):
    backend = serve(**{f"SANDBOX_RLIMIT_{name.upper()}{UNITS[name]}": LOWER[name] for name in ROWS})
    assert limits(backend) == limits(backend, DEFAULTS) == LOWER


def test_the_cpu_limit_follows_the_longest_timeout(serve):
    assert limits(serve(SANDBOX_MAX_TIMEOUT_MS=90000))["cpu"] == 90


def test_a_grant_raises_limits_up_to_the_ceilings_and_a_request_only_tightens(serve):
    backend = serve(**{f"SANDBOX_RLIMIT_{name.upper()}_MAX": HIGHER[name] for name in ROWS})
    assert limits(backend) == DEFAULTS
    assert limits(backend, {"nofile": 300}) == DEFAULTS | {"nofile": 300}
    assert limits(backend, dict.fromkeys(ROWS, 1 << 50)) == HIGHER
    assert limits(backend, rlimits=HIGHER) == DEFAULTS
    assert limits(backend, HIGHER, rlimits=LOWER) == LOWER
    assert limits(backend, LOWER, rlimits=DEFAULTS) == LOWER


def test_disabled_limits_stay_as_the_server_has_them(serve, machine):
    backend = serve(SANDBOX_RLIMIT_DISABLE="as,fsize")
    inherited = parse(machine.sh("cat /proc/self/limits"))
    seen = parse(backend.sh("cat /proc/self/limits"))
    assert seen == inherited | {"cpu": (30, 30), "nofile": (256, 256)}


def test_the_limits_bind_and_cannot_be_raised(backend):
    code = """
import json, resource
def error(attempt):
    try:
        attempt()
    except Exception as failure:
        return getattr(failure, "errno", None) or type(failure).__name__
print(json.dumps([
    error(lambda: open("f", "wb").truncate(2 << 20)),
    error(lambda: __import__("mmap").mmap(-1, 350 << 20)),
    error(lambda: [open("/dev/null") for _ in range(60)]),
    error(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))),
]))
"""
    assert json.loads(backend.python(code)) == [None] * 4
    efbig, enomem, emfile = 27, 12, 24
    assert json.loads(backend.python(code, rlimits=LOWER)) == [efbig, enomem, emfile, "ValueError"]
    spinner = backend.run("while :; do :; done", rlimits={"cpu": 1})
    assert (spinner["ok"], spinner["exit_code"], spinner["timeout"]) == (False, None, False)


@pytest.mark.needs_root("the kernel exempts only the real uid 0")
@pytest.mark.parametrize("user", ["root"])
def test_nproc_is_skipped_for_root(serve, machine):
    backend, script = serve(SANDBOX_RLIMIT_NPROC=5), "grep processes /proc/self/limits"
    assert backend.sh(script) == machine.sh(script)
    assert backend.python(COUNT_FORKS) == "100\n"


@pytest.mark.needs_root("the count needs a uid that no other test uses")
@pytest.mark.parametrize("user", ["root"])
def test_nproc_counts_on_top_of_the_present_tasks_of_an_ordinary_user(launch, machine):
    as_user = ["setpriv", "--reuid=12400", "--regid=12400", "--clear-groups", "--bounding-set=-all"]
    machine.run([*as_user, "sh", "-c", "for i in $(seq 30); do sleep 300 >&- 2>&- & done"])

    def forks(settings, overrides=None, **fields):
        server = launch(settings, wrapper=as_user, setup="chown 12400 .")
        count = int(Backend(server).python(COUNT_FORKS, {"rlimit_overrides": overrides}, **fields))
        server.stop()
        return count

    # The server's own threads and helpers come and go, which moves the count a little.
    assert forks({}) == pytest.approx(64, abs=5)
    assert forks({}, rlimits={"nproc": 12}) == pytest.approx(12, abs=5)
    assert forks({"SANDBOX_RLIMIT_NPROC": 12}, {"nproc": 90}) == pytest.approx(12, abs=5)
    raised = {"SANDBOX_RLIMIT_NPROC": 12, "SANDBOX_RLIMIT_NPROC_MAX": 40}
    assert forks(raised, {"nproc": 90}) == pytest.approx(40, abs=5)
    assert forks({"SANDBOX_RLIMIT_DISABLE": "nproc"}) == 100
