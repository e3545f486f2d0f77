"""`read_paths`, `shared_tmp` and `listen`, which work on any host."""

import pytest
from support.pool import create, delete

from .checks import assert_empty, denied, fetch, serve_home
from .image import PYTHON

TMP_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
MULTIPROCESSING = "python -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))'"


def test_every_option_is_off_unless_asked_for_and_is_echoed(pool):
    off = {
        "from": None,
        "read_paths": [],
        "shared_tmp": False,
        "listen": False,
        "view": "shared",
        "writable": [],
    }
    asked = {"read_paths": ["/testbed"], "shared_tmp": True, "listen": True}
    boxes = [pool.box(), pool.box(**dict.fromkeys(off)), pool.box(**asked)]
    listed = {entry["id"]: entry for entry in pool.client.get("/v1/sandboxes").ok()}
    for box, expected in zip(boxes, (off, off, off | asked), strict=True):
        for answer in (box.info, listed[box.id], box.get("").ok()):
            assert answer.items() >= expected.items()


def test_mistyped_options_are_named(pool):
    mistakes = [("read_paths", value) for value in ("/testbed", [5], [""], ["testbed"], ["/test\0bed"])]
    mistakes += [
        ("shared_tmp", "yes"),
        ("listen", 8000),
        ("view", "open"),
        ("view", True),
        ("writable", "/x"),
    ]
    for name, value in mistakes:
        assert name in create(pool, **{name: value}).error(400)
    assert_empty(pool)


def test_read_paths_are_read_and_executed_but_never_written(pool, machine):
    machine.sh("cp /bin/echo /testbed/tool; chmod -R a+rwX /testbed; ln -s $PWD /testbed/link; touch beside")
    plain, reader = pool.box(), pool.box(read_paths=["/testbed"])
    for script in ("cat /testbed/calc.py", "ls /testbed", "/testbed/tool"):
        reader.sh(script)
        denied(plain, script)
    for script in (
        "touch /testbed/new",
        "echo >> /testbed/calc.py",
        "rm /testbed/tool",
        "cat /testbed/link/beside",
    ):
        denied(reader, script)


def test_read_paths_that_overlap_the_homes_or_are_missing_are_refused(pool, machine):
    sibling = pool.box()
    machine.sh(f"ln -s {machine.homes} link")
    overlapping = ["/", machine.scratch, machine.homes, sibling.home, f"{sibling.home}/.tmp"]
    for path in [*overlapping, f"{machine.work}/link", f"{machine.work}/../homes", "/missing"]:
        assert path in create(pool, read_paths=["/testbed", path]).error(400)
    machine.sh(f"mkdir {machine.homes}-not")
    assert pool.box(read_paths=[f"{machine.homes}-not"]).sh(f"ls {machine.homes}-not") == ""


def test_shared_tmp_makes_multiprocessing_work(pool):
    denied(pool.box(read_paths=[PYTHON]), MULTIPROCESSING)
    assert pool.box(read_paths=[PYTHON], shared_tmp=True).sh(MULTIPROCESSING) == "[1, 2]\n"


def test_shared_tmp_shares_names_but_not_contents(pool):
    owner, sibling, plain = pool.box(shared_tmp=True), pool.box(shared_tmp=True), pool.box()
    for directory in TMP_DIRECTORIES:
        file = f"{directory}/{owner.id}"
        assert owner.sh(f"echo mine > {file}; cat {file}; stat -c %a {file}") == "mine\n600\n"
        assert owner.id in sibling.sh(f"ls {directory}")
        denied(sibling, f"cat {file}")
        denied(sibling, f"rm -f {file}", "Operation not permitted")
        denied(plain, f"touch {directory}/plain")


def test_files_in_a_shared_tmp_go_with_their_sandbox_and_no_others_do(pool, machine):
    doomed, sibling = pool.box(shared_tmp=True), pool.box(shared_tmp=True)
    machine.sh("mkdir kept; touch kept/f")
    for directory in TMP_DIRECTORIES:
        machine.sh(f"mkdir -m 1777 {directory}/common")
        sibling.sh(f"touch {directory}/sibling {directory}/common/sibling")
        litter = (
            f"mkdir -p d/e; touch .f d/e/f common/f; chmod 0 d/e d; mkfifo p; ln -s {machine.work}/kept l"
        )
        doomed.sh(f"set -e; cd {directory}; {litter}")

    def owned_by(box):
        return machine.sh(f"find {' '.join(TMP_DIRECTORIES)} -uid {box.uid}").split()

    assert len(owned_by(doomed)) == 21
    delete(doomed)
    assert (len(owned_by(doomed)), len(owned_by(sibling))) == (0, 6)
    assert machine.path("kept/f").exists()
    pool.kill()
    pool.start()
    assert owned_by(sibling) == []


def test_shared_tmp_is_refused_when_it_would_expose_the_homes(start_pool):
    pool = start_pool(SBX_HOMES_DIR="/tmp/homes")
    assert "shared_tmp" in create(pool, shared_tmp=True).error(400)
    health = pool.client.get("/health").ok()
    assert "shared_tmp" not in health["capabilities"] and "/tmp" in health["unavailable"]["shared_tmp"]
    assert pool.box().sh("echo works") == "works\n"


def test_listen_lets_a_server_bind_and_the_proxy_reach_it(pool):
    plain, listener = pool.box(read_paths=[PYTHON]), pool.box(read_paths=[PYTHON], listen=True)
    denied(plain, "python -m http.server --bind 127.0.0.1 0")
    port = serve_home(listener)
    assert listener.sh(fetch(port)) == plain.sh(fetch(port)) == f"{listener.id}\n"
    assert listener.get(f"/ports/{port}").ok() == {"ready": True}
    assert listener.get(f"/proxy/{port}/id").body.decode() == listener.id
    delete(listener)
    assert serve_home(pool.box(read_paths=[PYTHON], listen=True), port) == port


def test_the_proxy_reaches_only_the_sandboxs_own_listener(pool):
    owner, sibling = (pool.box(read_paths=[PYTHON], listen=True) for _ in range(2))
    port = serve_home(owner)
    assert owner.get(f"/proxy/{port}/id").status == 200
    for foreign in (port, pool.port):
        assert sibling.get(f"/proxy/{foreign}/health").status == 502
        assert sibling.get(f"/ports/{foreign}").ok() == {"ready": False}
    denied(sibling, f"python -m http.server --bind 127.0.0.1 {port}", "Address already in use")


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "::1"])
def test_the_proxy_finds_a_listener_on_any_local_address(pool, address):
    box = pool.box(read_paths=[PYTHON], listen=True)
    box.write("id", box.id)
    box.spawn(["python", "-m", "http.server", "--bind", address, "8123"])
    assert box.get("/ports/8123", params={"wait": 20}).ok() == {"ready": True}
    assert box.get("/proxy/8123/id").body.decode() == box.id
