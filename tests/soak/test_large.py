"""Prints the cost of each job at its usual size and at ten times that, and waits out the slow deadline."""

import time

import pytest
from support import sizes
from support.steps import begin_upload

USUAL = {
    sizes.listing: 50_000,
    sizes.download: 500_000_000,
    sizes.upload: 500_000_000,
    sizes.connections: 900,
}


@pytest.mark.parametrize("factor", [1, 10])
@pytest.mark.parametrize("job", USUAL)
def test_size(start_server, job, factor):
    size = factor * USUAL[job]
    print(f"\n{job.__name__} {size:,}: {job(start_server('pool', env={'SBX_LOG': 'warn'}).box(), size)}")


def test_a_body_may_pause_for_just_under_a_minute(start_server):
    box = start_server("pool", env={"SBX_LOG": "warn"}).box()
    box.write("late", b"old")
    with begin_upload(box, "in-time", 2) as in_time, begin_upload(box, "late", 2) as late:
        started = time.monotonic()
        in_time.send("a")
        late.send("a")
        time.sleep(57)
        assert in_time.send("b").answer().ok()["size"] == 2
        assert late.answer().error(408)
        assert 60 <= time.monotonic() - started < 65
        assert late.at_eof()
    assert (box.read("in-time"), box.read("late")) == (b"ab", b"old")
