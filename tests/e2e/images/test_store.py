"""The store: what it keeps and lets go, a full disk, and hosts on which it cannot be used."""

import json
import os
import stat

import pytest
from support import MIB, wait_until
from support.images import (
    add_image,
    busybox_layer,
    delete_image,
    digest,
    directory,
    docker_archive,
    file,
    list_images,
    oci_archive,
    opaque,
    put_image,
    snapshot,
    stored_layers,
    tar,
    whiteout,
)
from support.pool import as_uid, create, delete
from support.server import ORDINARY_UID

from .store_checks import (
    assert_no_stray_layer,
    attributes,
    contents,
    image_contents,
    layer_path,
    names,
    record_path,
    records,
    store_path,
    store_state,
    store_unchanged,
)

LAYER = tar(directory("data"), file("data/a", "a"))


def on_tmpfs(machine, options):
    return f"mkdir {machine.store}; mount -t tmpfs -o mode=700,{options} tmpfs {machine.store}"


def why_no_images(server):
    """The reason, which /health and each refusal give alike. Other sandboxes must work."""
    health = server.client.get("/health").ok()
    assert "images" not in health["capabilities"]
    reason = health["unavailable"]["images"]
    pull = {"name": "task", "source": f"docker://{server.client.authority}/task"}
    assert reason in create(server, image="task").error(400)
    assert reason in put_image(server, "task", LAYER).error(400)
    assert reason in server.client.post("/v1/images", params=pull).error(400)
    assert reason in delete_image(server, "task").error(400)
    assert server.box().sh("echo plain") == "plain\n"
    return reason


def check(machine, *wrapper):
    """What `sbx-server check` says of images."""
    done = machine.run([*wrapper, "env", f"SBX_STORE_DIR={machine.store}", machine.binary, "check"])
    assert (done.returncode, done.stderr) == (0, "")
    return dict(line.strip().split(": ", 1) for line in done.stdout.splitlines())["images"]


def test_the_store_is_laid_out_as_documented(server, machine):
    upper = tar(whiteout("data/a"), opaque("opt"), file("owned", "text", uid=7, gid=8))
    archive = oci_archive([LAYER, upper], Env=["A=1"], User="7", WorkingDir="/data")
    entry = add_image(server, "docker.io/library/task:latest", archive)
    assert (store_path(machine) / "format").read_text() == "1\n"
    record = json.loads(record_path(machine, "task").read_text())
    layers = record.pop("layers")
    settings = {"env": ["A=1"], "user": "7", "working_dir": "/data"}
    assert record == {key: entry[key] for key in ("name", "id", "created_at_ms")} | settings
    assert [(layer["digest"], layer["size"]) for layer in layers] == [(digest(LAYER), 1), (digest(upper), 4)]

    top = store_path(machine) / "layers" / layers[-1]["directory"]
    deleted, owned = (top / "data/a").lstat(), (top / "owned").stat()
    assert stat.S_ISCHR(deleted.st_mode) and deleted.st_rdev == 0
    assert attributes(top / "opt") == {"trusted.overlay.opaque": b"y"} and not os.listdir(top / "opt")
    assert (owned.st_uid, owned.st_gid) == (7, 8)


@pytest.mark.parametrize("made_beforehand", [False, True])
def test_only_root_can_enter_the_store(start_pool, machine, made_beforehand):
    server = start_pool(setup=f"mkdir -m 777 {machine.store}" if made_beforehand else None)
    add_image(server, "task", LAYER)
    inside = f"{machine.store}/layers/{layer_path(machine, 'task').name}/data/a"
    assert machine.run(["cat", inside]).stdout == "a"
    assert "Permission denied" in machine.run([*as_uid(ORDINARY_UID), "cat", inside]).stderr
    assert stat.S_IMODE(store_path(machine).stat().st_mode) == 0o700


def test_a_layer_stays_until_its_last_user_goes(box, machine):
    server, layer = box.server, layer_path(machine, "busybox")
    fork = server.box(**{"from": box.id})
    delete_image(server, "busybox").ok()
    assert names(server) == []
    delete(box)
    assert fork.sh("echo still | tr a-z A-Z") == "STILL\n"
    snapshot(fork, "saved").ok()
    delete(fork)
    assert_no_stray_layer(machine)
    assert layer == layer_path(machine, "saved", 0)
    delete_image(server, "saved").ok()
    wait_until(lambda: not stored_layers(machine), "the layers to go")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_images_outlive_the_server_and_sandboxes_do_not(server, machine, ending):
    add_image(server, "task", docker_archive([busybox_layer()], Env=["A=1"], User="app", WorkingDir="/tmp"))
    add_image(server, "deleted", LAYER)
    box, _ = server.box(image="task"), server.box(image="deleted")
    box.sh("echo saved > a")
    snapshot(box, "saved").ok()
    box.sh("echo lost > a")
    delete_image(server, "deleted").ok()
    before = list_images(server)

    getattr(server, ending)()
    assert list_images(server.start()) == before
    assert_no_stray_layer(machine)
    assert len(stored_layers(machine)) == 2
    add_image(server, "again", oci_archive([busybox_layer()]))
    assert layer_path(machine, "again") == layer_path(machine, "task")
    assert server.box(image="saved").sh("echo $A $(id -un) $(cat a)") == "1 app saved\n"


