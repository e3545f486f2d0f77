"""A long mixed load on a pool server, which must end where it began."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shlex import quote

from support import wait_until
from support.machine import REPO

from .actions import WEIGHTS
from .tenant import Tenant

SECONDS = 60 * float(os.environ.get("SBX_SOAK_MINUTES", "20"))
SEED = os.environ.get("SBX_SOAK_SEED", "1")
TENANTS, ROUNDS = 3, 10
MEAN_PAUSE = 0.05

# The allocator keeps a bounded stock of freed blocks for each thread. The baseline is taken once a
# warm-up has nearly filled that stock, and memory is the one figure that may still rise.
WARM_UP_SECONDS, MEMORY_SLACK_KB = 30, 4096


def reading(server):
    machine, others = server.machine, server.processes()
    # A checkout under /tmp or /var/tmp is mounted in the scratch folder.
    wanted = f"-mindepth 1 -samefile {quote(str(REPO))} -prune -o -type d -o -printf '%k\\n'"
    blocks = machine.sh(f"find {machine.scratch} /dev/shm /run {wanted}").split()
    return {
        "descriptors": server.descriptors(),
        "threads": server.threads(),
        "processes": len(others),
        "helper_fds": sum(len(os.listdir(f"/proc/{p.pid}/fd")) for p in others if p.name == "sbx-helper"),
        "homes": len(os.listdir(machine.path(machine.homes))),
        "files": len(blocks),
        "disk_kb": sum(map(int, blocks)),
        "mounts": len(Path(f"/proc/{server.pid}/mountinfo").read_text().splitlines()),
        "ipc": len(machine.sh("tail -qn +2 /proc/sysvipc/*").splitlines()),
        "memory_kb": server.rss_kb("RssAnon"),
    }


def settled_reading(server):
    """Taken once it has stood still for a second, since some cleaning up follows the last answer."""
    previous = None

    def unchanged():
        nonlocal previous
        time.sleep(1)
        previous, before = reading(server), previous
        return before and previous | {"memory_kb": 0} == before | {"memory_kb": 0} and previous

    return wait_until(unchanged, "the server to come to rest")


def show(label, figures):
    print(f"{label:>9}", *(f"{name}={value}" for name, value in figures.items()), flush=True)


def load(tenant, seconds, failed):
    done, end = Counter(), time.monotonic() + seconds
    try:
        while time.monotonic() < end and not failed.wait(tenant.random.uniform(0, 2 * MEAN_PAUSE)):
            (action,) = tenant.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            action(tenant, tenant.pick())
            done[action.__name__] += 1
    except BaseException:
        failed.set()
        raise
    return done


def test_a_mixed_load_leaves_nothing_behind(start_server):
    server = start_server("pool", env={"SBX_LOG": "warn"})
    tenants = [Tenant(server, f"{SEED}/{number}") for number in range(TENANTS)]
    done, failed = Counter(), threading.Event()
    # Each tenant keeps to one thread, and so to its connections.
    threads = {tenant: ThreadPoolExecutor(1) for tenant in tenants}

    def everyone(function, *arguments):
        return [f.result() for f in [threads[t].submit(function, t, *arguments) for t in tenants]]

    def warm_up(tenant):
        for action in 3 * list(WEIGHTS):
            action(tenant, tenant.pick())
        load(tenant, WARM_UP_SECONDS, failed)
        tenant.leave()

    show("start", settled_reading(server))
    everyone(warm_up)
    baseline = settled_reading(server)
    show("baseline", baseline)
    for number in range(1, ROUNDS + 1):
        done += sum(everyone(load, SECONDS / ROUNDS, failed), Counter())
        show(f"{number * SECONDS / ROUNDS:.0f} s", {"steps": done.total()} | settled_reading(server))
    everyone(Tenant.leave)
    end = settled_reading(server)
    show("end", end)
    show("steps", dict(done.most_common()))
    show("server", {"cpu_seconds": server.cpu_seconds(), "peak_kb": server.rss_kb("VmHWM")})

    assert server.log == ""
    assert end.pop("memory_kb") <= baseline.pop("memory_kb") + MEMORY_SLACK_KB
    assert end == baseline
