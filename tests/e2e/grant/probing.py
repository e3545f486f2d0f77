"""Trying things from inside a run."""

import json

import pytest
from support.server import require_namespaces, require_root

PROBE = """
import json, os, resource, sys
def error(attempt):
    try:
        exec(attempt)
    except OSError as failure:
        return failure.errno
print(json.dumps([error(attempt) for attempt in json.load(sys.stdin)]))
"""

every_isolation = pytest.mark.parametrize(
    ("user", "isolation"),
    [("root", "process"), ("ordinary", "process"), ("root", "container"), ("root", 6), ("ordinary", 6)],
)


def require_private_view():
    require_root("the private view mounts")
    require_namespaces("the private view")


def errors(backend, *attempts, **fields):
    """The errno of each Python statement in a run, or None where it works."""
    return json.loads(backend.python(PROBE, stdin=json.dumps(attempts), **fields))
