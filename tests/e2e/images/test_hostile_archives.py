"""Whatever an archive's paths and links, an add reads and writes nothing outside its own layer.

Each archive aims at files in the machine's scratch folder that every user may read and write. It may be
refused or taken: what counts is that those files, and the store's other layers, stay as they were.
"""

import json
import os
import tarfile

import pytest
from support import wait_until
from support.images import (
    OciLayout,
    add_image,
    delete_image,
    digest,
    directory,
    docker_archive,
    file,
    hard_link,
    image_config,
    member,
    opaque,
    put_image,
    symlink,
    tar,
    whiteout,
)

from .store_checks import attributes, image_contents, layer_path, store_path, store_unchanged, tree_state

CANARY = "the canary's text"
LAYER = tar(directory("data"), file("data/a", CANARY))


@pytest.fixture
def outside(machine):
    """A directory outside the store, as the server names it, with the file `canary`."""
    machine.sh(f'mkdir -m 777 outside; printf %s "{CANARY}" > outside/canary; chmod 666 outside/canary')
    return f"{machine.work}/outside"


def climbing(path):
    return "../" * 12 + path.lstrip("/")


def aimed_at(target, name):
    """Lists of layers, each as its members, that try to change or to take the file `name` in `target`."""
    victim = f"{target}/{name}"
    changes = {"mode": 0o700, "uid": 7, "mtime": 1, "xattrs": {"user.mark": b"1"}}
    cases = {
        "an absolute path": [[file(victim, "evil"), file(f"{target}/new")]],
        "a path that climbs": [[file(climbing(victim), "evil")]],
        "a path that climbs from below": [[directory("a"), file(f"a/{climbing(victim)}", "evil")]],
        "a whiteout that climbs": [[whiteout(climbing(victim))]],
        "a hard link": [[hard_link("taken", victim, **changes)]],
        "a hard link that climbs": [[hard_link("taken", climbing(victim), **changes)]],
    }
    for kind, spell in {"absolute": str, "climbing": climbing}.items():
        to_directory, to_file = symlink("link", spell(target)), symlink("link", spell(victim), uid=7, mtime=1)
        followers = {
            "a write below": (to_directory, file(f"link/{name}", "evil")),
            "a new file below": (to_directory, file("link/new")),
            "a directory over": (to_directory, directory("link", **changes)),
            "a whiteout below": (to_directory, whiteout(f"link/{name}")),
            "a whiteout beside": (to_directory, whiteout("link")),
            "an opaque marker below": (to_directory, opaque("link")),
            "a hard link through": (to_directory, hard_link("taken", f"link/{name}", **changes)),
            "a write over": (to_file, file("link", "evil", **changes)),
            "a hard link to": (to_file, hard_link("taken", "link", **changes)),
        }
        for action, (link, follower) in followers.items():
            cases[f"{action} a link, {kind}"] = [[link, follower]]
        cases[f"a write below a lower layer's link, {kind}"] = [
            [to_directory],
            [file(f"link/{name}", "evil")],
        ]
        cases[f"a directory that becomes a link, {kind}"] = [[directory("link", **changes), to_directory]]
        cases[f"markers that are links, {kind}"] = [
            [symlink(".wh.a", spell(target)), symlink("b/.wh..wh..opq", spell(victim))]
        ]
    return cases


def assert_harmless(server, cases, watched):
    """Adds and deletes each archive. `watched` is a tree that must not change, nor be copied from."""
    machine, before = server.machine, (tree_state(watched), watched.stat().st_mtime_ns)
    with store_unchanged(machine):
        for case, archive in cases.items():
            answer = put_image(server, "hostile", archive)
            assert answer.status in (200, 400), (case, answer.body)
            assert CANARY.encode() not in answer.body, case
            assert (tree_state(watched), watched.stat().st_mtime_ns) == before, case
            if answer.status == 200:
                stored = {state[-1] for state in tree_state(layer_path(machine, "hostile")).values()}
                assert digest(CANARY.encode())[7:] not in stored, case
                delete_image(server, "hostile").ok()
    assert (tree_state(watched), watched.stat().st_mtime_ns) == before


def layered(cases):
    return {case: docker_archive([tar(*members) for members in layers]) for case, layers in cases.items()}


def bare(cases):
    return {case: tar(*layers[0]) for case, layers in cases.items() if len(layers) == 1}


def test_the_archives_would_harm_a_trusting_reader(machine, outside):
    """The control."""
    archives = bare(aimed_at(outside, "canary"))
    for case in ("an absolute path", "a path that climbs", "a write below a link, absolute"):
        machine.path(f"{outside}/canary").write_text(CANARY)
        machine.path("hostile.tar").write_bytes(archives[case])
        unpack = "import tarfile; t = tarfile.open('../hostile.tar'); t.extraction_filter = lambda m, _: m"
        machine.sh(f'cd "$(mktemp -dp .)"; python3 -c "{unpack}; t.extractall()"')
        assert machine.path(f"{outside}/canary").read_text() == "evil", case


@pytest.mark.parametrize("pack", [bare, layered])
def test_an_archive_cannot_reach_the_hosts_files(server, machine, outside, pack):
    assert_harmless(server, pack(aimed_at(outside, "canary")), machine.path(outside))


