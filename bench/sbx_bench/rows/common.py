"""Shapes that many rows share."""

from collections.abc import Callable

from ..box import TRUE, Box, one_box
from ..fixtures import MIB, Fixture
from ..host import Host
from ..load import Request
from ..row import WORKS, Floor, Row, Setup, Trial, Unit


def repeated(count: int, make: Callable[[Box], Request], clients: int = 1) -> Setup:
    """One request, sent `count` times a round."""

    def setup(host: Host) -> Trial:
        requests = [make(one_box(host))] * host.scaled(count)
        if clients == 1:
            return lambda: host.send(requests).median()
        return lambda: host.send(requests, clients=clients).each()

    return setup


def large_blob(host: Host) -> Fixture:
    return host.fixtures.blob(host.scaled(128 * MIB))


def agent_row(name: str, what: str, setup: Setup, unit: Unit = "s", floor: Floor | None = None) -> Row:
    return Row(name, "agent", what, setup, WORKS, unit=unit, floor=floor, rounds=3, extension=True)


def _spawn(host: Host) -> Trial:
    return lambda: host.time_inside("spawn", str(host.scaled(300)), *TRUE, result=0).median()


SPAWN = Floor("vfork, exec, wait", _spawn)
