"""The three tiers of rlimits: the server's defaults, the grant's overrides and the request's."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB
from support.pool import as_uid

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


@pytest.fixture
def counted(launch, machine, user):
    """counted(**settings) gives a backend whose runs have a uid of the test's own, with 30 other tasks."""
    uid = int(machine.uid_range.split("-")[0])
    machine.run([*as_uid(uid), "sh", "-c", "for i in $(seq 30); do sleep 300 >&- 2>&- & done"])
    options = {"setup": f"mkdir -p base; chown {uid} base", "ordinary_user": False}
    return lambda **settings: Backend(
        launch(settings, wrapper=[] if user == "root" else as_uid(uid), **options)
    )


def test_every_slot_can_use_its_share_of_tasks_at_once(counted):
    """All runs have started before any makes a thread, so none could have counted the others'."""
    backend = counted()
    code = """
import os, threading, time
def meet(stage):
    open(f"{stage}{os.getpid()}", "w").close()
    while sum(name.startswith(stage) for name in os.listdir()) < 8:
        time.sleep(0.02)
threading.stack_size(1 << 16)
meet("started")
try:
    for _ in range(60):
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
finally:
    meet("finished")
"""
    request = {"code": code, "workdir": "w", "env": {"MALLOC_ARENA_MAX": "1"}}
    with ThreadPoolExecutor(8) as clients:
        results = list(clients.map(lambda _: backend.call("exec", request), range(8)))
    assert [(result["ok"], result["stderr"]) for result in results] == [(True, "")] * 8


def test_forks_stop_at_the_runs_limit_and_the_other_slots_shares(counted):
    def forks(settings, overrides=None, **fields):
        backend = counted(**{"SANDBOX_MAX_CONCURRENT": 1} | settings)
        count = int(backend.python(COUNT_FORKS, {"rlimit_overrides": overrides}, **fields))
        backend.server.stop()
        return count

    # The server's own threads and helpers come and go, which moves the count a little.
    assert forks({}) == pytest.approx(64, abs=5)
    assert forks({}, rlimits={"nproc": 12}) == pytest.approx(12, abs=5)
    assert forks({"SANDBOX_RLIMIT_NPROC": 12}, {"nproc": 90}) == pytest.approx(12, abs=5)
    raised = {"SANDBOX_RLIMIT_NPROC": 12, "SANDBOX_RLIMIT_NPROC_MAX": 40}
    assert forks(raised, {"nproc": 90}) == pytest.approx(40, abs=5)
    assert forks(raised | {"SANDBOX_MAX_CONCURRENT": 3}) == pytest.approx(12 + 2 * 41, abs=5)
    assert forks({"SANDBOX_RLIMIT_NPROC": 12, "SANDBOX_RLIMIT_DISABLE": "nproc"}) == 100


def test_a_run_that_starts_beside_a_fork_bomb_has_its_share(counted):
    backend = counted(SANDBOX_RLIMIT_NPROC=12, SANDBOX_MAX_CONCURRENT=2)
    with backend.holding('python3 -uc "$CODE" && exec sleep 60', env={"CODE": COUNT_FORKS}):
        assert 12 <= int(backend.python(COUNT_FORKS)) < 35
