"""Pool mode starts only where it can keep its promises."""

import pytest
from support.pool import as_uid, attempt, create
from support.server import TOKEN

NEEDED_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETUID", "SETGID"]


@pytest.fixture
def refusal(start_server):
    """Starts a pool server that must exit 1, and gives its one line."""

    def start(**options):
        server = start_server("pool", fails=True, **options)
        assert (server.exit_status, len(server.log.splitlines())) == (1, 1), server.log
        return server.log

    return start


@pytest.mark.parametrize("masked", [0, 1, 5])
def test_a_kernel_below_the_floor_is_refused(refusal, masked):
    assert "required for the documented isolation guarantees" in refusal(env={"SBX_MAX_LANDLOCK_ABI": masked})


def test_a_lowered_floor_enforces_what_the_kernel_has(start_server):
    server = start_server("pool", env={"SBX_MAX_LANDLOCK_ABI": 2, "SBX_MIN_LANDLOCK_ABI": 2})
    assert server.client.get("/health").ok()["landlock"] == {"abi": 2, "features": ["fs", "refer"]}
    box = server.box()
    assert box.info["confinement"] == "landlock"
    assert attempt(box, "os.listdir('/tmp')", "listen(('127.0.0.1', 0))") == ["EACCES", "ok"]


def test_no_landlock_at_all_needs_the_flag(refusal):
    settings = {"SBX_MAX_LANDLOCK_ABI": 0, "SBX_MIN_LANDLOCK_ABI": 0, "SBX_ALLOW_UNCONFINED": 1}
    assert "--allow-unconfined" in refusal(env=settings)


def test_unconfined_sandboxes_say_so_and_keep_their_uids_apart(start_server):
    server = start_server("pool", env={"SBX_MAX_LANDLOCK_ABI": 0}, flags=["--allow-unconfined"])
    box, sibling = server.box(), server.box()
    assert box.info["confinement"] == "uid-only"
    assert attempt(box, "os.listdir('/tmp')", f"os.listdir('{sibling.home}')") == ["ok", "EACCES"]


def test_the_flag_weakens_nothing_where_landlock_works(start_server):
    box = start_server("pool", flags=["--allow-unconfined"]).box()
    assert (box.info["confinement"], attempt(box, "os.listdir('/tmp')")) == ("landlock", "EACCES")


def test_an_ordinary_user_is_refused(refusal):
    assert "root" in refusal(ordinary_user=True)


@pytest.mark.parametrize("missing", NEEDED_CAPABILITIES)
def test_a_missing_capability_is_named(refusal, missing):
    assert missing in refusal(caps=[name for name in NEEDED_CAPABILITIES if name != missing])


def test_six_capabilities_are_enough(start_server):
    server = start_server("pool", caps=NEEDED_CAPABILITIES)
    box = server.box()
    box.write("script", b"echo ran; sleep 600 >/dev/null 2>&1 &", mode="500")
    assert box.sh("sh script") == "ran\n"
    assert "CAP_SYS_ADMIN" in create(server, view="private").error(400)
    box.delete("").ok()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("SBX_UID_RANGE", text) for text in ("30000", "30010-30000", "0-100", "a-b", "30000-30000")),
        ("SBX_CAPACITY", "many"),
        ("SBX_CAPACITY", "0"),
        ("SBX_MIN_LANDLOCK_ABI", "six"),
    ],
)
def test_a_bad_setting_is_named(refusal, name, value):
    assert name in refusal(env={name: value})


def test_two_servers_share_neither_homes_nor_uids(start_server, refusal, machine, narrow_range):
    first, _ = narrow_range(10)
    taken, overlapping, free = (f"{first + offset}-{first + offset + 9}" for offset in (0, 9, 10))
    elsewhere = f"{machine.scratch}/other-homes"
    box = start_server("pool", env={"SBX_UID_RANGE": taken, "SBX_CAPACITY": 9}).box()
    box.spawn("sleep 600")

    assert machine.homes in refusal(env={"SBX_UID_RANGE": free, "SBX_CAPACITY": 9})
    second = {"SBX_HOMES_DIR": elsewhere, "SBX_CAPACITY": 9}
    assert overlapping in refusal(env=second | {"SBX_UID_RANGE": overlapping})
    assert start_server("pool", env=second | {"SBX_UID_RANGE": free}).box().sh("echo second") == "second\n"
    assert [entry["running"] for entry in box.get("/processes").ok()] == [True]


def test_the_last_uid_gets_a_moment_to_become_free(start_server, refusal, machine, narrow_range):
    first, env = narrow_range(100)

    def occupy(seconds):
        machine.run(
            [*as_uid(first + 100), "sh", "-c", f"sleep {seconds} >/dev/null 2>&1 &"]
        ).check_returncode()

    occupy(0.4)
    assert start_server("pool", env=env).stop() == 0
    occupy(600)
    assert "the last one must be free" in refusal(env=env)


@pytest.mark.parametrize(
    "setup",
    ["mkdir -m 777 ../homes", "mkdir ../homes; chown 12345 ../homes", "touch ../homes", "chmod 700 .."],
)
def test_an_unsafe_or_unreachable_homes_directory_is_refused(refusal, machine, setup):
    assert machine.scratch in refusal(setup=setup)


@pytest.mark.parametrize("parent", ["/run", "/run/nested/deeper"])
def test_homes_inside_a_granted_tree_are_granted_around(start_server, parent):
    server = start_server("pool", env={"SBX_HOMES_DIR": f"{parent}/homes"}, setup=f"mkdir -p {parent}")
    box, sibling = server.box(), server.box()
    sibling.sh("echo secret > note; chmod 755 . note")
    assert attempt(box, f"open('{sibling.home}/note')", "open('own', 'w')") == ["EACCES", "ok"]
    assert attempt(sibling, f"open('{sibling.home}/note')") == "ok"


def test_a_token_file_that_a_sandbox_could_read_is_refused(start_server, refusal):
    path = "/run/pool-token"
    settings = {"SBX_TOKEN": None, "SBX_TOKEN_FILE": path}
    assert path in refusal(env=settings, setup=f"echo {TOKEN} > {path}; chmod 644 {path}")

    server = start_server("pool", env=settings, setup=f"chmod 600 {path}")
    server.client = server.client.with_token(TOKEN)
    assert attempt(server.box(), f"open('{path}')") == "EACCES"


def test_a_token_file_among_the_mounted_secrets_may_be_world_readable(start_server):
    path = "/run/secrets/pool-token"
    setup = f"mkdir -p /run/secrets; echo {TOKEN} > {path}; chmod 644 {path}"
    server = start_server("pool", env={"SBX_TOKEN": None, "SBX_TOKEN_FILE": path}, setup=setup)
    server.client = server.client.with_token(TOKEN)
    assert attempt(server.box(), f"open('{path}')", "open('/etc/passwd')") == ["EACCES", "ok"]
