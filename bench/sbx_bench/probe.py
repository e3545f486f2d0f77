"""Measures a light request while a heavy one runs."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from .host import Host
from .load import Request, Sample, Timing

PAUSE_NS = 1_000_000


def timed(action: Callable[[], object]) -> tuple[int, int]:
    start = time.monotonic_ns()
    action()
    return start, time.monotonic_ns()


def meanwhile(host: Host, light: Request, heavy: Callable[[], Timing]) -> Sample:
    """Repeats `light` for as long as `heavy` runs, and gives the latencies of those that overlapped it."""
    stop = threading.Event()

    def probe() -> list[tuple[int, int]]:
        spans = []
        with closing(host.connect()) as connection:
            while True:
                spans.append(timed(lambda: host.ask(light, connection)))
                if stop.wait(PAUSE_NS / 1e9):
                    return spans

    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(probe)
        try:
            first, last = heavy().window
        finally:
            stop.set()
    # A stall also holds up the probes that were due during it; without them it would count only once.
    due = [
        (sent, end)
        for start, end in probing.result()
        for sent in range(start, max(start + 1, end - PAUSE_NS), PAUSE_NS)
    ]
    return Timing([(sent, end) for sent, end in due if end >= first and sent <= last] or due).median()
