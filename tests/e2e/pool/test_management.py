"""Creating, listing and deleting sandboxes."""

import re
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.pool import (
    as_uid,
    assert_empty,
    attempt,
    create,
    delete,
    homes,
    leave_running,
    listed,
    processes_of,
)
from support.steps import begin_upload

DEFAULT_SETTINGS = {
    "confinement": "landlock",
    "network": "all",
    "from": None,
    "image": None,
    "listen": False,
    "read_paths": [],
    "shared_tmp": False,
    "view": "shared",
    "writable": [],
}


@pytest.mark.parametrize("body", [b"", b"{}", b'{"count":null,"env":null,"network":null}'])
def test_create_with_no_settings_makes_one_sandbox(server, body):
    answer = server.client.post("/v1/sandboxes", body=body).ok()
    (made,) = answer["sandboxes"]
    assert answer == {"rejected": 0, "sandboxes": [made]}
    assert re.fullmatch("[0-9a-f]{16}", made["id"])
    assert re.fullmatch("[0-9a-f]{64}", made["token"])
    identity = {name: made[name] for name in ("id", "token", "uid")}
    assert made == DEFAULT_SETTINGS | identity | {"home": f"{server.machine.homes}/{made['id']}"}
    assert made["uid"] in range(*map(int, server.machine.uid_range.split("-")))


def test_the_home_and_its_directories_belong_to_the_sandbox(box):
    for name in ("", ".tmp", ".sbx", ".sbx/proxy"):
        status = box.path(name).stat()
        assert (status.st_uid, status.st_gid, stat.filemode(status.st_mode)) == (
            box.uid,
            box.uid,
            "drwx------",
        )


def test_a_batch_shares_no_id_token_or_uid(server):
    made = create(server, count=40).ok()["sandboxes"]
    assert [len({entry[name] for entry in made}) for name in ("id", "token", "uid")] == [40] * 3
    assert homes(server.machine) == set(listed(server)) == {entry["id"] for entry in made}


def test_the_list_holds_no_token_and_no_env(server):
    before = int(time.time() * 1000)
    box = server.box(env={"KEY": "value"})
    (entry,) = server.client.get("/v1/sandboxes").ok()
    assert before <= entry.pop("created_at_ms") <= time.time() * 1000
    assert entry == DEFAULT_SETTINGS | {"id": box.id, "home": box.home, "uid": box.uid}


def test_the_host_can_recover_a_token(server, box):
    assert server.client.get(f"/v1/sandboxes/{box.id}/token").ok() == {"id": box.id, "token": box.token}
    assert "0" * 16 in server.client.get(f"/v1/sandboxes/{'0' * 16}/token").error(404)


def test_an_unknown_id_looks_like_a_wrong_token(server, box):
    for client in (server.client, server.client.with_token(box.token)):
        for name in ("0" * 16, "short", box.id + "0"):
            client.post(f"/v1/sandboxes/{name}/exec", json={"cmd": "true"}).error(403)
            client.delete(f"/v1/sandboxes/{name}").error(403)
    delete(box)
    box.exec("true").error(403)
    box.delete("").error(403)


def test_a_bearer_works_for_either_token(server, box):
    for client, path in ((server.client, "/v1/sandboxes"), (box, "/processes")):
        client.get(path, headers={"X-Sandbox-Token": None, "Authorization": f"Bearer {client.token}"}).ok()


def test_health_describes_the_pool(start_server, abi):
    server = start_server("pool", env={"SBX_MAX_LANDLOCK_ABI": abi})
    create(server, count=3).ok()
    health = server.client.get("/health").ok()
    assert (health["mode"], health["sandboxes"], health["auth"]) == ("host", 3, "required")
    features = ["fs", "refer", "truncate", "no_tcp_bind", "ioctl_dev", "scoped_abstract_unix"]
    assert (health["landlock"]["abi"], health["landlock"]["features"][:6]) == (abi, features)
    assert re.search(rf"mode: host, auth: required, landlock: abi {abi} \[fs, ", server.log)


def test_dedicated_routes_do_not_exist(server):
    server.client.post("/v1/exec", json={"cmd": "true"}).error(404)
    server.client.get("/v1/files/read", params={"path": "/etc/passwd"}).error(404)


def test_bad_settings_are_refused_by_name(server):
    bad_values = {
        "count": [0, -1, 4097, 1.5, "1"],
        "max_procs": [0, 4097, 2**64, True],
        "max_mem_mb": [0, 1048577, "2g"],
        "idle_timeout_secs": [-1, "1"],
        "env": [[], "A=b", {"A": []}, {"A=B": "c"}, {"A": "\0"}, {"A": "x" * 65537}],
        "network": ["some", False, {"allow": "example.org"}, {"deny": []}],
        "max_cpus": [1],
    }
    for name, values in bad_values.items():
        for value in values:
            assert name in create(server, **{name: value}).error(400), (name, value)
    for body in (b"{", b"[]"):
        server.client.post("/v1/sandboxes", body=body).error(400)
    assert_empty(server)


