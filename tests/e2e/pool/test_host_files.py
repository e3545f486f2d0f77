"""The host's own files: those that change under a live sandbox, lie behind links, or hold a secret."""

import pytest
from grant.backend import Backend
from support.pool import create
from support.server import SECRET, TOKEN, require_namespaces

OWN_ETC = "mkdir upper spare; mount -n -t overlay -o lowerdir=/etc,upperdir=upper,workdir=spare overlay /etc"
UNIT = "/etc/systemd/system/other.service.d/token.conf"


@pytest.fixture
def own_etc(machine):
    require_namespaces("the test changes /etc")
    machine.sh(f"for d in /var/cache /var/lib; do mount -n -t tmpfs tmpfs $d; done; cd $d; {OWN_ETC}")


@pytest.mark.parametrize("view", ["shared", "private"])
def test_files_that_the_host_replaces_in_etc_stay_readable(own_etc, start_server, machine, view):
    machine.sh(f"umask 077; echo {TOKEN} > /etc/token")
    server = start_server("pool", env={"SBX_TOKEN": None, "SBX_TOKEN_FILE": "/etc/token"})
    server.client = server.client.with_token(TOKEN)
    if view == "private" and "private_view" in server.client.get("/health").ok()["unavailable"]:
        pytest.skip("this machine has no private view to give")
    box = server.box(view=view)
    box.sh("cat /etc/ld.so.cache > /dev/null")
    machine.sh("cd /etc; echo '# new' > next; mv next resolv.conf; echo later > later; ldconfig -X")
    assert box.sh("cat /etc/resolv.conf /etc/later; cat /etc/ld.so.cache > /dev/null") == "# new\nlater\n"
    assert "Permission denied" in box.run("cat /etc/token").stderr


def test_certificates_that_etc_links_to_are_readable(own_etc, start_server, machine):
    machine.sh("""
        mkdir -p /var/lib/ca-certificates /var/lib/other /etc/ssl; cd /var/lib
        echo bundle > ca-certificates/bundle.pem; echo single > other/cert; echo closed > other/more
        ln -sf /var/lib/ca-certificates/bundle.pem /etc/ssl/any.pem
        ln -sf /var/lib/other/cert /etc/ssl/cert.pem
    """)
    script = "cat /etc/ssl/any.pem /etc/ssl/cert.pem /var/lib/other/more"
    assert start_server("pool").box().run(script).stdout == "bundle\nsingle\n"
    assert Backend(start_server("grant", ordinary_user=True)).run(script)["stdout"] == "bundle\nsingle\n"


def link_resolver(machine, directory):
    machine.sh(f"""
        mkdir -p {directory}; cd {directory}; echo '# old' > resolv.conf; echo text > beside
        ln -sf {directory}/resolv.conf /etc/resolv.conf; echo text > /var/lib/above
    """)


@pytest.mark.parametrize("directory", ["/var/lib/wsl", "/run/resolver"])
def test_a_linked_resolv_conf_stays_readable_when_it_is_replaced(own_etc, start_server, machine, directory):
    link_resolver(machine, directory)
    box = start_server("pool").box()
    assert box.sh("cat /etc/resolv.conf") == "# old\n"
    machine.sh(f"cd {directory}; echo '# new' > next; mv next resolv.conf")
    assert box.sh("cat /etc/resolv.conf") == "# new\n"
    assert "Permission denied" in box.run("cat /var/lib/above").stderr


@pytest.mark.parametrize("place", ["at the top", "above the homes"])
def test_resolv_conf_does_not_open_a_directory_that_holds_too_much(own_etc, start_server, machine, place):
    directory = machine.scratch if place == "at the top" else "/var/lib/sbx"
    link_resolver(machine, directory)
    box = start_server("pool", env={"SBX_HOMES_DIR": "/var/lib/sbx/homes"}).box()
    result = box.run(f"cat /etc/resolv.conf {directory}/beside")
    assert result.stdout == "# old\n" and "Permission denied" in result.stderr


def test_the_search_for_a_secret_follows_links_only_to_files(own_etc, start_server, machine):
    machine.sh(f"mkdir /var/lib/app; echo {TOKEN} > /var/lib/app/env; ln -s /var/lib/app /etc/app")
    assert start_server("pool").stop() == 0
    machine.sh("mkdir -m 711 /etc/unlisted; ln -s /var/lib/app/env /etc/unlisted/env")
    assert "/etc/unlisted/env" in start_server("pool", fails=True).log


@pytest.mark.parametrize(
    "path", [UNIT, "/etc/sbx-server.env", "/etc/containers/systemd/sbx.container", "/etc/myapp/sandbox.env"]
)
@pytest.mark.parametrize(("kind", "secret"), [("pool", TOKEN), ("grant", SECRET)], ids=["pool", "grant"])
def test_a_secret_that_sandboxes_could_read_in_etc_stops_the_start(
    own_etc, start_server, machine, kind, secret, path
):
    machine.sh(f"mkdir -p $(dirname {path}); echo 'Environment=\"NAME={secret}\"' > {path}")
    refused = start_server(kind, fails=True)
    assert refused.exit_status == 1 and path in refused.log and secret not in refused.log
    machine.sh(f"chmod 600 {path}")
    assert start_server(kind).exit_status is None


@pytest.mark.parametrize("field", ["read_paths", "writable"])
def test_a_path_below_a_closed_directory_is_refused(server, machine, field):
    fields = {field: [f"{machine.work}/root/repo"]}
    if field == "writable":
        if "private_view" in server.client.get("/health").ok()["unavailable"]:
            pytest.skip("this machine has no private view to give")
        fields["view"] = "private"
    machine.sh("mkdir -p root/repo; echo text > root/repo/f; chmod 700 root")
    assert f"{machine.work}/root must let others pass" in create(server, **fields).error(400)
    machine.sh("chmod o+x root")
    assert server.box(**fields).sh(f"cat {machine.work}/root/repo/f") == "text\n"
