"""The kinds of archive that an add takes, and the damaged ones that it refuses."""

import json
import os
import struct

import pytest
from support.images import (
    ARCHITECTURE,
    OCI_TYPE,
    OciLayout,
    add_image,
    busybox_layer,
    compress,
    digest,
    directory,
    docker_archive,
    docker_members,
    file,
    image_config,
    list_images,
    oci_archive,
    oci_members,
    put_image,
    symlink,
    tar,
)
from support.marks import needs

from .store_checks import image_contents, store_unchanged

FOREIGN = "s390x"
NOISE = os.urandom(100_000)


def layer(text):
    return tar(directory("data"), file("data/a", text))


LAYER = layer("text")
LARGE = tar(directory("data"), file("data/a", NOISE), file("data/b", NOISE[::-1]))


def docker_with(*, stored=LAYER, config=None, manifest=None):
    """A Docker archive of LAYER, with one of its three parts replaced."""
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}] if manifest is None else manifest
    config = image_config([LAYER]) if config is None else config
    parts = {"layer.tar": stored, "config.json": config, "manifest.json": manifest}
    return tar(*(file(name, v if isinstance(v, bytes) else json.dumps(v)) for name, v in parts.items()))


def config_with(**fields):
    return json.loads(image_config([LAYER])) | fields


def oci_with(*images):
    """An OCI archive that lists these: each is a function of the layout, and gives a descriptor."""
    layout = OciLayout()
    return tar(*layout.members(*(image(layout) for image in images)))


def image_for(architecture):
    return lambda layout: layout.image([layer(architecture)], architecture=architecture)


def unlabelled(only_layer):
    return lambda layout: {key: v for key, v in layout.image([only_layer]).items() if key != "platform"}


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :]


@pytest.mark.parametrize("pack", [docker_archive, oci_archive])
def test_an_archive_brings_its_settings(server, pack):
    settings = {"Env": ["A=b=c", "EMPTY="], "User": "app", "WorkingDir": "/home/app", "Entrypoint": ["false"]}
    add_image(server, "task", pack([busybox_layer()], **settings))
    box = server.box(image="task")
    assert box.sh('echo "$A,${EMPTY-unset},$(id -un),$PWD"') == "b=c,,app,/home/app\n"


def test_settings_may_be_null_or_absent(server):
    nulls = dict.fromkeys(("Env", "User", "WorkingDir"))
    bare = {key: value for key, value in config_with().items() if key != "config"}
    for config in (config_with(config=nulls), config_with(config=None), bare):
        add_image(server, "task", docker_with(config=config))
        assert server.box(image="task").home == "/"


def test_the_order_and_spelling_of_members_do_not_matter(server):
    for build in (docker_members, oci_members):
        members = build([layer(build.__name__)])
        add_image(server, "task", tar(*(file(f"./{info.name}", data) for info, data in reversed(members))))
        assert image_contents(server, "task") == {"a": build.__name__}


@needs("zstd")
def test_a_compressed_layer_may_come_in_several_frames(server):
    """As eStargz and zstd:chunked do. The latter also has frames that hold no data."""
    skippable = struct.pack("<II", 0x184D2A50, 4) + b"note"
    for compression, ending in {"gzip": b"", "zstd": skippable}.items():
        plain = layer(compression)
        stored = compress(plain[:700], compression) + compress(plain[700:], compression) + ending
        add_image(server, "task", docker_with(stored=stored, config=image_config([plain])))
        assert image_contents(server, "task") == {"a": compression}


def test_docker_links_a_repeated_layer(server):
    manifest = [{"Config": "config.json", "Layers": ["1/layer.tar", "2/layer.tar", "3/layer.tar"]}]
    archive = tar(
        symlink("1/layer.tar", "../3/layer.tar"),
        file("2/layer.tar", layer("middle")),
        file("3/layer.tar", LAYER),
        file("config.json", image_config([LAYER, layer("middle"), LAYER])),
        file("manifest.json", json.dumps(manifest)),
    )
    add_image(server, "task", archive)
    assert image_contents(server, "task") == {"a": "text"}


def test_docker_25_writes_both_kinds_in_one_archive(server):
    config = image_config([LAYER])
    manifest = {
        "Config": f"blobs/sha256/{digest(config)[7:]}",
        "Layers": [f"blobs/sha256/{digest(LAYER)[7:]}"],
    }
    members = oci_members([LAYER], compression="plain")
    add_image(server, "task", tar(*members, file("manifest.json", json.dumps([manifest]))))
    assert image_contents(server, "task") == {"a": "text"}


def test_this_platform_is_chosen_from_an_index(server):
    def attestation(layout):
        return layout.image([b"{}"], architecture="unknown") | {
            "platform": {"architecture": "unknown", "os": "unknown"}
        }

    def not_saved(_):
        platform = {"architecture": "riscv64", "os": "linux"}
        return {
            "mediaType": f"{OCI_TYPE}.manifest.v1+json",
            "digest": digest(b""),
            "size": 9,
            "platform": platform,
        }

    def for_windows(layout):
        return layout.image([layer("windows")]) | {
            "platform": {"architecture": ARCHITECTURE, "os": "windows"}
        }

    images = [image_for(FOREIGN), attestation, not_saved, for_windows, image_for(ARCHITECTURE)]
    nested = oci_with(lambda layout: layout.index(*(image(layout) for image in images)))
    for name, archive in {"flat": oci_with(*images), "nested": nested}.items():
        add_image(server, name, archive)
        assert image_contents(server, name) == {"a": ARCHITECTURE}


def test_a_root_file_system_may_hold_files_that_are_named_like_an_archives(server):
    for name in ("manifest.json", "index.json"):
        add_image(server, "task", tar(directory("bin"), directory("etc"), file(name, '{"name": "my app"}')))
        assert server.box(image="task").read(f"/{name}") == b'{"name": "my app"}'


