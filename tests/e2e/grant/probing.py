"""Trying things from inside a run."""

import json

import pytest
from support.machine import REAL_ROOT, proc_status
from support.pool import PYTHON, as_uid
from support.server import require_namespaces, require_root

PROBE = """
import json, os, resource, socket, sys
def error(attempt):
    try:
        exec(attempt)
    except OSError as failure:
        return failure.errno
print(json.dumps([error(attempt) for attempt in json.load(sys.stdin)]))
"""

# Those of a default container that a root server needs.
CONTAINER_CAPABILITIES = ["chown", "dac_override", "fowner", "kill", "setgid", "setuid"]

every_isolation = pytest.mark.parametrize(
    ("user", "isolation"),
    [("root", "process"), ("ordinary", "process"), ("root", "container"), ("root", 6), ("ordinary", 6)],
)


def inner_pid(server):
    return int(proc_status(server.pid)["NSpid"].split()[-1])


def require_private_view():
    require_root("the private view mounts")
    require_namespaces("the private view")


def unconfined_errors(machine, uid, *attempts):
    """The control for `errors`: the same statements with that uid, outside any run."""
    as_user = as_uid(uid) if REAL_ROOT else []
    done = machine.run([*as_user, PYTHON, "-c", PROBE], input=json.dumps(attempts))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def errors(backend, *attempts, **fields):
    """The errno of each Python statement in a run, or None where it works."""
    return json.loads(backend.python(PROBE, stdin=json.dumps(attempts), **fields))
