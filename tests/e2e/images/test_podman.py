"""An image that podman built has the same files here as under `podman run`, whichever way it came."""

import pytest
from support.container import Podman
from support.images import add_image, busybox_layer, delete_image
from support.machine import SYSTEM_PATH
from support.pool import delete

from . import debian
from .registry import Registry, pull
from .store_checks import assert_no_stray_layer

CONTAINERFILE = """
FROM localhost/base
WORKDIR /data
RUN mkdir -p gone/deep emptied moved to-file shared \\
 && for name in a gone/deep/b emptied/c moved/d to-file/e to-directory changed; do echo $name > $name; done \\
 && ln a twin && ln -s ../etc/passwd link && ln -s /nowhere dangling && chown -h 7:8 link && mkfifo fifo \\
 && cp a setuid && chown 1000:50 setuid shared && chmod 4750 setuid && chmod 3775 shared
RUN rm -r gone emptied to-file to-directory /bin/more \\
 && mkdir -m 700 emptied to-directory && echo new > emptied/new && echo file > to-file \\
 && mv moved arrived && chmod 0 arrived/d && echo more >> changed && chown 65534:65534 changed
RUN mkdir gone && rm dangling && echo spaced > 'a b é' && touch -d 2001-02-03 emptied/new /tmp/left
ENV GREETING="two words"
"""

# What a runtime mounts, or makes to mount on, is left out. So are the times and link counts of directories.
FILES = r"""
cd /
list() {
    find . \( -path ./proc -o -path ./sys -o -path ./dev -o -path ./run -o -path ./etc/hosts \
        -o -path ./etc/hostname -o -path ./etc/resolv.conf -o -path ./etc/mtab \) -prune -o "$@"
}
list -type d ! -name . -exec stat -c '%n %F %a %u:%g' {} +
list ! -type d -exec stat -c '%N %F %a %u:%g %h %s %Y' {} +
list -type f -exec sha256sum {} +
"""
SETTINGS = 'echo "$GREETING"; id; pwd; echo $HOME'


@pytest.fixture
def podman(network):
    with Podman() as opened:
        yield opened


@pytest.fixture(params=["busybox", pytest.param("debian", marks=pytest.mark.release_check)])
def base(request):
    """A root file system, and an account of it. Name it before `network`, which has no way to a mirror."""
    if request.param == "debian":
        return debian.root_file_system().read_bytes(), "www-data"
    return busybox_layer(), "app"


def assert_same(server, name, files, settings=None):
    """Removes the image afterwards, so that the next route finds none of its layers unpacked."""
    box = server.box(image=name, network="none")  # An allowlist adds the proxy's settings.
    assert sorted(box.sh(["sh", "-ec", FILES], user="root").splitlines()) == files
    assert settings is None or box.sh(SETTINGS) == settings
    delete(box)
    delete_image(server, name).ok()
    assert_no_stray_layer(server.machine)


def test_every_route_gives_podmans_files(base, podman, server, machine):
    def under_podman(image, script, *options):
        run = ["run", "--rm", "--network=none", "--pull=never", *options]
        return podman.run(*run, image, "sh", "-ec", script).stdout

    rootfs, account = base
    (podman.directory / "base.tar").write_bytes(rootfs)
    podman.run("import", f"--change=ENV PATH={SYSTEM_PATH}", "base.tar", "localhost/base")
    add_image(server, "base", rootfs)
    assert_same(server, "base", sorted(under_podman("base", FILES).splitlines()))

    context = podman.make_directory("context")
    (context / "Containerfile").write_text(f"{CONTAINERFILE}USER {account}\n")
    podman.run("build", "--layers", "--network=none", "--pull=never", "--tag=task", context, timeout=600)
    files = sorted(under_podman("task", FILES, "--user=0").splitlines())
    settings = under_podman("task", SETTINGS)
    assert "./data/shared directory 3775 1000:50" in files

    for kind in ("docker-archive", "oci-archive"):
        podman.run("save", f"--format={kind}", f"--output={kind}.tar", "task")
        add_image(server, kind, (podman.directory / f"{kind}.tar").read_bytes())
        assert_same(server, kind, files, settings)
    source = Registry(machine).source("task")
    podman.run("push", "--tls-verify=false", "task", source)
    assert pull(server, "pulled", source)[-1].get("name") == "pulled"
    assert_same(server, "pulled", files, settings)
