"""Shared code of the end-to-end tests: `machine` isolates, `server` starts, `client` talks."""

import time

MIB = 1 << 20


def wait_until(condition, what="the condition", timeout=20.0):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
