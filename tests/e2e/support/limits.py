"""Lowers a limit of a running process until the end of a block."""

import contextlib
import itertools
import os
import resource

from .machine import proc_status


@contextlib.contextmanager
def limited(pid, kind, value):
    usual = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (value, usual[1]))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, kind, usual)


def spare_descriptors(pid, spare):
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = (number for number in itertools.count() if number not in used)
    return limited(pid, resource.RLIMIT_NOFILE, next(itertools.islice(free, spare, None)))


def spare_memory(pid, spare):
    return limited(pid, resource.RLIMIT_AS, 1024 * int(proc_status(pid)["VmSize"].split()[0]) + spare)
