"""Which files a sandbox's commands can reach."""

import pytest
from support.pool import attempt, real_home, unconfined


def read(path):
    return f"open('{path}').read()"


def write(path):
    return f"open('{path}', 'a').close()"


def test_a_siblings_files_are_out_of_reach_even_when_it_opens_its_home(mine, other, option):
    other.sh("echo secret > note; chmod 666 note; chmod 777 .")
    home = real_home(other)
    tries = [read(f"{home}/note"), write(f"{home}/note"), write(f"{home}/new"), f"os.listdir('{home}')"]
    tries += [f"os.truncate('{home}/note', 0)", f"os.unlink('{home}/note')"]
    assert attempt(mine, *tries) == [option.choose("EACCES", private="ENOENT")] * len(tries)
    assert other.read("note") == b"secret\n"
    assert unconfined(mine, *tries) == ["ok"] * len(tries)


def test_the_homes_cannot_be_listed(host, mine, other):
    assert other.id not in mine.run(["ls", "-a", host.machine.homes, "/home"]).stdout
    assert other.id in host.machine.sh(f"ls -a {host.machine.homes}")


def test_everything_works_in_the_own_home(mine):
    script = "mkdir a b; cp /bin/true a/t; ln a/t b/l; mv a/t b/t; b/t; ln -s t b/s; mkfifo f; : > b/l"
    assert mine.sh(f"set -e; {script}; rm -r a b f; mktemp").startswith(f"{mine.home}/.tmp/")


def test_system_directories_can_be_read_and_not_written(mine):
    reads = [read(path) for path in ("/etc/passwd", "/run/furniture/file", "/proc/version")]
    writes = [write("/run/furniture/file"), write(f"/run/furniture/{mine.id}")]
    assert attempt(mine, *reads, *writes) == ["ok"] * 3 + ["EACCES"] * 2
    assert unconfined(mine, *writes) == ["ok"] * 2


def test_other_trees_are_readable_only_when_asked_for(host, mine, option):
    named, unnamed = (f"{host.machine.scratch}/{tree}/file" for tree in ("testbed", "elsewhere"))
    tries = [read(named), read(unnamed), write(named), write(unnamed)]
    assert attempt(mine, *tries) == [
        option.choose("EACCES", read_paths="ok", private="ok"),
        option.choose("EACCES", private="ok"),
        "EACCES",
        "EACCES",
    ]
    assert unconfined(mine, *tries) == ["ok"] * 4


@pytest.mark.parametrize("directory", ["/tmp", "/var/tmp", "/dev/shm"])
def test_temporary_directories_are_closed_shared_or_private(host, mine, other, option, directory):
    hosts, siblings = f"{directory}/host-{mine.id}", f"{directory}/sibling-{mine.id}"
    assert unconfined(mine, write(hosts)) == "ok"
    assert attempt(other, write(siblings)) == option.choose("EACCES", shared_tmp="ok", private="ok")

    sees_the_name = f"os.stat('{siblings}')"
    assert attempt(mine, read(hosts), sees_the_name, read(siblings)) == option.choose(
        ["EACCES", "ENOENT", "ENOENT"],
        shared_tmp=["ok", "ok", "EACCES"],  # Only the umask guards the sibling's content.
        private=["ENOENT"] * 3,
    )
    assert host.path(siblings).exists() == option.choose(False, shared_tmp=True)
    host.path(hosts).unlink()


def test_mounted_secrets_cannot_be_read(mine, option):
    tries = [read("/run/secrets/file"), read("/var/run/secrets/file")]
    assert attempt(mine, *tries) == [option.choose("EACCES", private="ENOENT")] * 2
    assert unconfined(mine, *tries) == ["ok"] * 2


def test_secrets_that_appear_later_cannot_be_read(host, mine, other):
    mine.sh("true")  # This one is confined before they appear, and its sibling afterwards.
    host.machine.sh("mkdir -p /run/credentials; echo content > /run/credentials/late")
    secret = read("/run/credentials/late")
    outcomes = attempt(mine, secret), attempt(other, secret), unconfined(mine, secret)
    host.machine.sh("rm -r /run/credentials")
    assert {*outcomes[:2]} <= {"EACCES", "ENOENT"} and outcomes[2] == "ok", outcomes


def test_only_the_harmless_devices_open(mine, option):
    devices = [f"open('/dev/{name}', 'r+b', 0)" for name in ("null", "zero", "full", "random", "urandom")]
    another, listing = read("/dev/kmsg"), "os.listdir('/dev')"
    assert attempt(mine, *devices, "os.openpty()") == ["ok"] * 6
    assert attempt(mine, another, listing) == ["EACCES", option.choose("EACCES", private="ok")]
    assert unconfined(mine, another, listing) == ["ok", "ok"]


def test_a_copy_has_the_sources_files_and_env_but_nothing_behind_its_links(host, other, option):
    outside = f"{host.machine.scratch}/elsewhere/file"
    source = host.box(**option.fields, env={"KEY": "inherited"})
    source.sh(f"echo before > note; ln -s {outside} link")
    copy = host.box(**{"from": source.id})
    source.sh("echo after > note")
    assert copy.sh("echo $KEY; cat note; readlink link") == f"inherited\nbefore\n{outside}\n"
    assert attempt(copy, read("link")) == option.choose("EACCES", private="ok")
    assert (copy.uid, copy.token) != (source.uid, source.token)
    assert host.path(outside).stat().st_uid == 0
