"""The proxy in an image sandbox's /etc/environment and apt configuration, and across forks."""

import pytest
from images.sandboxes.steps import both_states, changes, while_in
from support.images import (
    add_image,
    busybox_layer,
    directory,
    docker_archive,
    file,
    require_image_host,
    snapshot,
    symlink,
    tar,
)
from support.outside import PRIVATE, PUBLIC

from .egress import allow, fetch, fork

ENVIRONMENT, APT = "/etc/environment", "/etc/apt/apt.conf.d/00sbx-proxy"
OWN_LINES = "LANG=C.UTF-8\nLAST=no-newline"
URL = "http://127.0.0.1:61128"


def box_of(site, *members, **fields):
    require_image_host()
    add_image(site.server, "task", docker_archive([busybox_layer(), tar(directory("etc"), *members)]))
    return site.server.box(image="task", **fields)


@pytest.fixture
def box(site):
    apt = map(directory, ("etc/apt", "etc/apt/apt.conf.d"))
    return box_of(site, file(ENVIRONMENT[1:], OWN_LINES), *apt)


def login_variables(box):
    """What a login that starts from nothing reads."""
    lines = box.sh(["env", "-i", "/bin/sh", "-ac", f". {ENVIRONMENT}; /bin/env"], user="app").splitlines()
    return dict(line.split("=", 1) for line in lines)


def assert_untouched(box):
    assert box.read(ENVIRONMENT).decode() == OWN_LINES
    assert box.sh("find /etc -name '*sbx*'") == ""


def test_both_files_name_the_proxy_and_the_images_lines_stay(box):
    found = login_variables(box)
    assert (found["LANG"], found["LAST"]) == ("C.UTF-8", "no-newline")
    assert {found[name] for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")} == {URL}
    assert "localhost" in found["no_proxy"]
    apt = box.sh(["cat", APT], user="app")
    assert all(f'Acquire::{scheme}::Proxy "{URL}' in apt for scheme in ("http", "https"))


def test_an_image_without_them_gets_only_the_environment(site):
    box = box_of(site)
    assert login_variables(box)["http_proxy"] == URL
    assert box.run("test -e /etc/apt").exit_code == 1 and changes(box) == {}


@pytest.mark.parametrize("network", ["all", "none"])
def test_without_an_allowlist_nothing_is_added(box, network):
    assert_untouched(box.server.box(image="task", network=network))
    assert_untouched(fork(box, network=network))


@both_states
def test_they_are_outside_changes_and_snapshots(box, state):
    box.sh("echo new > /etc/other")
    assert [path for path in changes(box) if path != "/etc"] == ["/etc/other"]
    with while_in(state, box):
        snapshot(box, "saved").ok()
    restored = box.server.box(image="saved", network="none")
    assert_untouched(restored)
    assert restored.read("/etc/other") == b"new\n"
    assert login_variables(box)["http_proxy"] == URL


@both_states
def test_an_edit_is_a_change_and_is_kept_in_a_fork_and_a_snapshot(box, state):
    box.sh(f"echo EDITED=yes >> {ENVIRONMENT}; echo '// edited' >> {APT}")
    assert {ENVIRONMENT, APT} <= changes(box).keys()
    with while_in(state, box):
        copy = fork(box)
        snapshot(box, "saved").ok()
    for each in (box, copy, box.server.box(image="saved")):
        found = login_variables(each)
        assert (found["EDITED"], found["LANG"], found["http_proxy"]) == ("yes", "C.UTF-8", URL)
        assert b"// edited" in each.read(APT)


def test_they_can_be_replaced_and_removed_like_any_file(box):
    box.sh(f"sed -i s/C.UTF-8/POSIX/ {ENVIRONMENT}; rm {APT}")
    assert login_variables(box)["LANG"] == login_variables(fork(box))["LANG"] == "POSIX"
    assert box.run(["test", "-e", APT]).exit_code == 1


def test_generations_do_not_pile_up_lines(box):
    box.sh(f"echo EDITED=yes >> {ENVIRONMENT}")
    descendant = fork(fork(fork(box)))
    assert descendant.read(ENVIRONMENT).count(b"https_proxy=") == 1


def test_links_in_their_place_do_not_lead_to_the_host(site):
    machine = site.server.machine
    machine.sh("mkdir -p hosts-apt/apt.conf.d; echo HOSTS=secret > hosts-environment; chmod -R a+rwX hosts-*")
    links = [symlink(f"etc/{name}", f"{machine.work}/hosts-{name}") for name in ("environment", "apt")]
    box = box_of(site, *links)
    assert fetch(box, f"http://{PUBLIC}/") and "secret" not in box.run(["cat", ENVIRONMENT]).stdout
    assert machine.sh("cat hosts-environment; ls -A hosts-apt/apt.conf.d") == "HOSTS=secret\n"


@both_states
def test_the_sources_proxy_still_works_after_a_fork(site, state):
    source = site.box(PUBLIC, kind="image")
    for _ in range(3):
        source.sh("date >> /log")
        with while_in(state, source):
            copy = fork(source, network=allow(PRIVATE))
        reached = [fetch(box, f"http://{host}/") for box in (source, copy) for host in (PUBLIC, PRIVATE)]
        assert reached == [True, False, False, True]
        assert login_variables(source)["http_proxy"] == URL
