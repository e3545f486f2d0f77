"""The image's accounts, and what root can do among them."""

from support.images import APP_GID, APP_UID, STAFF_GID, file, file_capability

from .steps import attempt, busy, denied, fork, probe_program, task_box

CAP_CHOWN = 0
DOCKERS_CAPABILITIES = 0xA80425FB
APP = f"{APP_UID} {APP_GID} {APP_GID} {STAFF_GID} /home/app"
IDENTITY = "echo $(id -u; id -g; id -G) $HOME"


def capabilities(box, **fields):
    lines = box.sh(["grep", "^Cap", "/proc/self/status"], **fields).splitlines()
    return {name[3:-1]: int(value, 16) for name, value in map(str.split, lines)}


def test_each_form_of_user(box):
    forms = {
        None: "0 0 0 /root",
        "app": APP,
        str(APP_UID): APP,
        "app:staff": f"{APP_UID} {STAFF_GID} {STAFF_GID} /home/app",
        "root:7": "0 7 7 /root",
        "123": "123 0 0 /",
        "123:456": "123 456 456 /",
    }
    assert {user: box.sh(IDENTITY, user=user).strip() for user in forms} == forms
    for user, unknown in (("ghost", "ghost"), ("app:ghosts", "ghosts"), ("daemon", "daemon")):
        assert unknown in box.exec("true", user=user).error(400)


def test_the_images_user_is_the_default(server):
    box = task_box(server, User="app", WorkingDir="/home/app")
    for sandbox in (box, *fork(box)):
        assert sandbox.sh(IDENTITY).strip() == APP
        assert sandbox.sh(IDENTITY, user="root").strip() == "0 0 0 /root"
    box.write("mine", b"")
    assert box.sh("stat -c %u:%g mine") == f"{APP_UID}:{APP_GID}\n"
    denied(box, "touch /etc/f")
    assert "Permission denied" in box.files("write", "/etc/f", b"").error(400)
    box.write("/etc/f", b"", user="root")
    with busy(box) as process:
        assert process.uid == box.uid + APP_UID


def test_an_image_whose_user_has_no_account_can_be_mended(server):
    box = task_box(server, User="ghost")
    assert "ghost" in box.exec("true").error(400)
    box.sh("echo ghost:x:7:8::/:/bin/sh >> /etc/passwd", user="root")
    assert box.sh("id -u; id -g") == "7\n8\n"


def test_a_new_account_works_at_once(box):
    box.exec("true", user="ada").error(400)
    box.sh("""
        { cat /etc/passwd; echo; echo damaged; echo ada:x:2000:2000::/home/ada:/bin/sh; } > /etc/passwd+
        mv /etc/passwd+ /etc/passwd; printf 'ada:x:2000:\nrest:x:2002:adam\ncrew:x:2001:app,ada' >> /etc/group
        mkdir /home/ada; chown ada:ada /home/ada
    """)
    assert box.sh(IDENTITY, user="ada") == "2000 2000 2000 2001 /home/ada\n"
    assert box.sh("su - ada -c 'touch f; stat -c %U:%G ~/f; id -G'") == "ada:ada\n2000 2001\n"


def test_root_has_dockers_capabilities_and_others_have_none(box):
    nothing = {"Inh": 0, "Prm": 0, "Eff": 0, "Amb": 0, "Bnd": DOCKERS_CAPABILITIES}
    assert capabilities(box, user="app") == nothing
    assert capabilities(box) == nothing | dict.fromkeys(("Prm", "Eff"), DOCKERS_CAPABILITIES)


def test_root_rules_over_the_other_accounts(box):
    box.sh("umask 777; echo private > ~/f", user="app")
    theirs = box.spawn(["sleep", "600"], user="app")["pid"]
    calls = [
        "read /home/app/f",
        f"kill {theirs} 0",
        "chown /home/app/f 65535",
        "setuid 5",
        "climb /tmp /bin/sh",
    ]
    assert attempt(box, *calls, user="9:9") == ["EACCES"] + ["EPERM"] * 4
    assert attempt(box, *calls) == ["ok"] * 5


def test_setuid_programs_work(server):
    box = task_box(server, file("bin/shipped", probe_program(), mode=0o4755))
    box.sh("cp /bin/probe /bin/made; chown 7 /bin/made; chmod 4755 /bin/made")
    for sandbox in (box, *fork(box)):
        shown = sandbox.sh("probe ids; shipped ids; made ids; shipped try 'chown /tmp 0'", user="app")
        assert shown.splitlines() == [f"{APP_UID} {APP_UID}", f"{APP_UID} 0", f"{APP_UID} 7", "ok"]


def test_file_capabilities_work_and_survive_forks(server):
    shipped = file("bin/shipped", probe_program(), mode=0o755, xattrs=file_capability(CAP_CHOWN))
    box = task_box(
        server, shipped, file("bin/copied-up", shipped.data, mode=0o755, xattrs=file_capability(CAP_CHOWN))
    )
    box.sh("cp /bin/probe /bin/made; touch /bin/copied-up")
    assert attempt(box, f"setcap /bin/made {CAP_CHOWN}") == "ok"
    with busy(box):
        (copied,) = fork(box)
    for sandbox in (copied, *fork(box), box):
        script = "for program in probe shipped made copied-up; do $program try 'chown /var 5'; done"
        assert sandbox.sh(script, user="app").split() == ["EPERM", "ok", "ok", "ok"]


def test_with_no_new_privs_on_the_server_only_setuid_programs_are_lost(start_pool):
    server = start_pool(wrapper=["setpriv", "--no-new-privs"])
    box = task_box(server, file("bin/shipped", probe_program(), mode=0o4755))
    assert box.sh("su app -c 'shipped ids'; chown app /var") == f"{APP_UID} {APP_UID}\n"


def test_any_user_has_low_ports_ping_and_queues(server):
    for user in ("root", "app"):
        calls = ["bind 80", "ping", "make_queue /q", "find_queue /q", "make_segment 7", "find_segment 7"]
        assert attempt(server.box(image="probing"), *calls, user=user) == ["ok"] * len(calls)
