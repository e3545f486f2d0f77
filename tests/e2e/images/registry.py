"""Debian's docker-registry, inside the test's machine and network."""

import shutil
import socket
import subprocess

import pytest
from support import wait_until
from support.machine import SYSTEM_PATH
from support.server import free_port

LOGIN = "tester:open-sesame"
_HTPASSWD = (
    "tester:$2b$04$mnFc5Gv3wnHlnY8FJzVCxuP4MSs5Z659oSkrXMPrUKRDNHh43quO6"  # bcrypt, at its lowest cost.
)


class Registry:
    """Serves plain HTTP at `address`, until the machine ends. With `private`, it asks for LOGIN."""

    def __init__(self, machine, *, private=False, host="127.0.0.1"):
        for program in ("docker-registry", "skopeo"):
            if not shutil.which(program, path=SYSTEM_PATH):
                pytest.skip(f"needs {program}")
        self.machine, self.port = machine, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = f"{machine.work}/registry-{self.port}"
        machine.path(self.folder).mkdir()
        settings = ["version: 0.1", f"http: {{addr: '{host}:{self.port}'}}"]
        settings.append(f"storage: {{filesystem: {{rootdirectory: {self.folder}}}}}")
        if private:
            machine.path(f"{self.folder}/htpasswd").write_text(f"{_HTPASSWD}\n")
            settings.append(f"auth: {{htpasswd: {{realm: test, path: {self.folder}/htpasswd}}}}")
        machine.path(f"{self.folder}/config.yml").write_text("\n".join(settings))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        machine.popen(["docker-registry", "serve", f"{self.folder}/config.yml"], **quiet)
        wait_until(self._listens, "the registry to listen")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def source(self, name):
        return f"docker://{self.address}/{name}"

    def push(self, name, oci_archive, *options):
        """Gives the source to pull it from."""
        self.machine.path("pushed.tar").write_bytes(oci_archive)
        # Skopeo remembers where it saw each blob, and would do that in the real machine's /var/lib.
        self.machine.sh(f"""
            unshare --mount sh -ec 'mount -t tmpfs tmpfs /var/lib; exec "$@"' sh \\
                skopeo --insecure-policy copy -q --all --dest-tls-verify=false --dest-creds={LOGIN} \\
                {" ".join(options)} oci-archive:pushed.tar {self.source(name)}
        """)
        return self.source(name)

    def blob(self, digest):
        """The file that holds it."""
        name = digest.removeprefix("sha256:")
        return self.machine.path(f"{self.folder}/docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data")


def pull(server, name, source):
    """The lines of a pull's answer."""
    return server.client.post("/v1/images", params={"name": name, "source": source}).events()
