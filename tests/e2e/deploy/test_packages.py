"""Each way to install the server, away from the checkout, and the release's digests."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import wait_until
from support.client import Result
from support.machine import BINARY, REPO, SYSTEM_PATH
from support.server import TOKEN

from .tools import output_of, program

pytestmark = pytest.mark.static_only

FIXED_TIME = {"SOURCE_DATE_EPOCH": "1700000000"}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    output_of(REPO / "scripts/release", "release", env=os.environ | FIXED_TIME | {"SBX_DIST": str(directory)})
    return directory


def start(machine, argv, env, timeout=20):
    """Starts a server on its default port, and gives what it has printed by then."""
    with machine.path("log").open("w") as log:
        server = machine.popen(argv, env={"PATH": SYSTEM_PATH} | env, stdout=log, stderr=log)

    def listens():
        printed = machine.path("log").read_text()
        assert server.poll() is None, printed[-4000:]
        return "listening on 127.0.0.1:49983" in printed and printed

    return wait_until(listens, "the start-up line", timeout)


def first_example(text):
    return re.search(r"^curl (.*\\\n)*.*", text, re.MULTILINE)[0]


def assert_counts_to_three(machine, example):
    program("curl")
    result = Result([json.loads(line) for line in machine.sh(example).splitlines()])
    assert (result.stdout, result.exit_code) == ("1\n2\n3\n", 0)


def install_deb(machine, dist):
    database = machine.path("root/var/lib/dpkg")
    database.mkdir(parents=True)
    (package,) = dist.glob("*.deb")
    machine.path("package.deb").write_bytes(package.read_bytes())
    machine.sh(f"{program('dpkg')} --root=root --log=dpkg.log --install package.deb")
    return "root/usr"


def install_tarball(machine, dist):
    (tarball,) = dist.glob("*.tar.gz")
    output_of("tar", "--extract", "--file", tarball, "--directory", machine.path(""))
    return tarball.name.removesuffix(".tar.gz")


def install_with_cmake(machine, _):
    machine.sh(f"'{REPO}/.toolchain/env/bin/cmake' --install '{REPO}/build/release' --prefix prefix")
    return "prefix"


@pytest.mark.parametrize("install", [install_deb, install_tarball, install_with_cmake])
def test_an_installed_server_runs_the_first_example(machine, dist, install):
    prefix = install(machine, dist)
    assert machine.path(f"{prefix}/lib/systemd/system/sbx-server.service").is_file()
    example = first_example(machine.path(f"{prefix}/share/doc/sbx-server/README.md").read_text())
    start(machine, [f"{prefix}/bin/sbx-server"], {"SBX_TOKEN": TOKEN, "SBX_BIND": "127.0.0.1"})
    assert_counts_to_three(machine, re.sub(r"(X-Sandbox-Token: )[^'\"]*", rf"\g<1>{TOKEN}", example))


def test_the_sums_cover_every_file_of_the_release(dist):
    sums = dict(reversed(line.split()) for line in (dist / "SHA256SUMS").read_text().splitlines())
    files = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in dist.glob("sbx-server*")}
    assert sums == files and len(files) == 3


def test_the_binary_is_static_and_at_most_3_mb():
    headers = output_of(program("readelf"), "--program-headers", "--section-headers", BINARY)
    assert "LOAD" in headers and "INTERP" not in headers and ".symtab" not in headers
    assert BINARY.stat().st_size <= 3_000_000


def clone_checkout(machine):
    """Clones the working tree as it is now, uncommitted changes included, into `clone`."""
    git = program("git")
    if subprocess.run([git, "-C", REPO, "rev-parse"], capture_output=True).returncode != 0:
        pytest.skip("needs a git checkout")
    machine.sh(f"""
        git init --quiet --bare origin
        commit() {{ git --git-dir=origin --work-tree='{REPO}' -c user.name=test -c user.email= "$@"; }}
        commit add --all
        commit commit --quiet --message=Snapshot
        git clone --quiet "file://$PWD/origin" clone
        mkdir clone/.toolchain
        ln -s '{REPO}/.toolchain/env' clone/.toolchain/env
    """)


@pytest.mark.release_check
def test_a_clone_runs_the_first_example_and_builds_the_same_release(machine, dist):
    clone_checkout(machine)
    # The clone borrows the toolchain, and zig's compiled libc++, but none of our objects.
    zig_cache = re.search(r'global_cache_dir = "(.*)"', output_of(REPO / ".toolchain/env/bin/zig", "env"))[1]
    env = FIXED_TIME | {"PATH": SYSTEM_PATH, "ZIG_GLOBAL_CACHE_DIR": str(Path(zig_cache).resolve())}

    printed = start(machine, ["nice", "clone/scripts/run"], env, timeout=3000)
    assert_counts_to_three(machine, first_example(printed))

    released = machine.run(["clone/scripts/release", "release"], env=env)
    assert released.stdout == (dist / "SHA256SUMS").read_text(), released.stderr
