"""The unmodified huggingface_hub client against a dedicated server."""

import json
import os
import random

import httpx
import pytest
from huggingface_hub import HfApi, Sandbox
from huggingface_hub._sandbox import _derive_sandbox_token, _SandboxServer
from huggingface_hub.errors import SandboxCommandError, SandboxError
from support import MIB, wait_until
from support.steps import numbers, wait_for_sleepers
from support.web import PORT, HttpBackend, listen, websocket_backend
from websockets.sync.client import connect

HF_TOKEN, NONCE = "hf_example", "00112233445566778899aabbccddeeff"


@pytest.fixture
def server(machine, start_server, request):
    """Its token comes from `sbx-server token`, and must equal the one that the client derives."""
    derived = machine.run([machine.binary, "token", "--nonce", NONCE], env={"HF_TOKEN": HF_TOKEN})
    token = derived.stdout.split("SBX_TOKEN=")[1].strip()
    return start_server(env={"SBX_TOKEN": token}, ordinary_user=getattr(request, "param", False))


@pytest.fixture
def sandbox(server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    host = _SandboxServer(
        job_id="local",
        owner="local",
        image=None,
        base_url=server.url,
        nonce=NONCE,
        sandbox_token=_derive_sandbox_token(HF_TOKEN, NONCE),
        api=HfApi(token=HF_TOKEN, endpoint=server.url),
        max_connections=18,
    )
    host.wait_ready(20)
    with Sandbox(id="local", server=host, local_id=None, owns_sandbox=False, owns_server=True) as connected:
        yield connected


def test_run(sandbox):
    lines = []
    result = sandbox.run(
        "cat; echo $N $PWD >&2", stdin="in", env={"N": 8080}, cwd="/usr", on_stdout=lines.append
    )
    assert (result.ok, result.stdout, result.stderr, lines) == (True, "in", "8080 /usr\n", ["in"])
    assert sandbox.run(["echo", "$N"], shell=False).stdout == "$N\n"
    assert sandbox.run("seq 300000").stdout == numbers(300_000)


def test_run_reports_each_failure(sandbox):
    with pytest.raises(SandboxCommandError):
        sandbox.run("exit 3")
    assert sandbox.run("exit 3", check=False).exit_code == 3
    late = sandbox.run("echo started; sleep 301", timeout=1.5, check=False)
    assert (late.stdout, late.timed_out, late.signal, late.exit_code) == ("started\n", True, 9, None)
    with pytest.raises(SandboxError, match="failed to spawn 'no-such-tool'"):
        sandbox.run(["no-such-tool"])


def test_run_survives_unicode_line_separators(sandbox):
    assert sandbox.run(r"printf 'a\342\200\250b\342\200\251c\302\205d'").stdout == "a\u2028b\u2029c\x85d"


def test_leaving_a_run_as_soon_as_it_exits_kills_nothing(server, sandbox):
    sandbox.run("sleep 301 &")
    sandbox.run("sleep 0.3")
    wait_for_sleepers(server, 301)


def test_processes(server, sandbox):
    sleeper = sandbox.run(["sleep", "301"], background=True)
    sandbox.run("exit 4", background=True)
    expected = [(["sleep", "301"], True, None), ("exit 4", False, 4)]
    wait_until(lambda: [(p.cmd, p.running, p.exit_code) for p in sandbox.processes()] == expected)
    assert (sleeper.kill(), sleeper.kill()) == (True, False)
    wait_for_sleepers(server)


def test_small_files(sandbox):
    files = sandbox.files
    files.mkdir("d/sub")
    files.write("d/a +%20#漢", "text é", mode="600")
    files.write("d/empty", b"")
    assert (files.read_text("d/a +%20#漢"), files.read("d/empty")) == ("text é", b"")
    assert [(e.name, e.type) for e in files.list("d")] == [
        ("a +%20#漢", "file"),
        ("empty", "file"),
        ("sub", "dir"),
    ]
    assert files.stat("d/a +%20#漢").mode == "600"
    with pytest.raises(SandboxError, match="400"):
        files.delete("d")
    assert files.exists("d")
    files.delete("d", recursive=True)
    assert not files.exists("d")


@pytest.mark.parametrize("server", [False, True], ids=["root", "ordinary user"], indirect=True)
def test_a_smaller_ranged_upload_replaces_a_larger_one(server, sandbox, tmp_path):
    generator = random.Random(8)
    sandbox.files.write("f", generator.randbytes(5 * MIB), mode="444")
    smaller = generator.randbytes(3 * MIB)
    (tmp_path / "up").write_bytes(smaller)
    sandbox.files.upload(tmp_path / "up", "f", mode="444")
    sandbox.files.download("f", tmp_path / "down")
    assert (
        server.path("f").read_bytes()
        == sandbox.files.read("f")
        == (tmp_path / "down").read_bytes()
        == smaller
    )
    assert sandbox.files.stat("f").mode == "444"


def test_links_and_proc_files_are_read_whole(sandbox, tmp_path):
    sandbox.run("seq 1000 > f; ln -s f link")
    assert sandbox.files.read_text("link") == numbers(1000)
    sandbox.files.download("/proc/version", tmp_path / "version")
    assert (tmp_path / "version").read_text() == sandbox.run("cat /proc/version").stdout


def test_list_follows_the_pages(sandbox):
    sandbox.run(r"""mkdir d; cd d; seq -w 9999 | xargs touch; touch "$(printf 'a\377')" b""")
    assert [e.name for e in sandbox.files.list("d")] == [
        *(f"{i:04}" for i in range(1, 10_000)),
        "a\ufffd",
        "b",
    ]


def test_proxy_url_for_reaches_http_and_websockets(box, sandbox):
    with HttpBackend(listen(box)):
        url = sandbox.proxy_url_for(PORT, "/docs/?q=1", scheme="http://")
        seen = httpx.get(url, headers=sandbox.proxy_headers).json()
    assert seen["target"] == "/docs/?q=1"
    assert HF_TOKEN not in json.dumps(seen) and box.token not in json.dumps(seen)
    with websocket_backend(listen(box, PORT + 1)):
        url = sandbox.proxy_url_for(PORT + 1, "/ws", scheme="ws://")
        with connect(url, additional_headers=sandbox.proxy_headers) as peer:
            assert json.loads(peer.recv(20))["target"] == "/ws"
