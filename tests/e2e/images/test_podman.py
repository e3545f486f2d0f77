"""An image that podman built has the same files here as under `podman run`, whichever way it came."""

import pytest
from support.container import Podman
from support.images import add_image, busybox_layer, delete_image
from support.pool import delete

from .registry import Registry, pull
from .store_checks import assert_no_stray_layer

CONTAINERFILE = """
FROM localhost/base
WORKDIR /data
RUN mkdir -p gone/deep emptied moved to-file shared \\
 && for name in a gone/deep/b emptied/c moved/d to-file/e to-directory changed; do echo $name > $name; done \\
 && ln a twin && ln -s ../etc/passwd link && ln -s /nowhere dangling && chown -h 7:8 link && mkfifo fifo \\
 && cp a setuid && chown app:staff setuid shared && chmod 4750 setuid && chmod 3775 shared
RUN rm -r gone emptied to-file to-directory /bin/vi \\
 && mkdir -m 700 emptied to-directory && echo new > emptied/new && echo file > to-file \\
 && mv moved arrived && chmod 0 arrived/d && echo more >> changed && chown 65534:65534 changed
RUN mkdir gone && rm dangling && echo spaced > 'a b é' && touch -d 2001-02-03 emptied/new /tmp/left
ENV GREETING="two words"
USER app
WORKDIR /data/shared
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


def test_every_route_gives_podmans_files(podman, server, machine):
    registry = Registry(machine)
    context = podman.make_directory("context")
    (context / "Containerfile").write_text(CONTAINERFILE)
    (podman.directory / "base.tar").write_bytes(busybox_layer())
    podman.run("import", "--change=ENV PATH=/bin", "base.tar", "localhost/base")
    podman.run("build", "--layers", "--network=none", "--pull=never", "--tag=task", context)

    def under_podman(script, *options):
        return podman.run(
            "run", "--rm", "--network=none", "--pull=never", *options, "task", "sh", "-ec", script
        ).stdout

    files, settings = sorted(under_podman(FILES, "--user=0").splitlines()), under_podman(SETTINGS)
    assert "./data/shared directory 3775 1000:50" in files

    for kind in ("docker-archive", "oci-archive"):
        podman.run("save", f"--format={kind}", f"--output={kind}.tar", "task")
        add_image(server, kind, (podman.directory / f"{kind}.tar").read_bytes())
        assert_same(server, kind, files, settings)
    podman.run("push", "--tls-verify=false", "task", registry.source("task"))
    assert pull(server, "pulled", registry.source("task"))[-1].get("name") == "pulled"
    assert_same(server, "pulled", files, settings)


def assert_same(server, name, files, settings):
    """Removes the image afterwards, so that the next route finds none of its layers unpacked."""
    box = server.box(image=name)
    assert sorted(box.sh(["sh", "-ec", FILES], user="root").splitlines()) == files
    assert box.sh(SETTINGS) == settings
    delete(box)
    delete_image(server, name).ok()
    assert_no_stray_layer(server.machine)