def test_settings_at_their_bounds_are_accepted(server):
    assert server.box(max_procs=1).sh(["echo", "one"]) == "one\n"
    box = server.box(max_procs=4096, max_mem_mb=1048576, idle_timeout_secs=0, env={"A": "x" * 65000})
    assert box.sh('printf %s "$A" | wc -c') == "65000\n"
    assert create(server, count=4096, max_mem_mb=1).ok()["rejected"] == 4096 - 62


def test_capacity_rejects_the_rest_and_a_delete_makes_room(start_server):
    server = start_server("pool", env={"SBX_CAPACITY": 3})
    answer = create(server, count=5).ok()
    assert (len(answer["sandboxes"]), answer["rejected"]) == (3, 2)
    assert create(server).ok() == {"rejected": 1, "sandboxes": []}
    delete(server.attach(answer["sandboxes"][0]))
    assert create(server, count=2).ok()["rejected"] == 1


def test_capacity_is_exact_under_concurrent_creates(start_server):
    server = start_server("pool", env={"SBX_CAPACITY": 50})
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda _: create(server, count=3).ok(), range(32)))
    uids = [made["uid"] for answer in answers for made in answer["sandboxes"]]
    assert len(uids) == len(set(uids)) == len(homes(server.machine)) == 50
    assert sum(answer["rejected"] for answer in answers) == 96 - 50


def test_delete_answers_only_once_every_process_is_gone(server, box):
    neighbour = server.box()
    neighbour.spawn("exec sleep 600")
    box.sh("for i in $(seq 50); do (trap '' TERM; setsid sleep 600 &) ; done >/dev/null 2>&1")
    box.sh("sleep 600 >/dev/null 2>&1 & kill -STOP $!")
    assert len(processes_of(box)) == 51
    delete(box)
    assert processes_of(box) == []
    assert homes(server.machine) == {neighbour.id}
    assert len(processes_of(neighbour)) == 1


def test_delete_ends_a_stream_with_its_exit_event(box):
    with box.start("echo started; sleep 600") as stream:
        stream.until("started")
        delete(box)
        assert (stream.result().exit["reason"], stream.result().exit["signal"]) == ("killed", 9)


def test_an_upload_whose_sandbox_is_deleted_says_so(server, box):
    with begin_upload(box, "file", 8) as upload:
        upload.send(b"half")
        delete(box)
        assert "sandbox has been deleted" in upload.send(b"more").answer().error(400)
    assert_empty(server)


def test_delete_all_counts_what_it_removed(server):
    for _ in range(5):
        server.box().spawn("sleep 600")
    assert server.client.delete("/v1/sandboxes").ok() == {"deleted": 5}
    assert_empty(server)
    assert server.client.delete("/v1/sandboxes").ok() == {"deleted": 0}


def test_a_reused_uid_inherits_nothing(start_server, narrow_range):
    uid, settings = narrow_range(1)
    server = start_server("pool", env=settings | {"SBX_CAPACITY": 1})
    finds = [f"call('shmget', {uid}, 0, 0)", f"call('semget', {uid}, 0, 0)", f"call('msgget', {uid}, 0)"]
    makes = [f"call('{kind}get', {uid}, 1, 0o1600)" for kind in ("shm", "sem")]
    makes.append(f"call('msgget', {uid}, 0o1600)")
    first = server.box()
    leave_running(first, "; ".join([*makes, "open('note', 'w')"]))
    assert attempt(first, *finds) == ["ok"] * 3
    delete(first)

    second = server.box()
    assert first.uid == second.uid == uid
    assert processes_of(second) == []
    assert attempt(second, *finds, "open('note')") == ["ENOENT"] * 4


def test_a_uid_that_a_process_has_is_not_handed_out(start_server, machine, narrow_range):
    uid, settings = narrow_range(3)
    bystander = machine.popen([*as_uid(uid), "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE)
    bystander.stdout.readline()
    server = start_server("pool", env=settings | {"SBX_CAPACITY": 2})
    assert {made["uid"] for made in create(server, count=2).ok()["sandboxes"]} == {uid + 1, uid + 2}
    assert server.stop() == 0
    assert bystander.poll() is None


@pytest.mark.parametrize("database", ["passwd", "group"])
def test_a_uid_that_an_account_has_is_not_handed_out(start_server, narrow_range, database):
    uid, settings = narrow_range(3)
    row = {"passwd": f"service:x:{uid}:100::/:/bin/sh", "group": f"service:x:{uid}:"}[database]
    setup = f"(cat /etc/{database}; echo {row}) > accounts; mount --bind accounts /etc/{database}"
    server = start_server("pool", env=settings | {"SBX_CAPACITY": 2}, setup=setup)
    assert {made["uid"] for made in create(server, count=2).ok()["sandboxes"]} == {uid + 1, uid + 2}


def test_a_batch_that_fails_leaves_nothing(start_server):
    server = start_server(
        "pool", setup="mkdir ../homes; mount -t tmpfs -o mode=711,nr_inodes=30 none ../homes"
    )
    assert create(server, count=20).error(507)
    assert_empty(server)
    assert len(create(server, count=3).ok()["sandboxes"]) == 3