def test_a_layer_cannot_reach_another_layer(server, machine):
    add_image(server, "victim", docker_archive([LAYER]))
    victim = layer_path(machine, "victim")
    cases = aimed_at(f"{machine.store}/layers/{victim.name}/data", "a")
    cases = {case: layers for case, layers in cases.items() if not case.endswith(", climbing")}
    for depth in range(1, 4):
        beside = "../" * depth + f"{victim.name}/data"
        cases[f"a path {depth} up"] = [[file(f"{beside}/a", "evil")]]
        cases[f"a link {depth} up"] = [[symlink("link", beside), file("link/a", "evil")]]
        cases[f"a hard link {depth} up"] = [[hard_link("taken", f"{beside}/a")]]
    for name in (".wh.", ".wh..", ".wh...", f".wh.../{victim.name}"):
        cases[f"the whiteout {name}"] = [[file(name)]]
    assert_harmless(server, layered(cases), victim)
    assert image_contents(server, "victim") == {"a": CANARY}


def test_a_layer_cannot_change_the_one_below_it_in_its_own_archive(server, machine):
    """That one is shared, under its digest, with every image that names it later."""
    hostile = [
        [hard_link("data/b", "data/a", mode=0o777, uid=7), file("data/b", "evil")],
        *([symlink("link", f"../{name}/data"), file("link/a", "evil")] for name in ("0", digest(LAYER)[7:])),
    ]
    add_image(server, "honest", docker_archive([LAYER]))
    expected = tree_state(layer_path(machine, "honest"))
    for members in hostile:
        for name in ("honest", "hostile"):
            delete_image(server, name)
        assert put_image(server, "hostile", docker_archive([LAYER, tar(*members)])).status in (200, 400)
        add_image(server, "honest", docker_archive([LAYER]))
        assert tree_state(layer_path(machine, "honest")) == expected


def test_a_manifest_cannot_name_the_hosts_files(server, machine, outside):
    """The host has a sound copy of each part, so an add that read it would succeed."""
    parts = {"layer.tar": LAYER, "config.json": image_config([LAYER])}
    for name, data in parts.items():
        machine.path(f"{outside}/{name}").write_bytes(data)

    def archive(*members, layer="layer.tar", config="config.json"):
        sound = [file(name, data) for name, data in parts.items()]
        return tar(
            *sound, *members, file("manifest.json", json.dumps([{"Config": config, "Layers": [layer]}]))
        )

    for part, name in {"layer": "layer.tar", "config": "config.json"}.items():
        for path in (f"{outside}/{name}", climbing(f"{outside}/{name}")):
            for hostile in (
                archive(**{part: path}),
                archive(symlink("link", path), **{part: "link"}),
                archive(symlink("link", os.path.dirname(path)), **{part: f"link/{name}"}),
                archive(hard_link("link", path), **{part: "link"}),
            ):
                assert put_image(server, "task", hostile).error(400)
        assert put_image(server, "task", archive(member("pipe", tarfile.FIFOTYPE), **{part: "pipe"})).error(
            400
        )
    add_image(server, "task", archive(symlink("link", "layer.tar"), layer="link"))


def test_an_oci_layout_cannot_name_the_hosts_files(server, machine, outside):
    layout = OciLayout()
    image = layout.image([LAYER])
    marker, *parts = layout.members(image)
    machine.path("sound.tar").write_bytes(tar(*parts))
    machine.sh("tar -C outside -xf sound.tar")
    for part in parts:
        others = [other for other in parts if other is not part]
        link = symlink(part.info.name, f"{outside}/{part.info.name}")
        assert put_image(server, "task", tar(marker, *others, link)).error(400)
    assert put_image(server, "task", tar(marker, symlink("blobs", f"{outside}/blobs"), parts[-1])).error(400)
    path = climbing(f"{outside}/blobs/sha256/{image['digest'][7:]}")
    assert put_image(server, "task", tar(*layout.members(image | {"digest": f"sha256:{path}"}))).error(400)
    add_image(server, "task", tar(marker, *parts))


def test_attributes_that_steer_the_kernel_are_dropped(server, machine):
    steering = {
        "trusted.overlay.opaque": b"y",
        "trusted.overlay.redirect": b"/secret",
        "trusted.overlay.metacopy": b"",
        "trusted.overlay.whiteout": b"y",
        "trusted.other": b"1",
        "security.selinux": b"system_u:object_r:shadow_t:s0",
        "security.other": b"1",
    }
    xattrs = steering | {"user.kept": b"1"}
    lower = tar(file("secret/hidden", "hidden"), file("data/a", "a"))
    upper = tar(directory("data", xattrs=xattrs), file("data/b", xattrs=xattrs), whiteout("secret"))
    add_image(server, "task", docker_archive([lower, upper]))
    for name in ("data", "data/b"):
        found = attributes(layer_path(machine, "task") / name)
        assert not found.items() & steering.items() and found["user.kept"] == b"1"
    assert image_contents(server, "task") == {"a": "a", "b": ""}


def test_a_tree_deeper_than_a_path_can_name_comes_and_goes(server, machine):
    """Links let a tar of short names build it."""
    step = "/".join(["d" * 200] * 15)
    members = [directory(step), symlink("1", step), directory(f"1/{step}"), symlink("2", f"1/{step}")]
    with store_unchanged(machine):
        answer = put_image(server, "deep", tar(*members, file(f"2/{step}/a"), whiteout(f"2/{step}/b")))
        assert answer.status in (200, 400), answer.body
        delete_image(server, "deep")
        wait_until(lambda: not os.listdir(store_path(machine) / "layers"), "the layer to go")
