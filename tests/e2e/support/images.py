"""Builds container images as tars in memory, and gives them to a pool server.

rootfs = tar(directory("app"), file("app/main.py", "print()"), symlink("main", "app/main.py"))
archive = docker_archive([busybox_layer(), tar(whiteout("bin/vi"))], User="app", Env=["A=1"])
add_image(server, "task", archive)
"""

import functools
import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

from .machine import CONTAINED, GVISOR, REAL_ROOT, SYSTEM_PATH
from .pool import KERNEL_ABI

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MTIME = 1_500_000_000
APP_UID, APP_GID, STAFF_GID = 1000, 1001, 50  # The BusyBox image's account "app", also in the group "staff".

OCI_TYPE = "application/vnd.oci.image"


class Member(NamedTuple):
    info: tarfile.TarInfo
    data: bytes


def member(name, kind, data=b"", *, mode=0o644, mtime=MTIME, xattrs=None, **fields):
    """One member of a tar. `xattrs` maps names to bytes; `fields` are TarInfo's, such as `uid` and `gid`."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode, info.mtime = kind, len(data), mode, mtime
    for field, value in fields.items():
        setattr(info, field, value)
    for key, value in (xattrs or {}).items():
        info.pax_headers[f"SCHILY.xattr.{key}"] = value.decode(errors="surrogateescape")
    return Member(info, data)


def file(name, data=b"", **fields):
    return member(name, tarfile.REGTYPE, data.encode() if isinstance(data, str) else data, **fields)


def directory(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return member(name, tarfile.SYMTYPE, mode=0o777, linkname=target, **fields)


def hard_link(name, target, **fields):
    return member(name, tarfile.LNKTYPE, linkname=target, **fields)


def whiteout(name):
    """Deletes that path of the layers below."""
    parent, base = os.path.split(name)
    return file(os.path.join(parent, f".wh.{base}"))


def opaque(name):
    """Hides what the layers below have in that directory."""
    return file(os.path.join(name, ".wh..wh..opq"))


def file_capability(number):
    """The `xattrs` of a program that has this capability, permitted and effective."""
    return {"security.capability": struct.pack("<5I", 0x02000001, 1 << number, 0, 0, 0)}


def tar(*members, format=tarfile.PAX_FORMAT):
    """A plain tar: a root file system, or a layer."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def compress(data, compression):
    """`compression` is "plain", "gzip" or "zstd"."""
    if compression == "zstd":
        return subprocess.run(["zstd", "-1", "-c"], input=data, capture_output=True, check=True).stdout
    return {"plain": data, "gzip": gzip.compress(data, 1, mtime=0)}[compression]


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def image_config(layers, *, architecture=ARCHITECTURE, **settings):
    """The configuration of an image of these plain layers. `settings` are `Env`, `User` and the like."""
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
    return json.dumps(config).encode()


def docker_members(layers, *, compression="plain", **settings):
    """What `docker save` writes for these plain layers, lowest first. `manifest.json` comes last."""
    config = image_config(layers, **settings)
    config_name = f"{digest(config)[7:]}.json"
    names = [f"{digest(layer)[7:]}/layer.tar" for layer in layers]
    stored = dict(zip(names, layers, strict=True))
    manifest = [{"Config": config_name, "RepoTags": ["built:latest"], "Layers": names}]
    return [
        *(file(name, compress(layer, compression)) for name, layer in stored.items()),
        file(config_name, config),
        file("manifest.json", json.dumps(manifest)),
    ]


def docker_archive(layers, **options):
    return tar(*docker_members(layers, **options))


