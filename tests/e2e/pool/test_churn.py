"""Races, exhaustion and long runs of creates and deletes."""

import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.limits import spare_descriptors
from support.pool import assert_empty, create, delete, homes, listed, processes_of, sandbox_processes
from support.server import is_sanitized

pytestmark = pytest.mark.usefixtures("homes_in_memory")


def as_sandbox(server, made, method, path, **options):
    """A sandbox's request over the host client's connection, which saves a descriptor on both sides."""
    headers = {"X-Sandbox-Token": made["token"]}
    return server.client.request(method, f"/v1/sandboxes/{made['id']}{path}", headers=headers, **options)


def output(server, made, script):
    answer = as_sandbox(server, made, "POST", "/exec", json={"cmd": script, "stream": False}).ok()
    assert answer["exit_code"] == 0, answer
    return answer["stdout"]


def test_running_out_of_descriptors_never_gives_an_unconfined_sandbox(server):
    assert not listed(server)  # This also opens the connection.
    idle = server.descriptors()
    create(server).ok()
    server.client.delete("/v1/sandboxes").ok()
    wait_until(lambda: server.descriptors() <= idle, "the sandbox's descriptors to close")
    is_confined = "ls /tmp >/dev/null 2>&1 || echo confined"
    stages = []
    for spare in range(16):
        with spare_descriptors(server.pid, spare):
            answer, stage = create(server), "not created"
            if answer.status == 200:
                (made,) = answer.ok()["sandboxes"]
                answer = as_sandbox(server, made, "POST", "/exec", json={"cmd": is_confined, "stream": False})
                stage = answer.ok()["stdout"] if answer.status == 200 else "not started"
            assert answer.status == (200 if stage == "confined\n" else 503), (stage, answer.body)

        stages.append(stage)
        assert len(homes(server.machine)) == len(listed(server)) == (stage != "not created")
        if stage == "not started":
            assert output(server, made, is_confined) == "confined\n"
        server.client.delete("/v1/sandboxes").ok()
    assert (stages[0], stages[-1]) == ("not created", "confined\n")
    assert set(stages) <= {"not created", "not started", "confined\n"}


def test_delete_racing_execs_and_uploads_leaves_nothing(server):
    delays = random.Random(3)
    requests = [
        lambda box: box.exec("setsid sleep 600 >/dev/null 2>&1 & mkdir -p a/$$"),
        lambda box: box.post("/processes", json={"cmd": "while :; do mkdir -p b/c; rm -r b; done"}),
        lambda box: box.files("write", "new/dir/whole", bytes(100_000)),
        lambda box: box.files("write", "other/dir/ranged", bytes(100_000), offset=0),
    ]

    def until_refused(request, box):
        for served in range(10):
            answer = request(box)
            if answer.status != 200:
                # The race: a request that arrives after the delete is a 403, one that it overtakes a 400.
                assert answer.status == 403 or "sandbox has been deleted" in answer.error(400), answer.body
                return served
        return served

    served = 0
    with ThreadPoolExecutor(len(requests)) as clients:
        for _ in range(300):
            box = server.box()
            racers = [clients.submit(until_refused, request, box) for request in requests]
            time.sleep(delays.uniform(0, 0.008))
            delete(box)
            served += sum(racer.result() for racer in racers)
            assert homes(server.machine) == set()
    assert served > 0
    assert_empty(server)


def test_concurrent_deletes_of_one_sandbox_agree(server):
    with ThreadPoolExecutor(4) as clients:
        for _ in range(20):
            box = server.box()
            box.spawn("sleep 600")
            own = [clients.submit(box.delete, "") for _ in range(3)]
            everything = clients.submit(server.client.delete, "/v1/sandboxes").result().ok()
            statuses = [future.result().status for future in own]
            assert set(statuses) <= {200, 400, 403}  # The race: before, during or after another's delete.
            assert 200 in statuses or everything == {"deleted": 1}
            assert processes_of(box) == []
    assert_empty(server)


@pytest.mark.scale
def test_50000_creates_and_deletes_reuse_uids_and_grow_nothing(start_server, narrow_range):
    first, settings = narrow_range(600)
    server = start_server("pool", env=settings | {"SBX_CAPACITY": 500, "SBX_LOG": "warn"})
    uids = set()

    def churn(batches):
        for _ in range(batches):
            made = create(server, count=500).ok()["sandboxes"]
            uids.update(entry["uid"] for entry in made)
            assert output(server, made[-1], "id -u") == f"{made[-1]['uid']}\n"
            assert server.client.delete("/v1/sandboxes").ok() == {"deleted": 500}

    def counts():
        return server.descriptors(), len(server.processes())

    churn(10)
    baseline, memory_kb, threads = counts(), server.rss_kb(), server.threads()
    churn(90)
    assert uids <= set(range(first, first + 600))
    wait_until(lambda: all(now <= then for now, then in zip(counts(), baseline, strict=True)), "the baseline")
    assert server.threads() <= threads
    # 45,000 sandboxes that each leaked 32 bytes would exceed this bound.
    assert is_sanitized() or server.rss_kb() < memory_kb + 1400
    assert_empty(server)


@pytest.mark.scale
@pytest.mark.static_only
def test_one_host_holds_4000_running_sandboxes(start_server):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 16384:
        pytest.skip("needs a hard limit of 16,384 descriptors")
    server = start_server("pool", env={"SBX_CAPACITY": 4000, "SBX_LOG": "warn"})
    answer = create(server, count=4001).ok()
    made = answer["sandboxes"]
    assert (len(made), answer["rejected"]) == (4000, 1)

    def in_all(script):
        with ThreadPoolExecutor(4) as clients:
            return list(clients.map(lambda entry: output(server, entry, script), made))

    assert set(in_all("echo $SBX_SANDBOX_ID > name; exec >/dev/null 2>&1; sleep 600 &")) == {""}
    assert in_all("read name < name; echo $name") == [f"{entry['id']}\n" for entry in made]
    assert sorted(p.uid for p in sandbox_processes(server)) == sorted(entry["uid"] for entry in made)
    assert server.client.delete("/v1/sandboxes").ok() == {"deleted": 4000}
    assert_empty(server)
