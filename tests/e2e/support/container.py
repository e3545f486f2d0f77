"""Rootless podman: containers with the default capabilities and seccomp profile, and no Docker engine.

Podman never runs as root, where it would use the machine's own cgroups. A root test run hands it to the
account named by SBX_TEST_USER (default: sbxtest), which needs a range in /etc/subuid and /etc/subgid.
"""

import contextlib
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pytest

from .machine import CONTAINED, REAL_ROOT, REPO, SYSTEM_PATH

SYSTEM_TREES = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc")
DAEMONLESS = ("--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none", "--storage-driver=vfs")


def account_name() -> str:
    return os.environ.get("SBX_TEST_USER", "sbxtest")


def why_unavailable() -> str | None:
    """The reason that no container can be started here, or None if one can."""
    if CONTAINED:
        return "already inside a container"
    if not REAL_ROOT:
        return "needs root: the tests run in a user namespace of one uid, which podman cannot subdivide"
    for program in ("podman", "runc", "newuidmap"):
        if shutil.which(program, path=SYSTEM_PATH) is None:
            return f"rootless containers need {program}"
    name = account_name()
    ranges = Path("/etc/subuid")
    if not ranges.exists() or not any(row.startswith(f"{name}:") for row in ranges.read_text().splitlines()):
        return f"rootless containers need the account {name}, with a range in /etc/subuid"
    return None


class Podman:
    """A podman with its own empty storage, as a context manager. Skips the test where there is none.

    `directory` belongs to podman's account: put build contexts and bind-mounted files there.
    """

    def __init__(self) -> None:
        if reason := why_unavailable():
            pytest.skip(reason)
        self.account = pwd.getpwnam(account_name())
        self.directory = Path(tempfile.mkdtemp(prefix="sbx-podman-", dir="/var/tmp"))
        self.directory.chmod(0o755)
        self._own(self.directory)
        self._runtime = self.make_directory("run", mode=0o700)

    def __enter__(self) -> "Podman":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def make_directory(self, name: str, mode: int = 0o755) -> Path:
        path = self.directory / name
        path.mkdir()
        path.chmod(mode)
        self._own(path)
        return path

    def argv(self, *arguments: str | Path) -> list[str]:
        """The command line of `podman <arguments>` as the ordinary user, with a clean environment."""
        environment = [f"PATH={SYSTEM_PATH}", f"HOME={self.directory}", f"XDG_RUNTIME_DIR={self._runtime}"]
        command = ["env", "-i", "-C", str(self.directory), *environment, "podman", "--log-level=error"]
        identity = [f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}", "--clear-groups"]
        return ["setpriv", *identity, *command, *DAEMONLESS, *map(str, arguments)]

    def run(
        self, *arguments: str | Path, check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Runs `podman <arguments>` to its end, and captures what it prints."""
        done = _capture(self.argv(*arguments), timeout)
        assert not check or done.returncode == 0, f"podman {arguments}: {done.stdout}{done.stderr}"
        return done

    def system_image(self) -> list[str]:
        """The last options of `podman run`, for an image made of this machine's own programs, read-only.

        No registry is needed, and /tmp, /opt, /run and the rest start empty.
        """
        root = Path(tempfile.mkdtemp(prefix="rootfs-", dir=self.directory))
        options = []
        for name in SYSTEM_TREES:
            tree = Path("/", name)
            if tree.is_symlink():
                (root / name).symlink_to(tree.readlink())
            elif tree.is_dir():
                options.append(f"--volume={tree}:{tree}:ro")
        plain = dict.fromkeys((".", "home", "opt", "root", "run", "var"), 0o755)
        for name, mode in (plain | {"tmp": 0o1777, "var/tmp": 0o1777}).items():
            (root / name).mkdir(exist_ok=True)
            (root / name).chmod(mode)
            self._own(root / name)
        (root / "var/run").symlink_to("/run")
        return [*options, "--rootfs", str(root)]

    def close(self) -> None:
        self.run("rm", "--all", "--force", "--time=0", check=False)
        # Podman leaves one process behind, to hold its user namespace.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((self._runtime / "libpod/tmp/pause.pid").read_text()), signal.SIGKILL)
        subprocess.run(["rm", "-rf", "--one-file-system", self.directory], check=False)

    def _own(self, path: Path) -> None:
        os.chown(path, self.account.pw_uid, self.account.pw_gid)


def run_in_container(
    command: Sequence[str | Path],
    *,
    share: Iterable[Path] = (),
    env: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs `command` as PID 1 of a default container on the system image, with only a loopback network.

    Each path in `share` appears read-only at its own place. `options` go to `podman run`.
    """
    with Podman() as podman:
        mounts, volumes = [], []
        for index, path in enumerate(share):
            # Podman's account may be unable to reach the path, as with a checkout under /root.
            source = podman.directory / f"share-{index}"
            source.mkdir() if path.is_dir() else source.touch()
            mounts.append(shlex.join(["mount", "--bind", "-o", "ro", str(path), str(source)]))
            volumes.append(f"--volume={source}:{path}:ro")
        variables = [f"--env={name}={value}" for name, value in (env or {}).items()]
        arguments = ["--rm", "--network=none", *options, *volumes, *variables, *podman.system_image()]
        argv = podman.argv("run", *arguments, *command)
        if mounts:
            argv = ["unshare", "--mount", "sh", "-ec", "\n".join([*mounts, 'exec "$@"']), "sh", *argv]
        return _capture(argv, timeout)


def run_tests_in_container(binary: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs `pytest <arguments>` from the repository's root, inside a default container, against `binary`."""
    binary = Path(binary).resolve()
    needed = {Path(sys.prefix), Path(sys.base_prefix), binary}
    trees = [REPO, *(Path("/", name) for name in SYSTEM_TREES)]
    outside = [path for path in sorted(needed) if not any(path.is_relative_to(tree) for tree in trees)]
    # The shell stays as PID 1 and reaps whatever a killed server leaves.
    init = ["/bin/sh", "-c", '"$@"; exit $?', "sh"]
    return run_in_container(
        [*init, sys.executable, "-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider", *arguments],
        share=[REPO, *outside],
        env={"SBX_SERVER": str(binary), "SBX_TEST_CONTAINED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        options=[f"--workdir={REPO}"],
        timeout=900,
    )


def _capture(argv: Sequence[str], timeout: float) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, check=False
    )
