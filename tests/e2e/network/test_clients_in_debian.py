"""apt-get in a Debian image behind an allowlist, also where `sudo` and `su -` drop the proxy's variables."""

import contextlib
import re

import pytest
from support.images import add_image, assert_gives_images, busybox_program, require_image_host, snapshot
from support.machine import Machine, private_network
from support.outside import Outside
from support.server import Server

from images import debian

from .mirror import ALLOWED, GREETING, PORTS, REFUSED, Mirror, build

pytestmark = pytest.mark.release_check

PREPARE = """
    apt-get install -y /debs/sudo_*.deb
    useradd -m alice
    echo 'alice ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/alice
    echo root:secret | chpasswd
    echo 'Acquire::https::CaInfo "/etc/ca.pem"; Acquire::Retries "0";' > /etc/apt/apt.conf.d/90test
"""
# The account that starts, and how it runs a command as root.
WAYS = {
    "root": ("root", "{}"),
    "sudo": ("alice", "sudo {}"),
    "su": ("alice", "echo secret | su - -c '{}'"),
    "su-then-sudo": ("root", "su - alice -c 'sudo {}'"),
}


@pytest.fixture(scope="module")
def archive():
    require_image_host()
    return debian.root_file_system()


@pytest.fixture(scope="module")
def world(archive, tmp_path_factory):
    """A mirror, and a pool with the image "prepared": Debian with sudo, the account alice, and wget."""
    with private_network(), contextlib.closing(Machine()) as machine, Outside() as outside:
        machine.boot()
        outside.resolve_for(machine)
        mirror = Mirror(outside, build(tmp_path_factory.mktemp("mirror")))
        with contextlib.closing(Server(machine, "pool")) as server:
            assert_gives_images(server.start())
            with archive.open("rb") as body:
                add_image(server, "debian", body)
            box = server.box(image="debian")
            box.write("/etc/ca.pem", mirror.ca)
            box.write("/usr/bin/wget", busybox_program(), mode="755")
            box.sh(["sh", "-ec", PREPARE], env={"DEBIAN_FRONTEND": "noninteractive"})
            snapshot(box, "prepared").ok()
            yield mirror, server


@pytest.fixture
def mirror(world):
    world[0].asked.clear()
    return world[0]


@pytest.fixture
def pool(world):
    yield world[1]
    world[1].client.delete("/v1/sandboxes").ok()


@pytest.fixture
def box(pool):
    return pool.box(image="prepared", network={"allow": [ALLOWED]})


def as_root(box, way, command):
    user, template = WAYS[way]
    return box.run(template.format(command), user=user)


def use_source(box, url):
    box.write("/etc/apt/sources.list", f"deb [trusted=yes] {url}/debian ./\n")


@pytest.mark.parametrize("scheme", PORTS)
@pytest.mark.parametrize("way", WAYS)
def test_apt_installs_from_a_listed_host_and_gets_403_for_another(box, mirror, way, scheme):
    use_source(box, f"{scheme}://{REFUSED}")
    refused = as_root(box, way, "apt-get update --error-on=any")
    assert refused.exit_code != 0 and re.search(r"403 +Forbidden", refused.stderr), refused
    assert mirror.asked == set()
    assert set(box.get("").ok()["usage"]["denied"]) == {f"{REFUSED}:{PORTS[scheme]}"}

    use_source(box, f"{scheme}://{ALLOWED}")
    for command in ("apt-get update --error-on=any", "apt-get install -y tiny"):
        result = as_root(box, way, command)
        assert result.exit_code == 0, result
    assert box.read("/greeting").decode() == f"{GREETING}\n"
    assert mirror.asked == {(PORTS[scheme], ALLOWED)}


@pytest.mark.parametrize("way", WAYS)
def test_another_program_finds_the_proxy_too(box, mirror, way):
    assert "403 Forbidden" in as_root(box, way, f"wget -O /file http://{REFUSED}/file").stderr
    result = as_root(box, way, f"wget -O /file http://{ALLOWED}/file")
    assert result.exit_code == 0, result
    assert box.sh("uniq /file") == f"{GREETING}\n"


def test_apt_works_with_an_images_default_network(pool, mirror):
    box = pool.box(image="prepared")
    use_source(box, f"https://{ALLOWED}")
    box.sh("sudo apt-get update --error-on=any", user="alice")
    assert GREETING in box.sh("apt-cache show tiny")
