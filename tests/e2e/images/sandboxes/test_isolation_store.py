"""The store holds files that are setuid to the host's root, and each sandbox's ids must be nobody else's."""

import os

import pytest
from support.images import add_image, busybox_layer, file
from support.pool import as_uid, create, delete
from support.server import ORDINARY_UID

from .steps import IDS, probe_program, task_box

FIRST_ID = 1879048192


@pytest.fixture
def programs(start_pool, machine):
    """A server, and where its store has an image's setuid program and one that a sandbox made."""
    machine.store = f"{machine.work}/area/store"
    server = start_pool(setup="mkdir area; echo open > area/beside")
    box = task_box(server, file("bin/setuid-shipped", probe_program(), mode=0o4755))
    box.sh("cp /bin/probe /setuid-made; chmod 4755 /setuid-made; chmod 777 /")
    paths = machine.sh(f"find {machine.store} -name 'setuid-*'").split()
    assert len(paths) == 2
    return server, paths


def test_a_host_account_cannot_run_the_stores_setuid_programs(programs, machine):
    for path in programs[1]:
        assert "Permission denied" in machine.run([*as_uid(ORDINARY_UID), "env", path, "ids"]).stderr
        # From inside the store it would be root: the store's own mode is what stops it.
        parent, name = os.path.split(path)
        inside = machine.run([*as_uid(ORDINARY_UID), "env", f"./{name}", "ids"], cwd=parent)
        assert inside.stdout == f"{ORDINARY_UID} 0\n"


def test_no_create_field_opens_the_store_to_a_plain_sandbox(programs, machine):
    server, paths = programs
    area = os.path.dirname(machine.store)
    search = f"cat {' '.join(paths)} | wc -c; find {area} -name 'setuid-*'; true"
    for fields in ({}, {"view": "private"}):
        assert server.box(**fields).sh(search) == "0\n"
    for tree in (area, machine.store, f"{machine.store}/layers", os.path.dirname(paths[0])):
        for fields in ({"read_paths": [tree]}, {"view": "private", "writable": [tree]}):
            answer = create(server, **fields)
            if answer.status != 400:
                assert server.attach(answer.ok()["sandboxes"][0]).sh(search) == "0\n", fields
    machine.sh("mkdir elsewhere; touch elsewhere/setuid-control")
    elsewhere = f"{machine.work}/elsewhere"
    for fields in ({"read_paths": [elsewhere]}, {"view": "private", "writable": [elsewhere]}):
        assert server.box(**fields).sh(f"ls {elsewhere}") == "setuid-control\n"


def id_range(blocks):
    return {"SBX_IMAGE_ID_RANGE": f"{FIRST_ID}-{FIRST_ID + blocks * IDS - 1}"}


def take_all(server):
    """Sandboxes, by the number of their block, until the server has no block left."""
    boxes = {}
    while (answer := create(server, image="busybox")).status == 200 and answer.json()["sandboxes"]:
        box = server.attach(answer.json()["sandboxes"][0])
        assert boxes.setdefault((box.uid - FIRST_ID) / IDS, box) is box
    assert answer.status in (200, 503), answer.body
    return boxes


def test_two_servers_never_share_a_block_of_ids(start_pool, machine):
    first_uid = int(machine.uid_range.partition("-")[0])

    def start(number):
        uids = f"{first_uid + 100 * number}-{first_uid + 100 * number + 99}"
        folders = {"SBX_STORE_DIR": f"{machine.store}{number}", "SBX_HOMES_DIR": f"{machine.homes}{number}"}
        server = start_pool(env=id_range(4) | folders | {"SBX_UID_RANGE": uids})
        add_image(server, "busybox", busybox_layer())
        return server

    one, two = start(1), start(2)
    held = one.box(image="busybox")
    block = (held.uid - FIRST_ID) / IDS
    assert {*take_all(two)} == {0, 1, 2, 3} - {block}
    assert take_all(one) == {}
    delete(held)
    assert {*take_all(two)} == {block}
    assert two.stop() == 0
    assert {*take_all(one)} == {0, 1, 2, 3}


@pytest.mark.skipif(not all(map(os.path.exists, ("/etc/subuid", "/etc/subgid"))), reason="needs /etc/subuid")
def test_blocks_that_accounts_use_are_passed_over(start_pool):
    def in_block(number, offset):
        return FIRST_ID + number * IDS + offset

    server = start_pool(
        env=id_range(8),
        setup=f"""
            echo ada:{in_block(0, IDS - 1)}:2 > subuid; echo ada:{in_block(3, 0)}:{IDS} > subgid
            {{ cat /etc/passwd; echo ada:x:{in_block(5, 77)}:100::/:/bin/sh; }} > passwd
            {{ cat /etc/group; echo crew:x:{in_block(6, 77)}:; }} > group
            for name in subuid subgid passwd group; do mount -n --bind $name /etc/$name; done
        """,
    )
    add_image(server, "busybox", busybox_layer())
    assert {*take_all(server)} == {2, 4, 7}
