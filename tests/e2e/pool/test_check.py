"""`sbx-server check` says beforehand what the server will find."""

import pytest
from support.machine import CONTAINED
from support.pool import KERNEL_ABI, as_uid, create
from support.server import ORDINARY_UID, require_root


@pytest.fixture
def check(machine):
    """Runs it with no token, and gives the report as {subject: verdict}."""
    require_root("the report is about root's privileges")

    def run(*wrapper, **settings):
        variables = [f"{name}={value}" for name, value in settings.items()]
        done = machine.run([*wrapper, "env", *variables, machine.binary, "check"])
        assert (done.returncode, done.stderr) == (0, "")
        return dict(line.strip().split(": ", 1) for line in done.stdout.splitlines())

    return run


def test_the_report_agrees_with_the_server(check, server):
    report = check()
    assert report["landlock"].startswith(f"abi {KERNEL_ABI} [fs, ")
    assert [report[f"{mode} mode"] for mode in ("dedicated", "pool", "grant")] == ["yes"] * 3
    assert report["SBX_NETWORK=none"] == "yes"
    assert (report["private view"] == "yes") == (not CONTAINED)
    assert report["private view"] == "yes" or create(server, view="private").error(400)


def test_an_old_kernel_is_told_what_it_lacks(check):
    report = check(SBX_MAX_LANDLOCK_ABI=2)
    assert report["dedicated mode"] == "yes"
    assert report["files confined"].startswith("NO") and "truncate" in report["files confined"]
    for mode in ("pool mode", "grant mode"):
        assert report[mode].startswith("NO") and "SBX_MIN_LANDLOCK_ABI" in report[mode]
    assert report["signals confined"].startswith("NO") and "6.12" in report["signals confined"]
    lowered = check(SBX_MAX_LANDLOCK_ABI=2, SBX_MIN_LANDLOCK_ABI=2)
    assert lowered["pool mode"] == lowered["grant mode"] == "yes"
    assert check(SBX_MAX_LANDLOCK_ABI=0)["files confined"].startswith("NO")


def test_an_ordinary_user_is_told_what_needs_root(check):
    report = check(*as_uid(ORDINARY_UID))
    assert (report["dedicated mode"], report["grant mode"]) == ("yes", "yes")
    assert report["pool mode"].startswith("NO") and "root" in report["pool mode"]


@pytest.mark.parametrize(
    ("capability", "subject"),
    [("kill", "pool mode"), ("setuid", "grant mode"), ("sys_admin", "private view")],
)
def test_a_missing_capability_is_named(check, capability, subject):
    verdict = check("setpriv", "--inh-caps=-all", f"--bounding-set=-{capability}")[subject]
    assert verdict.startswith("NO") and f"CAP_{capability.upper()}" in verdict
