"""A server that is root: the uid of its runs, and workspaces that belong to root."""

import pytest
from support.server import require_namespaces

from .backend import RUN_UID, Backend
from .probing import CONTAINER_CAPABILITIES

pytestmark = pytest.mark.parametrize("user", ["root"])

# What version 0.1.0 leaves, with a run of uid 0 and the file routes. It makes the base with mode 755.
OLD_WORKSPACES = """mkdir -m 755 base; cd base; umask {}
    mkdir -p workspace/7/a/b/c/d/e/f/g/h workspace/8; echo theirs > workspace/8/f; cd workspace/7
    for f in top a/b/c/d/e/f/g/h/deep a/twin; do echo old > $f; done; ln a/twin twin; ln -s top link
    mkfifo pipe; mkdir many; (cd many; touch $(seq 2000)); mkdir -m 555 sealed"""


def owner(path):
    status = path.lstat()
    return status.st_uid, status.st_gid


@pytest.mark.parametrize(
    ("base", "setting", "expected"),
    [
        ("0:0", None, (RUN_UID,) * 2),
        ("4321:100", None, (4321, 100)),
        ("4321:0", None, (4321, 4321)),
        ("0:0", 777, (777, 777)),
    ],
)
def test_runs_and_written_files_get_one_uid(launch, base, setting, expected):
    setup = f"mkdir -m 700 base; chown {base} base"
    backend = Backend(launch({"SANDBOX_RUN_UID": setting}, setup=setup, caps=CONTAINER_CAPABILITIES))
    backend.write("w/d/f", b"a")
    script = "echo b >> d/f; chmod 600 d/f; touch ~/own; id -u > /dev/stdout; id -G"
    assert tuple(map(int, backend.sh(script, workdir="w").split())) == expected
    assert {owner(backend.base / name) for name in ("w", "w/d", "w/d/f")} == {expected}
    assert f"run uid: {expected[0]}" in backend.server.log
    assert backend.run("sleep 60", timeout_ms=50)["timeout"] and not backend.temporary_directories()


@pytest.mark.parametrize(
    ("umask", "isolation"), [("022", "process"), ("077", "process"), ("077", "container")]
)
def test_workspaces_that_root_wrote_open_whole(isolate, umask, isolation):
    backend = isolate(isolation, setup=OLD_WORKSPACES.format(umask))
    backend.write("workspace/7/a/b/written", b"new\n")
    assert backend.sh("echo nested >> h/deep; id -u", workdir="workspace/7/a/b/c/d/e/f/g") == f"{RUN_UID}\n"
    script = """set -e; find . ! -user $(id -u); for f in link twin a/b/written; do echo more >> $f; done
        cat top a/twin $PWD/a/b/written a/b/c/d/e/f/g/h/deep; chmod 755 sealed; rm -r many pipe sealed"""
    words = ["old", "more", "old", "more", "new", "more", "old", "nested"]
    assert backend.sh(script, workdir="workspace/7").split() == words
    assert [owner(backend.base / name)[0] for name in ("workspace", "workspace/8", "workspace/8/f")] == [
        0
    ] * 3
    assert backend.sh("cat f", workdir="workspace/8") == "theirs\n"


def test_a_workdir_that_is_not_roots_is_walked_once(launch, machine):
    backend = Backend(launch(setup="mkdir -p base/w/d; touch base/w/f; chown 4321:4321 base base/w"))
    backend.sh("set -e; echo text > f; touch d/new", workdir="w")
    machine.sh("touch base/w/later")
    assert backend.sh("stat -c %u f later", workdir="w") == "4321\n0\n"
    machine.sh("chown 0 base/w")
    assert backend.sh("stat -c %u . later", workdir="w") == "4321\n4321\n"


def test_only_what_is_roots_and_inside_changes_hands(launch, machine):
    require_namespaces("the test mounts")
    setup = """mkdir -p outside/d base/w/volume; (cd outside; touch d/f linked bound pointed)
        cd base/w; touch own others bound; chown 4321:4321 others; chmod 4755 own
        ln ../../outside/linked hard; ln -s ../../outside/pointed soft; ln -s ../../outside/d directory
        mount -n --bind ../../outside/d volume; mount -n --bind ../../outside/bound bound"""
    backend = Backend(launch(setup=setup))
    assert backend.sh("stat -c '%u %a' own others", workdir="w") == f"{RUN_UID} 755\n4321 644\n"
    assert {owner(path) for path in machine.path("outside").rglob("*")} == {(0, 0)}


def test_a_setgid_base_keeps_its_group_and_chmod_works(launch):
    backend = Backend(launch(setup="mkdir base; chgrp 4321 base; chmod 2775 base; mkdir base/old"))
    backend.write("new/f", b"")
    for workdir in ("old", "new"):
        script = "mkdir d; touch d/f; chmod 750 d; chmod u+x d/f; cp -a d e; stat -c %g . d d/f"
        assert backend.sh(f"set -e; {script}", workdir=workdir) == "4321\n" * 3
    assert owner(backend.base / "new/f") == (RUN_UID, 4321)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"caps": []}, "CAP_SETUID"),
        ({"wrapper": ["unshare", "--map-root-user"]}, "SANDBOX_RUN_UID"),
        ({"setup": "chmod 700 ."}, "/work (chmod o+x)"),
    ],
)
def test_it_does_not_start_if_runs_cannot_have_their_uid(launch, options, words):
    if "wrapper" in options:
        require_namespaces("a user namespace of one uid")
    server = launch(fails=True, **options)
    assert server.exit_status == 1 and words in server.log


def test_it_warns_of_programs_that_only_root_can_reach(launch, machine):
    settings = {"PATH": f"{machine.work}/private/bin:/usr/bin"}
    assert f"in {machine.work}/private;" in launch(settings, setup="mkdir -m 700 private private/bin").log
    assert " warn" not in launch(settings, setup="chmod -R 755 private").log
