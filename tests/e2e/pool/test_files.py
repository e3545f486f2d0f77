"""The file API in a pool: rooted at the home, and acting for the sandbox."""

import os
import stat

import pytest
from support import wait_until
from support.pool import PYTHON, assert_empty, delete, leave_running

# Grown from the top, because Landlock walks up the whole path for each operation at the bottom.
NEST = "for _ in range(9999): os.mkdir('top'); os.rename('d', 'top/d'); os.rename('top', 'd')"
DEEP_TREE = [PYTHON, "-c", f"import os\nos.mkdir('d'); open('d/leaf', 'w')\n{NEST}"]


def owner_and_mode(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, f"{stat.S_IMODE(status.st_mode):o}"


def test_every_path_is_rooted_at_the_home(box):
    spellings = ["a/file", "/a/file", "//a//./file", "../../a/file", "/a/../../a/file", f"{box.home}/a/file"]
    for path in spellings:
        assert box.write(path, path.encode()) == {"path": f"{box.home}/a/file", "size": len(path)}
        assert box.sh("cat a/file") == path
    box.files("read", "/etc/passwd").error(404)
    box.files("read", "../../../../etc/passwd").error(404)


def test_a_path_that_only_begins_like_the_home_stays_inside_it(box):
    assert box.write(f"{box.home}x/file", b"")["path"] == f"{box.home}{box.home}x/file"


def test_returned_paths_are_real_and_can_be_sent_back(box):
    created = box.files("mkdir", "/project/src").ok()["created"]
    box.write(f"{created}/main.py", b"pass")
    (entry,) = box.files("list", created).ok()["entries"]
    assert entry["path"] == f"{box.home}/project/src/main.py"
    assert box.files("stat", entry["path"]).ok() == entry
    assert box.sh(["cat", entry["path"]]) == "pass"
    assert box.files("delete", entry["path"]).ok() == {"deleted": entry["path"]}


def test_what_the_api_creates_belongs_to_the_sandbox(box):
    box.write("a/b/whole", b"text")
    box.write("c/ranged", b"text", offset=4)
    box.write("script", b"", mode="755")
    box.files("mkdir", "d/e").ok()
    modes = dict.fromkeys(("a", "a/b", "c", "d", "d/e"), "700")
    modes |= {"a/b/whole": "600", "c/ranged": "600", "script": "755"}
    assert {name: owner_and_mode(box.path(name)) for name in modes} == {
        name: (box.uid, box.uid, mode) for name, mode in modes.items()
    }


@pytest.mark.parametrize("path", ["/", ".", "..", "a/..", "{home}"])
def test_the_home_itself_cannot_be_deleted(box, path):
    box.write("a/file", b"kept")
    box.files("delete", path.format(home=box.home), recursive=True).error(400)
    assert box.read("a/file") == b"kept"


def test_a_fifo_or_socket_does_not_block_the_server(box):
    leave_running(box, "os.mkfifo('fifo'); listener = listen('socket')")
    for name in ("fifo", "socket"):
        box.files("read", name).error(400)
        box.files("write", name, b"text", offset=0).error(400)


def test_removing_a_tree_does_not_follow_its_links(server, box, machine):
    machine.sh("mkdir outside; echo kept > outside/file")
    plant = f"mkdir tree; ln -s {machine.work}/outside tree/link; ln -s {machine.work}/outside/file tree/file"
    box.sh(plant)
    box.files("delete", "tree", recursive=True).ok()
    box.sh(plant)
    delete(box)
    assert machine.sh("cat outside/file") == "kept\n"
    assert_empty(server)


@pytest.mark.usefixtures("homes_in_memory")
def test_a_tree_10000_deep_is_removed(start_server):
    server = start_server("pool", nofile=256)
    box = server.box()
    box.sh(DEEP_TREE)
    box.files("delete", "d", recursive=True).ok()
    assert not box.path("d").exists()
    box.sh(DEEP_TREE)
    delete(box)
    assert_empty(server)


def test_a_home_with_no_permissions_left_is_removed(server, box):
    box.sh("mkdir -p a/b; touch a/b/file; chmod 0 a/b/file a/b a .")
    delete(box)
    assert_empty(server)


@pytest.mark.usefixtures("homes_in_memory")
def test_swapping_a_directory_for_a_link_never_leads_outside(box, machine):
    machine.sh("mkdir -p outside/tree; echo outside | tee outside/note > outside/tree/marker")
    box.sh(f"mkdir swapped; echo inside > swapped/note; ln -s {machine.work}/outside link")
    here, exchange = -100, 2
    leave_running(box, loop=f"call('renameat2', {here}, b'swapped', {here}, b'link', {exchange})")
    statuses = []

    def raced_often():
        answers = [
            box.files("read", "swapped/note"),
            box.files("list", "swapped", recursive=True),
            box.files("write", "swapped/tree/new", b"planted"),
            box.files("write", "swapped/note", b"inside\n", offset=0, mode="600"),
            box.files("mkdir", "swapped/made"),
            box.files("move", "swapped/made", to="swapped/tree/moved"),
            box.files("delete", "swapped/tree", recursive=True),
        ]
        assert answers[0].status != 200 or answers[0].body == b"inside\n"
        assert b"marker" not in answers[1].body
        statuses.extend(answer.status for answer in answers)
        return min(statuses.count(200), statuses.count(400)) >= 400

    wait_until(raced_often, "400 requests on each side of the race", timeout=60)
    assert set(statuses) <= {200, 400, 404}  # The race: a link, or a step that an earlier refusal left out.
    assert (
        machine.sh("find outside | sort | xargs") == "outside outside/note outside/tree outside/tree/marker\n"
    )
    assert machine.sh("cat outside/note") == "outside\n"
    assert owner_and_mode(machine.path("outside/note")) == (os.getuid(), os.getgid(), "644")
