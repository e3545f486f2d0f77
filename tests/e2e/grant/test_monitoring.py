"""/healthz, /metrics, the audit line and the log settings."""

import re
import shutil
import subprocess
import time

import pytest
from support import wait_until

from .backend import EXEC_FAILED, SLEEPER, TRUE, refused, shell


def test_healthz_needs_no_grant(backend, machine):
    version = machine.run([machine.binary, "--version"]).stdout.split()[-1]
    expected = {"status": "ok", "service": "hunjing-sandbox", "version": version}
    assert backend.server.client.get("/healthz").ok() == expected


@pytest.mark.parametrize(("action", "other"), [("exec", "stream"), ("stream", "exec")])
def test_each_outcome_is_counted(serve, action, other):
    backend = serve(SANDBOX_MAX_CONCURRENT=3)
    for request in (TRUE, shell("exit 1"), shell(SLEEPER, timeout_ms=200)):
        with backend.send(action, request, backend.grant(action, request)) as response:
            response.read()
    with refused(EXEC_FAILED):
        backend.call(action, {"argv": ["no-such-program"]})
    with backend.send_only(action, shell(SLEEPER)):
        wait_until(backend.sleepers, "the run")
        assert backend.metrics()["sandbox_concurrent"] == 1
    wait_until(lambda: backend.metrics()["sandbox_concurrent"] == 0, "the run to end")

    metrics = backend.metrics()
    for outcome, count in {"completed": 2, "timeout": 1, "cancelled": 1, "failed": 1}.items():
        assert metrics[f'sandbox_{action}_total{{outcome="{outcome}"}}'] == count
        assert metrics[f'sandbox_{other}_total{{outcome="{outcome}"}}'] == 0
    assert (metrics["sandbox_concurrent_limit"], metrics["sandbox_auth_enabled"]) == (3, 1)


def test_the_duration_histogram(backend):
    seconds = sum(backend.run(script)["duration_ms"] for script in ("true", "sleep 0.3")) / 1000
    metrics, name = backend.metrics(), "sandbox_exec_duration_seconds"
    assert metrics[f"{name}_count"] == metrics[f'{name}_bucket{{le="+Inf"}}'] == 2
    assert metrics[f"{name}_sum"] == pytest.approx(seconds, abs=0.1)
    buckets = {float(key.split('"')[1]): count for key, count in metrics.items() if f"{name}_bucket" in key}
    assert list(buckets.values()) == sorted(buckets.values())
    assert max(count for bound, count in buckets.items() if bound < 0.3) <= 1


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_accepts_the_metrics(backend):
    def check(text):
        return subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)

    backend.call("exec", TRUE)
    answer = backend.server.client.get("/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    verdict = check(answer.body)
    assert verdict.returncode == 0, verdict
    assert b"sandbox_exec_total" in answer.body and check(answer.body + b"{").returncode != 0


def test_the_audit_line_carries_the_claims_and_no_credential(backend):
    claims = {"trace_id": "t", "risk_level": "L2", "tool": "a\n世界", "character_id": "c-1", "run_id": "r-1"}
    grant = backend.grant("exec", TRUE, **claims)
    backend.use(grant, "exec", TRUE)
    (line,) = wait_until(backend.audit, "the audit line")
    assert line.items() >= claims.items()
    backend.call("list", {}, tool="lister")
    wait_until(lambda: backend.audit()[-1]["tool"] == "lister", "a file operation's line")
    assert backend.secret not in backend.server.log and grant.split(".")[1] not in backend.server.log


def test_the_log_also_goes_to_a_daily_file(serve, machine):
    days = {time.strftime("%Y-%m-%d", time.gmtime())}
    backend = serve(SANDBOX_LOG_DIR=f"{machine.work}/logs", TZ="UTC")
    backend.call("exec", TRUE, tool="first")
    backend.server.stop()
    backend.server.start().stop()
    days.add(time.strftime("%Y-%m-%d", time.gmtime()))
    files = sorted(machine.path("logs").iterdir())
    assert {file.name for file in files} <= {f"sandbox.log.{day}" for day in days}
    text = "".join(file.read_text() for file in files)
    assert '"first"' in text and text.count("listening on") == 2
    assert text == backend.server.log


@pytest.mark.parametrize(
    ("settings", "logged"),
    [({"RUST_LOG": "warn"}, False), ({"SBX_LOG": "warn"}, False), ({"RUST_LOG": "debug"}, True)],
)
def test_rust_log_is_an_alias_of_the_log_level(serve, settings, logged):
    backend = serve(**settings)
    backend.call("exec", TRUE)
    backend.server.stop()
    assert bool(backend.audit()) == bool(re.search("listening on", backend.server.log)) == logged
