"""Debian's own packages, unchanged, in sandboxes with stock settings."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.images import add_image, assert_gives_images, snapshot
from support.machine import Machine, private_network
from support.pool import create
from support.server import Server

from . import debian

pytestmark = pytest.mark.release_check

PREPARE_DATABASE = "create table numbers as select generate_series(1, 10000) as n"
SUM = "select sum(n) from numbers"


@pytest.fixture(scope="module")
def archive():
    return debian.root_file_system()


@pytest.fixture(scope="module")
def host(archive):
    """A pool with the images "debian", and "installed": a snapshot of that after `apt-get install`."""
    with private_network(), contextlib.closing(Machine()) as machine:
        machine.boot()
        with contextlib.closing(Server(machine, "pool")) as server:
            assert_gives_images(server.start())
            with archive.open("rb") as body:
                add_image(server, "debian", body)
            box = server.box(image="debian")
            box.sh("apt-get install -y /debs/*.deb", env={"DEBIAN_FRONTEND": "noninteractive"})
            snapshot(box, "installed").ok()
            yield server


@pytest.fixture
def pool(host):
    yield host
    host.client.delete("/v1/sandboxes").ok()


@pytest.fixture
def box(pool):
    return pool.box(image="installed")


def sql(box, statement):
    """Runs it over TCP, on PostgreSQL's usual port, as the role that `start_database` makes."""
    argv = ["psql", "-h", "127.0.0.1", "-p", "5432", "-U", "app", "-Atc", statement, "postgres"]
    return box.sh(argv, env={"PGPASSWORD": "secret"}).strip()


def start_postgres(box):
    box.sh("service postgresql start")
    wait_until(lambda: box.run("pg_isready").exit_code == 0, "PostgreSQL")


def start_database(box):
    start_postgres(box)
    box.sh(["psql", "-c", "create role app superuser login password 'secret'"], user="postgres")


def test_apt_installs_local_packages_in_that_sandbox_alone(pool, box):
    status = "dpkg-query --show --showformat='${db:Status-Status} ' sudo postgresql nginx"
    assert box.sh(status).split() == ["installed"] * 3
    assert box.sh("dpkg --audit") == ""
    assert box.sh("stat -c '%a %U' /usr/bin/sudo /var/lib/postgresql/*/main") == "4755 root\n700 postgres\n"
    assert "installed" not in pool.box(image="debian").run(status).stdout.split()


def test_apt_removes_a_package_of_the_image(box):
    box.sh("nginx -v")
    box.sh("apt-get purge -y nginx nginx-common")
    assert box.run("nginx -v").exit_code == 127
    assert box.files("stat", "/etc/nginx").status == 404


def test_sudo_serves_the_added_user_that_it_lists(box):
    box.sh("useradd -m alice && useradd -m bob && echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice")
    assert "Permission denied" in box.run("cat /etc/shadow", user="alice").stderr

    result = box.run("sudo head -c 5 /etc/shadow; sudo -u bob whoami", user="alice")
    assert (result.stdout, result.stderr) == ("root:bob\n", "")
    assert "a password is required" in box.run("sudo -n true", user="bob").stderr


def test_su_gives_a_login_shell_for_the_right_password(box):
    box.sh("useradd -m -s /bin/bash alice && useradd -m bob && echo alice:secret | chpasswd")
    login = "su - alice -c 'whoami; pwd; touch mine; stat -c %U mine'"
    expected = "alice\n/home/alice\nalice\n"
    assert box.sh(login) == expected
    assert box.sh(f"echo secret | {login}", user="bob") == expected
    assert "Authentication failure" in box.run(f"echo wrong | {login}", user="bob").stderr


def test_eight_sandboxes_run_postgres_and_nginx_on_their_usual_ports(pool):
    boxes = [pool.attach(made) for made in create(pool, image="installed", count=8).ok()["sandboxes"]]
    assert len(boxes) == 8

    def start(box):
        start_database(box)
        sql(box, f"create table owner as select '{box.id}' as id")
        box.write("/var/www/html/id", box.id)
        box.sh("service nginx start")

    with ThreadPoolExecutor(len(boxes)) as threads:
        list(threads.map(start, boxes))
    for box in boxes:
        assert sql(box, "select id from owner") == box.id
        assert box.sh("curl -sS http://localhost/id") == box.id
        assert box.get("/proxy/80/id").body.decode() == box.id


@pytest.mark.parametrize("source_is", ["stopped", "running"])
def test_a_fork_of_a_prepared_database_starts(pool, box, source_is):
    start_database(box)
    sql(box, PREPARE_DATABASE)
    if source_is == "stopped":
        box.sh("service postgresql stop")

    first, second = map(pool.attach, create(pool, count=2, **{"from": box.id}).ok()["sandboxes"])
    for copy in (first, second):
        start_postgres(copy)
        recovered = "automatic recovery in progress" in copy.sh("cat /var/log/postgresql/*.log")
        assert recovered == (source_is == "running")
    if source_is == "stopped":
        start_postgres(box)

    sql(first, "delete from numbers where n > 3")
    assert [sql(each, SUM) for each in (first, second, box)] == ["6", "50005000", "50005000"]
