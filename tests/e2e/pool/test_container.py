"""A default rootless container is much like a Hugging Face Job: all but the private view works in it."""

import json
import re
from pathlib import Path

import pytest
from support.container import run_in_container, run_tests_in_container
from support.machine import BINARY

pytestmark = pytest.mark.static_only  # LeakSanitizer needs a right to trace that the container lacks.

# What cannot be tested without namespaces, a second container, or a feature of this machine.
ACCEPTED_SKIPS = r"needs namespaces|already inside a container|this (kernel|machine) has no|is not installed"


@pytest.mark.parametrize("part", ["isolation", pytest.param("the rest", marks=pytest.mark.release_check)])
def test_the_pool_tests_pass_in_a_default_container(part):
    folder = Path(__file__).parent
    selection = [folder / "isolation"] if part == "isolation" else [folder, f"--ignore={folder}/isolation"]
    done = run_tests_in_container(BINARY, *selection, "-m", "not scale", "--tb=short")
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100
    skips = re.findall(r"^SKIPPED .*", done.stdout, re.MULTILINE)
    assert [line for line in skips if not re.search(ACCEPTED_SKIPS, line)] == []


def test_the_default_settings_work_in_a_default_container():
    script = """
        "$0" & until "$0" health; do sleep 0.05; done 2>/dev/null >&2
        curl -sS -X POST -H "X-Sandbox-Token: $SBX_TOKEN" localhost:49983/v1/sandboxes
        kill $!; wait $!
    """
    settings = {"SBX_TOKEN": "token-of-the-container", "SBX_HOST_MODE": "1"}
    done = run_in_container(["sh", "-ec", script, BINARY], share=[BINARY], env=settings, timeout=60)
    assert done.returncode == 0, done.stderr
    (made,) = json.loads(done.stdout)["sandboxes"]
    assert (made["home"], made["confinement"]) == (f"/sbx/homes/{made['id']}", "landlock")
    assert 20000 <= made["uid"] < 59999
