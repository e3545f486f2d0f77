"""Every test in this folder runs at each Landlock ABI, with each create option.

`mine` does the probing and `other` is its sibling; both have the option. A test states the outcome for
each option with `option.choose`, so whatever an option gives up is written where it is checked.
"""

import contextlib
from dataclasses import dataclass

import pytest
from support.machine import CONTAINED, Machine, private_network
from support.server import Server, require_namespaces, require_root

OPTIONS = {
    "plain": lambda machine: {},
    "read_paths": lambda machine: {"read_paths": [f"{machine.scratch}/testbed"]},
    "shared_tmp": lambda machine: {"shared_tmp": True},
    "listen": lambda machine: {"listen": True},
    "private": lambda machine: {"view": "private"},
    "private_offline": lambda machine: {"view": "private", "network": "none"},
    "copy": lambda machine: {},
}

# Open to every uid, so that only confinement can refuse them.
FURNITURE = """
    mkdir -p ../testbed ../elsewhere /run/secrets /run/furniture
    for directory in ../testbed ../elsewhere /run/secrets /run/furniture; do
        echo content > $directory/file; chmod 777 $directory; chmod 666 $directory/file
    done
    cp /usr/bin/id /run/furniture/setuid-id; chmod 6755 /run/furniture/setuid-id
"""
# A file of the test's own stands for a device that is open to all. Homes in memory are quicker to remove.
if CONTAINED:
    FURNITURE += "cp ../elsewhere/file /dev/kmsg"
else:
    FURNITURE += (
        "mount --bind ../elsewhere/file /dev/kmsg; mkdir ../homes; mount -t tmpfs -o mode=711 none ../homes"
    )


@dataclass(frozen=True)
class Option:
    name: str
    fields: dict

    def choose(self, usual, **exceptions):
        """The value for this option. `private` covers `private_offline` unless that is named too."""
        assert exceptions.keys() <= OPTIONS.keys()
        return exceptions.get(self.name, exceptions.get(self.name.removesuffix("_offline"), usual))


@pytest.fixture(scope="module")
def host(abi):
    require_root("pool mode gives each sandbox a uid")
    with private_network(), contextlib.closing(Machine()) as machine:
        machine.boot()
        settings = {"SBX_MAX_LANDLOCK_ABI": abi}
        with contextlib.closing(Server(machine, "pool", env=settings, setup=FURNITURE)) as server:
            yield server.start()
        machine.sh("rm -r /run/secrets/file /run/furniture")  # A container's /run outlives the machine.


@pytest.fixture(params=OPTIONS)
def option(request, host):
    if request.param.startswith("private"):
        require_namespaces("the private view")
    yield Option(request.param, OPTIONS[request.param](host.machine))
    host.client.delete("/v1/sandboxes").ok()


@pytest.fixture
def other(host, option):
    return host.box(**option.fields)


@pytest.fixture
def mine(host, option, other):
    return host.box(**option.choose(option.fields, copy={"from": other.id}))
