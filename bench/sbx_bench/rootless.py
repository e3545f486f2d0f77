"""podman and runc in a jail, as the ordinary account SBX_TEST_USER. Root would use the machine's cgroups."""

import json
import os
import pwd
import shutil

from .fixtures import Fixture
from .host import Host
from .jail import ENVIRONMENT, UnavailableError
from .load import Timing

HOME = "/home/rootless"
PODMAN = [
    *("podman", "--log-level=error", "--runtime=runc", "--storage-driver=overlay"),
    *("--cgroup-manager=cgroupfs", "--events-backend=none"),
]
PODMAN_RUN = [*PODMAN, "run", "--pull=never", "--network=none"]


class Rootless:
    """Runs programs as that account, in a new home."""

    def __init__(self, host: Host, *needed: str) -> None:
        for program in needed:
            if shutil.which(program, path=ENVIRONMENT["PATH"]) is None:
                raise UnavailableError(f"{program} is not installed")
        name = os.environ.get("SBX_TEST_USER", "sbxtest")
        account = next((each for each in pwd.getpwall() if each.pw_name == name), None)
        if account is None or account.pw_uid == 0:
            raise UnavailableError(f"SBX_TEST_USER ({name}) is not an ordinary account")

        self._host = host
        for folder in (HOME, f"{HOME}/run"):
            host.jail.outside(folder).mkdir(0o700)
            os.chown(host.jail.outside(folder), account.pw_uid, account.pw_gid)
        self._wrapper = [
            *("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"),
            *("env", "-C", HOME, f"HOME={HOME}", f"XDG_RUNTIME_DIR={HOME}/run"),
        ]

    def run(self, *argv: str) -> None:
        self._host.jail.run(*self._wrapper, *argv)

    def time(self, *argv: str, times: int = 1, prints: int = 0) -> Timing:
        """Each run must succeed, and print that many bytes."""
        return self._host.time_inside("pipe", str(times), *argv, result=prints, wrapper=self._wrapper)


def with_podman(host: Host) -> Rootless:
    user = Rootless(host, "podman", "runc", "newuidmap")
    user.run(*PODMAN, "images")  # The first call makes the storage and the user namespace.
    return user


def with_runc_bundle(host: Host, image: Fixture, command: list[str]) -> Rootless:
    """The home is a bundle that runs the command. It has a network namespace with no way out."""
    user = Rootless(host, "runc")
    user.run("mkdir", "rootfs")
    user.run("tar", "-xf", image.inside, "-C", "rootfs")
    user.run("runc", "spec", "--rootless")
    path = host.jail.outside(f"{HOME}/config.json")
    config = json.loads(path.read_text())
    config["process"] |= {"args": command, "terminal": False}
    config["linux"]["namespaces"].append({"type": "network"})
    path.write_text(json.dumps(config))
    return user