def test_another_architecture_is_named_in_its_refusal(server, machine):
    archives = [pack([LAYER], architecture=FOREIGN) for pack in (docker_archive, oci_archive)]
    with store_unchanged(machine):
        for archive in archives:
            assert FOREIGN in put_image(server, "task", archive).error(400)
        index = oci_with(image_for(FOREIGN), image_for("riscv64"))
        assert ARCHITECTURE in put_image(server, "task", index).error(400)


def test_a_layers_digest_is_checked(server, machine):
    swapped = [
        file(info.name, compress(layer("evil"), "gzip") if data[:2] == b"\x1f\x8b" else data)
        for info, data in oci_members([LAYER])
    ]
    with store_unchanged(machine):
        for archive in (
            docker_with(stored=layer("evil")),
            docker_with(stored=LAYER + b"more"),
            tar(*swapped),
        ):
            assert "digest" in put_image(server, "task", archive).error(400)
    add_image(server, "task", docker_with())
    assert image_contents(server, "task") == {"a": "text"}


def test_a_layer_cannot_pass_for_one_that_the_store_has(server):
    add_image(server, "honest", docker_with())
    add_image(server, "forged", docker_with(stored=layer("evil")))
    assert image_contents(server, "honest") == image_contents(server, "forged") == {"a": "text"}


def damaged_tars():
    gzip, zstd = compress(LARGE, "gzip"), compress(LARGE, "zstd")
    return {
        "text": b"not a tar",
        "noise": NOISE,
        "cut in a file": LARGE[:50_000],
        "cut in a header": LARGE[:600],
        "a header with a wrong checksum": flipped(LARGE, 520),
        "gzip, cut": gzip[:50_000],
        "gzip, without its checksum": gzip[:-8],
        "gzip, with a wrong byte": flipped(gzip, 50_000),
        "gzip of noise": compress(NOISE, "gzip"),
        "zstd, cut": zstd[:150_000],
        "zstd, with a wrong byte": flipped(zstd, 50_000),
    }


def damaged_bodies():
    empty = {"no body": b"", "no member": tar(), "gzip of nothing": compress(b"", "gzip")}
    cut = {"a Docker archive, cut": docker_archive([LARGE])[:50_000]}
    return damaged_tars() | empty | cut


def damaged_layers():
    """The digest is that of the damaged tar, or of the sound one if it is compressed."""
    return {
        case: docker_with(stored=data, config=image_config([LARGE if case[:4] in ("gzip", "zstd") else data]))
        for case, data in damaged_tars().items()
        if case != "cut in a header"  # A layer needs no end marker: its digest shows that it is whole.
    }


def damaged_docker_archives():
    one = {"Config": "config.json", "Layers": ["layer.tar"]}
    return {
        "two images": docker_with(manifest=[one, one | {"Config": "other.json"}]),
        "no such layer": docker_with(manifest=[one | {"Layers": ["absent.tar"]}]),
        "no such configuration": docker_with(manifest=[one | {"Config": "absent.json"}]),
        "a layer is a directory": docker_with(manifest=[one | {"Layers": ["."]}]),
        "a layer is a number": docker_with(manifest=[one | {"Layers": [1]}]),
        "more layers than digests": docker_with(manifest=[one | {"Layers": ["layer.tar"] * 2}]),
        "fewer layers than digests": docker_with(config=image_config([LAYER, LARGE])),
        "a configuration that is not JSON": docker_with(config=b"{"),
        "a configuration that is an array": docker_with(config=[]),
        "a configuration nested deeply": docker_with(config=b"[" * 200_000),
        "no digests": docker_with(config=config_with(rootfs=None)),
        "a digest that is a path": docker_with(config=config_with(rootfs={"diff_ids": ["sha256:../images"]})),
        "for Windows": docker_with(config=config_with(os="windows")),
        "Env is a string": docker_with(config=config_with(config={"Env": "A=1"})),
        "Env holds a NUL": docker_with(config=config_with(config={"Env": ["A=1\0B=2"]})),
        "User is a number": docker_with(config=config_with(config={"User": 5})),
    }


def damaged_oci_archives():
    marker, *blobs, index = oci_members([LAYER])
    lacking = {
        f"without blob {n}": tar(marker, *blobs[:n], *blobs[n + 1 :], index) for n in range(len(blobs))
    }
    loop = {"mediaType": f"{OCI_TYPE}.index.v1+json", "digest": digest(b"loop"), "size": 1}
    looping = json.dumps({"manifests": [loop]})
    return lacking | {
        "without an index": tar(marker, *blobs),
        "an index that is not JSON": tar(marker, *blobs, file("index.json", "{")),
        "no image": oci_with(),
        "two images": oci_with(unlabelled(LAYER), unlabelled(LARGE)),
        "an index that lists itself": tar(
            marker, file(f"blobs/sha256/{digest(b'loop')[7:]}", looping), file("index.json", looping)
        ),
    }


@needs("zstd")
@pytest.mark.parametrize(
    "archives", [damaged_bodies, damaged_layers, damaged_docker_archives, damaged_oci_archives]
)
def test_a_damaged_archive_is_a_400_that_changes_nothing(server, machine, archives):
    entry = add_image(server, "task", layer("earlier"))
    with store_unchanged(machine):
        answers = {case: put_image(server, "task", archive) for case, archive in archives().items()}
        assert {case: answer.body for case, answer in answers.items() if answer.status != 400} == {}
    assert list_images(server) == [entry]
    assert image_contents(server, "task") == {"a": "earlier"}
    for sound in (LARGE, docker_with(), oci_archive([LARGE])):
        add_image(server, "task", sound)
