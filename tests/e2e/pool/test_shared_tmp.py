"""What goes from the host's temporary directories when a sandbox does."""

from support.pool import delete


def test_anothers_files_in_the_sandboxs_directory_stay(server, machine):
    box, neighbour = server.box(shared_tmp=True), server.box(shared_tmp=True)
    box.sh(
        "cd /tmp; mkdir -p open/deep open/own alone/sub; chmod 1777 open open/deep; touch open/f alone/sub/f"
    )
    neighbour.sh("cd /tmp/open; echo theirs > deep/g; mkdir -m 777 theirs")
    machine.sh("echo root > /tmp/open/h")
    box.sh("touch /tmp/open/theirs/f /tmp/open/deep/f")
    delete(box)
    left = machine.sh("cd /tmp; find open; test ! -e alone").split()
    assert sorted(left) == ["open", "open/deep", "open/deep/g", "open/h", "open/theirs"]
    assert neighbour.sh("cat /tmp/open/deep/g") == "theirs\n"