@pytest.mark.parametrize("limit", ["size=2m", "nr_inodes=200"])
def test_an_add_onto_a_full_disk_is_a_507_that_leaves_nothing(start_pool, machine, limit):
    server = start_pool(setup=on_tmpfs(machine, limit))
    entry = add_image(server, "task", LAYER)
    large = tar(*(file(f"data/{number}", bytes(8192)) for number in range(300)))
    # The first archive is too large itself; the second only once it is unpacked.
    for archive in (large, docker_archive([tar(file("b")), large]), oci_archive([tar(file("b")), large])):
        with store_unchanged(machine):
            answer = put_image(server, "task", archive)
            assert (answer.status, answer.json()["code"]) == (507, "no_space"), answer.body
    assert list_images(server) == [entry] and image_contents(server, "task") == {"a": "a"}
    add_image(server, "small", tar(file("small", bytes(MIB))))


def test_a_disk_with_no_room_for_the_record(start_pool, machine):
    server = start_pool(setup=on_tmpfs(machine, "size=1m"))
    entry = add_image(server, "task", LAYER)
    add_image(server, "other", tar(file("b")))
    box = server.box(image="task")
    box.write("/data/b", "b")
    assert box.files("write", "/fill", bytes(2 * MIB), offset=0).error(507)
    assert put_image(server, "task", tar(file("empty"))).error(507)
    assert snapshot(box, "task").error(507)
    assert contents(box) == {"a": "a", "b": "b"}
    assert list_images(server)[1] == entry and records(machine).keys() == {"other", "task"}
    delete_image(server, "other").ok()
    delete(box)
    assert_no_stray_layer(machine)
    assert image_contents(server, "task") == {"a": "a"}


def test_a_busy_sandboxs_snapshot_onto_a_full_disk_leaves_nothing(start_pool, machine):
    server = start_pool(setup=on_tmpfs(machine, "size=6m"))
    add_image(server, "busybox", busybox_layer())
    box = server.box(image="busybox")
    box.write("/large", b"x" * 3 * MIB)
    box.spawn(["sleep", "60"])
    with store_unchanged(machine):
        assert snapshot(box, "saved").error(507)
    box.sh("truncate -s 5 /large")
    assert snapshot(box, "saved").ok()
    assert server.box(image="saved").read("/large") == b"xxxxx"


def test_a_store_of_a_newer_format_stops_the_server(server, start_server, machine):
    add_image(server, "task", LAYER)
    server.stop()
    (store_path(machine) / "format").write_text("2\n")
    (store_path(machine) / "layers/unnamed").mkdir()
    with store_unchanged(machine):
        refused = start_server("pool", fails=True)
        assert refused.exit_status != 0 and "format" in refused.log and machine.store in refused.log
        assert check(machine).startswith("NO")


def test_somebody_elses_directory_is_left_alone(start_server, machine):
    machine.sh(f"mkdir -p {machine.store}/layers/precious; echo text > {machine.store}/layers/precious/a")
    with store_unchanged(machine):
        assert machine.store in why_no_images(start_server("pool"))
        assert check(machine).startswith("NO")


def test_a_new_volume_may_hold_lost_and_found(start_pool, machine):
    add_image(start_pool(setup=f"mkdir -p {machine.store}/lost+found"), "task", LAYER)


def test_a_damaged_store_is_left_alone(server, machine):
    add_image(server, "task", LAYER)
    add_image(server, "other", tar(file("b")))
    server.stop()
    path, marker = record_path(machine, "task"), store_path(machine) / "format"
    record = json.loads(path.read_text())
    (layer,) = record["layers"]
    damages = [
        (path, ""),
        (path, path.read_text()[:-5]),
        (path, json.dumps(record | {"layers": None})),
        (path, json.dumps(record | {"layers": [layer | {"directory": "../../work"}]})),
        (path, json.dumps(record | {"layers": [layer | {"directory": "0" * len(layer["directory"])}]})),
        (marker, "one\n"),
    ]
    for damaged, text in damages:
        sound = damaged.read_text()
        damaged.write_text(text)
        with store_unchanged(machine):
            assert damaged.name in why_no_images(server.start()), text
            server.stop()
        damaged.write_text(sound)
    assert image_contents(server.start(), "task") == {"a": "a"}


def test_a_second_server_leaves_the_store_to_the_first(start_pool, start_server, machine):
    first = int(machine.uid_range.partition("-")[0])
    server = start_pool(env={"SBX_UID_RANGE": f"{first}-{first + 99}"})
    add_image(server, "task", LAYER)
    box = server.box(image="task")
    box.write("/data/b", "b")
    apart = {"SBX_HOMES_DIR": f"{machine.homes}-2", "SBX_UID_RANGE": f"{first + 100}-{first + 199}"}
    with store_unchanged(machine):
        assert "another server" in why_no_images(start_server("pool", env=apart))
    assert contents(box) == {"a": "a", "b": "b"}


def test_check_does_not_disturb_a_store_in_use(box, machine):
    box.write("/data/a", "a")
    before = store_state(machine)
    assert check(machine) == "yes"
    assert store_state(machine) == before


def test_a_store_on_overlayfs_is_refused_with_a_reason(start_server, machine):
    assert check(machine) == "yes"
    machine.sh(f"""
        mkdir -p lower upper scratch {machine.store}
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=scratch overlay {machine.store}
    """)
    for reason in (check(machine), why_no_images(start_server("pool"))):
        assert "overlay" in reason and "SBX_STORE_DIR" in reason


def test_a_read_only_store_is_refused_with_a_reason(start_server, machine):
    assert "Read-only" in why_no_images(start_server("pool", setup=on_tmpfs(machine, "ro")))


@pytest.mark.parametrize("capability", ["sys_admin", "net_admin", "sys_ptrace", "mknod", "fsetid", "setfcap"])
def test_a_missing_capability_is_named(start_server, machine, capability):
    without = ["setpriv", "--inh-caps=-all", f"--bounding-set=-{capability}"]
    verdict = check(machine, *without)
    assert verdict.startswith("NO") and capability.upper() in verdict
    assert capability.upper() in why_no_images(start_server("pool", wrapper=without))
