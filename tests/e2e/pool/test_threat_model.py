"""The threat model names a test for each promise; none of those names may go stale."""

import re

from support.machine import REPO

NAMED_TEST = re.compile(r"`([\w/]+\.py)::(test_\w+)`")


def test_every_named_test_exists():
    text = (REPO / "docs/threat-model.md").read_text()
    named = NAMED_TEST.findall(text)
    assert len(named) == text.count("::test_") > 0

    def exists(file, name):
        path = REPO / "tests/e2e" / file
        return path.is_file() and re.search(rf"^def {name}\(", path.read_text(), re.MULTILINE)

    assert [f"{file}::{name}" for file, name in named if not exists(file, name)] == []
