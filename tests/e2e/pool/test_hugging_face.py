"""The unmodified huggingface_hub, on a stand-in for the Jobs API. The set-up is the manual's own code."""

import collections
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from huggingface_hub import Sandbox, SandboxPool, constants
from huggingface_hub.errors import SandboxError
from support import wait_until
from support.hugging_face import run_manual
from support.jobs import HF_TOKEN
from support.pool import PROBE, homes
from support.server import require_namespaces, require_root

pytestmark = pytest.mark.static_only  # The bootstrap command downloads one file, and no libraries.


@pytest.fixture
def pool(jobs):
    require_root("pool mode gives each sandbox a uid")
    with SandboxPool(sandboxes_per_host=5) as opened:
        yield opened


def test_create_downloads_verifies_and_starts_the_binary(jobs):
    with Sandbox.create(env={"GREETING": "hello"}, secrets={"KEY": "secret"}) as sandbox:
        assert sandbox.run("echo $GREETING $KEY; echo ${SBX_TOKEN-none}").stdout == "hello secret\nnone\n"
        job = jobs.started[sandbox.id]
        assert "mode: dedicated, auth: required" in job.log
        assert HF_TOKEN not in str(job.spec)
    assert jobs.downloads == [f"/buckets/{constants.SANDBOX_SERVER_BUCKET}/resolve/sbx-server-{jobs.digest}"]
    assert (job.stage, job.exit_status) == ("CANCELED", 0)


def test_a_changed_binary_is_not_started(jobs):
    jobs.served += b"\0"
    with pytest.raises(SandboxError, match="digest mismatch"):
        Sandbox.create()


def test_connect_derives_the_token_again(jobs):
    with Sandbox.create() as first:
        process = first.run("sleep 600", background=True)
        with Sandbox.connect(first.id) as second:
            assert [(entry.id, entry.running) for entry in second.processes()] == [(process.id, True)]
        Sandbox.kill(first.id)
        assert jobs.started[first.id].stage == "CANCELED"


def test_an_idle_job_completes(jobs):
    with Sandbox.create(idle_timeout=2) as sandbox:
        wait_until(lambda: jobs.started[sandbox.id].stage == "COMPLETED", "the job to complete")


def test_a_pooled_sandbox_runs_commands_and_moves_files(pool):
    sandbox = pool.create(env={"NAME": "first"})
    assert sandbox.run("echo $NAME; cat", stdin="input").stdout == "first\ninput"
    large = random.Random(1).randbytes(5 << 20)
    sandbox.files.write("/data/large", large, mode="444")
    (entry,) = sandbox.files.list("/data")
    assert sandbox.files.read(entry.path) == large
    assert sandbox.run("wc -c < data/large").stdout == f"{len(large)}\n"
    assert not pool.create().files.exists("/data/large")
    assert sandbox.run("sleep 600", background=True).kill()


def test_proxy_headers_open_only_their_own_sandbox(pool):
    sandbox, sibling = pool.create(), pool.create()
    sandbox.run([*PROBE, "stay", "listener = listen('.sbx/proxy/8000.sock')", "answer(listener, 'reached')"])
    url = sandbox.proxy_url_for(8000, "/page")
    assert httpx.get(url, headers=sandbox.proxy_headers).text == "reached"
    assert httpx.get(url, headers=sibling.proxy_headers).status_code == 403


def test_connect_reaches_a_pool_and_a_pooled_sandbox(pool, jobs):
    sandbox = pool.create()
    sandbox.files.write("note", "kept")
    with Sandbox.connect(sandbox.id) as again:
        assert again.run("cat note").stdout == "kept"
    with SandboxPool.connect(pool.name) as second_handle:
        assert second_handle.create().host_id == sandbox.host_id
    Sandbox.kill(sandbox.id)
    with pytest.raises(SandboxError, match="no longer exists"):
        Sandbox.connect(sandbox.id)
    assert len(jobs.started) == 1


def test_a_host_filled_by_another_client_sends_the_next_sandbox_elsewhere(pool):
    require_namespaces("a second job")
    with SandboxPool.connect(pool.name) as rival:
        (filled,) = {rival.create().host_id for _ in range(5)}
    assert pool.create().host_id != filled


@pytest.mark.scale
def test_1000_sandboxes_over_20_hosts(jobs):
    require_root("pool mode gives each sandbox a uid")
    require_namespaces("twenty jobs")

    def work(number):
        sandbox = pool.create(env={"NUMBER": number})
        output = sandbox.run("echo $((NUMBER * NUMBER)) | tee square; sleep 600 >/dev/null 2>&1 &").stdout
        assert output == f"{number * number}\n"
        return sandbox

    def finish(number, sandbox):
        assert sandbox.files.read_text("square") == f"{number * number}\n"
        sandbox.kill()

    with SandboxPool(sandboxes_per_host=50, warm_up=4) as pool, ThreadPoolExecutor(8) as clients:
        sandboxes = list(clients.map(work, range(1000)))
        hosts = list(jobs.started.values())
        packing = collections.Counter(sandbox.host_id for sandbox in sandboxes)
        assert packing == {host.id: 50 for host in hosts}
        assert len(hosts) == len(jobs.downloads) == 20
        assert [len(homes(host.machine)) for host in hosts] == [50] * 20

        list(clients.map(finish, range(1000), sandboxes))
        for host in hosts:
            assert homes(host.machine) == set()
            assert [process for process in host.machine.processes() if process.uid != 0] == []
    assert [(host.stage, host.exit_status) for host in hosts] == [("CANCELED", 0)] * 20


@pytest.mark.parametrize("mode", ["dedicated", "pool"])
def test_the_manuals_way_to_ones_own_server(server, mode):
    manual = run_manual("On your own server")
    host = manual["connect"](server.url, server.token)
    sandbox = manual["pooled" if mode == "pool" else "dedicated"](host)
    with sandbox:
        sandbox.files.write("note", "own server")
        assert sandbox.run("cat note").stdout == "own server"
    if mode == "pool":
        assert server.client.get("/health").ok()["sandboxes"] == 0
    host.close()