class OciLayout:
    """An OCI archive in the making. `blob`, `image` and `index` store something, and give its descriptor."""

    def __init__(self):
        self.blobs = {}

    def blob(self, media_type, data):
        self.blobs[digest(data)] = data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def image(self, layers, *, compression="gzip", architecture=ARCHITECTURE, **settings):
        config = image_config(layers, architecture=architecture, **settings)
        layer_type = f"{OCI_TYPE}.layer.v1.tar" + ("" if compression == "plain" else f"+{compression}")
        descriptor = self._document(
            "manifest",
            config=self.blob(f"{OCI_TYPE}.config.v1+json", config),
            layers=[self.blob(layer_type, compress(layer, compression)) for layer in layers],
        )
        return descriptor | {"platform": {"architecture": architecture, "os": "linux"}}

    def index(self, *manifests):
        return self._document("index", manifests=manifests)

    def members(self, *manifests):
        """The archive's members, with these descriptors in `index.json`, which comes last."""
        return [
            file("oci-layout", '{"imageLayoutVersion":"1.0.0"}'),
            *(file(f"blobs/{name.replace(':', '/')}", data) for name, data in self.blobs.items()),
            file("index.json", json.dumps({"schemaVersion": 2, "manifests": manifests})),
        ]

    def _document(self, kind, **fields):
        media_type = f"{OCI_TYPE}.{kind}.v1+json"
        document = {"schemaVersion": 2, "mediaType": media_type, **fields}
        return self.blob(media_type, json.dumps(document).encode())


def oci_members(layers, **options):
    """An OCI layout of one image of these plain layers, lowest first. They are stored as gzip by default."""
    layout = OciLayout()
    image = layout.image(layers, **options)
    del image["platform"]
    return layout.members(image)


def oci_archive(layers, **options):
    return tar(*oci_members(layers, **options))


@functools.cache
def _busybox():
    program = shutil.which("busybox", path=SYSTEM_PATH)
    if not program or subprocess.run(["ldd", program], capture_output=True).returncode == 0:
        pytest.skip("needs busybox-static")
    return program


def busybox_program():
    return Path(_busybox()).read_bytes()


@functools.cache
def busybox_layer():
    """A root file system of 2 MB: BusyBox with every applet linked in /bin, and the accounts root and app."""
    applets = subprocess.check_output([_busybox(), "--list"], text=True).split()
    passwd = f"root:x:0:0:root:/root:/bin/sh\napp:x:{APP_UID}:{APP_GID}::/home/app:/bin/sh\n"
    return tar(
        *map(directory, ("bin", "etc", "home", "usr", "var")),
        directory("root", 0o700),
        directory("tmp", 0o1777),
        directory("home/app", uid=APP_UID, gid=APP_GID),
        file("bin/busybox", busybox_program(), mode=0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        symlink("usr/bin", "../bin"),
        file("etc/passwd", passwd),
        file("etc/group", f"root:x:0:\nstaff:x:{STAFF_GID}:app\napp:x:{APP_GID}:\n"),
    )


def put_image(server, name, archive):
    """The Answer of an add."""
    return server.client.put("/v1/images", params={"name": name}, body=archive)


def add_image(server, name, archive):
    """An add that must succeed; gives the image's entry."""
    return put_image(server, name, archive).ok()


def delete_image(server, name):
    return server.client.delete("/v1/images", params={"name": name})


def list_images(server):
    return server.client.get("/v1/images").ok()


def snapshot(box, name):
    """The Answer of a snapshot, which takes the host token."""
    return box.server.client.post(f"{box.prefix}/snapshot", params={"name": name})


def stored_layers(machine):
    """The names in the store's `layers`, which also holds the directories of live sandboxes."""
    return set(os.listdir(machine.path(f"{machine.store}/layers")))


def require_image_host():
    """Skips the test where no server could give images."""
    if not REAL_ROOT:
        pytest.skip("images need root in the first user namespace")
    if CONTAINED or GVISOR:
        pytest.skip("images need namespaces and mounts, which a default container refuses")
    if os.environ.get("SBX_TEST_CAPS"):
        pytest.skip("images need more capabilities than SBX_TEST_CAPS leaves")
    if KERNEL_ABI < 6:
        pytest.skip(f"images need Linux 6.12 with Landlock ABI 6, and this kernel has ABI {KERNEL_ABI}")


def assert_gives_images(server):
    health = server.client.get("/health").ok()
    assert "images" in health["capabilities"], f"this host should give images: {health.get('unavailable')}"
