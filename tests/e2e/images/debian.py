"""A minimal Debian root file system, with the packages of sudo, PostgreSQL, nginx and curl waiting in /debs.

It is made once, from this machine's apt sources, and kept in .toolchain/. SBX_TEST_DEBIAN_TAR names a copy
of that file to use instead.
"""

import fcntl
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.machine import REPO, SYSTEM_PATH

BUILD = """
    debootstrap --variant=minbase "$1" root "$2"
    # With package lists, apt would fetch what it also has as a file.
    rm root/var/cache/apt/archives/*.deb root/var/lib/apt/lists/*_*
    mkdir -p root/debs/partial
    apt-get install -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \
        -o "Dir::State::status=$PWD/root/var/lib/dpkg/status" -o "Dir::Cache::archives=$PWD/root/debs" \
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= sudo postgresql nginx curl
    tar --numeric-owner --xattrs -C root -cf debian.tar .
"""


def root_file_system():
    """The path of its plain tar."""
    if given := os.environ.get("SBX_TEST_DEBIAN_TAR"):
        return Path(given)
    cached = REPO / ".toolchain/debian.tar"
    if not cached.exists():
        cached.parent.mkdir(exist_ok=True)
        with cached.with_suffix(".lock").open("w") as lock:  # Parallel workers make it once.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not cached.exists():
                _bootstrap(cached)
    return cached


def _bootstrap(target):
    if not shutil.which("debootstrap", path=SYSTEM_PATH):
        pytest.skip("needs debootstrap, or SBX_TEST_DEBIAN_TAR")
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", f"Codename: {release}"]
    mirrors = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    if not mirrors:
        pytest.skip("needs Debian's package lists (apt-get update), or SBX_TEST_DEBIAN_TAR")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        # What debootstrap mounts or starts ends with these namespaces.
        fence = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
        argv = [*fence, "sh", "-ec", BUILD, "sh", release, mirrors[0]]
        subprocess.run(argv, cwd=scratch, env=os.environ | {"PATH": SYSTEM_PATH}, check=True)
        Path(scratch, "debian.tar").rename(target)
