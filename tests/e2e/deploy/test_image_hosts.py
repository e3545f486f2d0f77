"""A server with the privileges that the two images.yaml files give it, and with fewer.

Only a rootful engine could run those files, so the test machine stands in for the container.
"""

import re
import subprocess
from pathlib import Path

import pytest
from support import images
from support.pool import create

from .tools import (
    claim_names,
    compose_project,
    environment_of,
    granted_capabilities,
    pod_template,
    program,
)

pytestmark = pytest.mark.static_only

(HOST,) = pod_template("images")["containers"]
CAPABILITIES = granted_capabilities("images")
BEYOND_A_POOL = sorted(set(CAPABILITIES) - set(granted_capabilities("pool")))
# What a container runtime does to /proc and /sys.
AS_IN_A_CONTAINER = """
    for path in /proc/sys /proc/fs /sys; do mount -n --rbind -o ro $path $path; done
    mount -n --bind /dev/null /proc/timer_list
"""
NET_BIND_SERVICE = 10


@pytest.fixture
def start_host(start_server, machine):
    images.require_image_host()
    machine.sh(AS_IN_A_CONTAINER)

    def start(*, caps=CAPABILITIES, wrapper=()):
        variables = environment_of(HOST, {"apps.kubernetes.io/pod-index": "2"})
        env = {name: variables[name] for name in ("SBX_IMAGE_ID_RANGE", "SBX_SANDBOX_DEFAULTS")}
        if not HOST["securityContext"]["allowPrivilegeEscalation"]:
            wrapper = ["setpriv", "--no-new-privs", *wrapper]
        return start_server("pool", env=env, caps=caps, wrapper=wrapper)

    return start


@pytest.fixture(scope="module")
def image():
    """Two layers, of which the second needs a whiteout, a setuid bit and a file capability."""
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", "/usr/bin/id"], text=True))
    layer = images.tar(
        *(images.file(path[1:], Path(path).read_bytes(), mode=0o755) for path in libraries),
        images.file("setuid-id", Path("/usr/bin/id").read_bytes(), mode=0o6755, gid=images.STAFF_GID),
        images.file(
            "capable",
            Path("/bin/cat").read_bytes(),
            mode=0o755,
            xattrs=images.file_capability(NET_BIND_SERVICE),
        ),
        images.whiteout("bin/vi"),
    )
    return images.oci_archive([images.busybox_layer(), layer], compression="zstd")


def assert_is_the_image(box):
    assert box.sh("id -u; test ! -e /bin/vi") == "0\n"
    assert box.sh("id -u; /setuid-id -u; /setuid-id -g", user="app").split() == ["1000", "0", "50"]
    effective = box.sh("/capable /proc/self/status | sed -n 's/^CapEff:.//p'", user="app")
    assert int(effective, 16) == 1 << NET_BIND_SERVICE


def why_no_images(server):
    """Checks that a create gives the same reason, and that sandboxes without an image work."""
    health = server.client.get("/health").ok()
    assert "images" not in health["capabilities"]
    assert health["unavailable"]["images"] in create(server, image="any").error(400)
    assert server.box().sh("echo works") == "works\n"
    return health["unavailable"]["images"]


def test_compose_and_kubernetes_give_the_same():
    service = compose_project("images")["services"]["sandbox"]
    assert (service["cap_drop"], sorted(service["cap_add"])) == (["ALL"], sorted(CAPABILITIES))
    assert sorted(service["security_opt"]) == ["apparmor=unconfined", "seccomp=unconfined"]
    security = HOST["securityContext"]
    assert security["appArmorProfile"] == security["seccompProfile"] == {"type": "Unconfined"}
    assert not service.get("privileged") and not security.get("privileged")

    assert [(volume["type"], volume["target"]) for volume in service["volumes"]] == [("volume", "/sbx")]
    mounts = {mount["name"]: mount["mountPath"] for mount in HOST["volumeMounts"]}
    assert [mounts[name] for name in claim_names("images")] == ["/sbx"]


def test_those_privileges_are_enough(start_host, image):
    server = start_host()
    images.assert_gives_images(server)
    images.add_image(server, "task", image)
    source = server.box(image="task")
    assert_is_the_image(source)
    source.write("/home/app/note", "written", user="app")
    source.sh("rm /bin/ed; cp -p /setuid-id /home/app/id", pty={"rows": 24, "cols": 80})

    idle_fork = server.box(**{"from": source.id})
    source.sh("rm /bin/awk; cp -p /setuid-id /home/app/again; touch /capable")
    source.spawn("sleep 300")  # From here on its changes are copied, not renamed.
    busy_fork = server.box(**{"from": source.id})
    images.snapshot(source, "prepared").ok()
    later = [busy_fork, server.box(image="prepared")]

    for copy in (idle_fork, *later):
        assert_is_the_image(copy)
        assert copy.sh("test ! -e /bin/ed && ~/id -u && cat ~/note", user="app") == "0\nwritten"
    for copy in later:
        assert copy.sh("test ! -e /bin/awk && ~/again -g", user="app") == "50\n"
    assert {"kind": "deleted", "path": "/bin/ed"} in source.get("/changes").ok()["changes"]

    assert server.client.delete("/v1/sandboxes").ok() == {"deleted": 4}
    assert server.stop() == 0
    assert_is_the_image(server.start().box(image="prepared"))


@pytest.mark.parametrize("missing", BEYOND_A_POOL)
def test_without_one_capability_the_server_names_it(start_host, missing):
    reason = why_no_images(start_host(caps=[name for name in CAPABILITIES if name != missing]))
    assert missing in reason


def test_a_seccomp_profile_that_refuses_pivot_root_is_named(start_host):
    refusal = ["--trace=pivot_root", "--inject=pivot_root:error=EPERM", "--output=/dev/null"]
    server = start_host(wrapper=[program("strace"), "--follow-forks", "--daemonize", *refusal])
    assert "pivot_root" in why_no_images(server)


def test_no_new_privileges_takes_away_only_setuid(start_host, image):
    server = start_host(wrapper=["setpriv", "--no-new-privs"])
    images.add_image(server, "task", image)
    box = server.box(image="task")
    assert (box.sh("id -u"), box.sh("/setuid-id -u", user="app")) == ("0\n", "1000\n")


UNUSABLE_STORES = {
    "on a read-only root": "mount -n -t tmpfs -o ro,mode=755 none sbx",
    "on the container's overlayfs": """
        mkdir layers; mount -n -t tmpfs none layers; mkdir layers/lower layers/upper layers/work
        mount -n -t overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work none sbx
    """,
    "a file": "touch sbx/store",
}


@pytest.mark.parametrize("store", UNUSABLE_STORES)
def test_a_pool_starts_where_the_store_cannot_be(start_server, machine, store):
    images.require_image_host()
    path = f"{machine.work}/sbx/store"
    server = start_server("pool", env={"SBX_STORE_DIR": path}, setup=f"mkdir sbx\n{UNUSABLE_STORES[store]}")
    assert path in why_no_images(server)


@pytest.mark.parametrize("mode", ["dedicated", "grant"])
def test_the_modes_of_the_systemd_unit_have_no_use_for_a_store(start_server, machine, mode):
    server = start_server(mode, ordinary_user=True, env={"SBX_STORE_DIR": f"{machine.work}/store"})
    assert server.stop() == 0
    assert not machine.path("store").exists() and "store" not in server.log
