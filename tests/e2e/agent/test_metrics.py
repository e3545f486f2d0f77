"""`/metrics`, and the capabilities in `/health`."""

import subprocess

from support import wait_until
from support.marks import needs, pool_only
from support.steps import metrics


def test_commands_are_counted_by_reason(server, box):
    box.run("exit 1")
    box.run("sleep 0.3")
    box.run("kill -9 $$")
    box.run("sleep 60", timeout=0)
    box.spawn("sleep 60")
    now = metrics(server)
    counts = [now[f'sbx_commands_total{{reason="{name}"}}'] for name in ("exited", "signaled", "timeout")]
    assert (counts, now["sbx_commands_running"]) == ([2, 1, 1], 1)
    assert now["sbx_command_duration_seconds_count"] == 4
    assert now['sbx_command_duration_seconds_bucket{le="+Inf"}'] == 4
    assert 0.25 <= now["sbx_command_duration_seconds_sum"] < 60


def test_requests_are_counted_by_status(server, box):
    for _ in range(3):
        box.files("stat", "missing").error(404)
    box.with_token("wrong").get("/processes").error(403)
    now = metrics(server)
    assert (now['sbx_requests_total{code="404"}'], now['sbx_requests_total{code="403"}']) == (3, 1)
    assert (
        metrics(server)['sbx_requests_total{code="200"}'] == now.get('sbx_requests_total{code="200"}', 0) + 1
    )


def test_connections_are_counted(server):
    assert metrics(server)["sbx_connections"] == 1
    with server.client.raw(), server.client.raw():
        wait_until(lambda: metrics(server)["sbx_connections"] == 3, "three connections")
    wait_until(lambda: metrics(server)["sbx_connections"] == 1, "one connection")


@pool_only
def test_sandboxes_are_counted(start_server, mode):
    server = start_server(mode, env={"SBX_CAPACITY": 5})
    first, _ = server.box(), server.box()
    first.spawn("sleep 60")
    assert (metrics(server)["sbx_sandboxes"], metrics(server)["sbx_sandbox_capacity"]) == (2, 5)
    first.delete("").ok()
    wait_until(lambda: metrics(server)["sbx_commands_running"] == 0, "its command to be counted out")
    assert metrics(server)["sbx_sandboxes"] == 1


@needs("promtool")
def test_promtool_accepts_the_metrics(server, box):
    box.run("true")
    answer = server.client.get("/metrics")
    assert "version=0.0.4" in answer.headers["Content-Type"]
    done = subprocess.run(["promtool", "check", "metrics"], input=answer.body, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_metrics_and_the_document_need_the_servers_token(server, box):
    refused = [None, "wrong", *([box.token] if server.mode == "pool" else [])]
    for path in ("/metrics", "/openapi.json"):
        assert server.client.get(path).status == 200
        for token in refused:
            server.client.with_token(token).get(path).error(403)


def test_health_lists_the_extensions(server):
    listed = set(server.client.get("/health").ok()["capabilities"])
    assert {"archive", "exit_record", "ids", "output", "pty", "sessions", "stdin"} <= listed
    assert ("user" in listed) == (server.mode == "dedicated")
