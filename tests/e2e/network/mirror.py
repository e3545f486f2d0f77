"""A far host that serves a file, a git repository and a tiny package each for pip, npm and apt.

It answers to ALLOWED and REFUSED alike, over HTTP and over TLS, so only the allowlist tells them apart.
"""

import contextlib
import hashlib
import json
import ssl
import subprocess
import tarfile
import zipfile
from http.server import SimpleHTTPRequestHandler

from support import images
from support.machine import SYSTEM_PATH
from support.outside import PUBLIC

ALLOWED, REFUSED = "mirror.test", "other.test"
PORTS = {"http": 80, "https": 443}
GREETING = "hello from afar"
# Long enough to fill a socket's buffers.
FILE = f"{GREETING}\n".encode() * 100_000

CERTIFICATES = f"""
    new='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    $new -subj '/CN=Test CA' -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
    $new -subj /CN={ALLOWED} -addext subjectAltName=DNS:{ALLOWED},DNS:{REFUSED} \
        -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key -keyout host.key -out host.pem
"""
REPOSITORY = f"""
    git init -q source; cd source; echo {GREETING} > greeting; git add greeting
    git -c user.name=test -c user.email=test@localhost commit -qm start
    git clone -q --bare . ../site/tiny.git
"""
DEBIAN_CONTROL = f"""\
Package: tiny
Version: 1.0
Architecture: all
Maintainer: Test <test@localhost>
Description: {GREETING}
"""


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def _python_index(folder):
    wheel, info = "tiny-1.0-py3-none-any.whl", "tiny-1.0.dist-info"
    _write(folder / "index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr("tiny.py", f"print({GREETING!r})")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


def _npm_registry(folder, url):
    manifest = {"name": "tiny", "version": "1.0.0"}
    members = {"package.json": json.dumps(manifest), "index.js": f"console.log({GREETING!r})"}
    archive = images.tar(*(images.file(f"package/{name}", text) for name, text in members.items()))
    _write(folder / "tiny.tgz", images.compress(archive, "gzip"))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/tiny.tgz"}}}
    _write(
        folder / "tiny", json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )


def _debian_repository(folder):
    control = images.tar(images.file("./control", DEBIAN_CONTROL), format=tarfile.GNU_FORMAT)
    data = images.tar(images.file("./greeting", f"{GREETING}\n"), format=tarfile.GNU_FORMAT)
    package = b"!<arch>\n"
    for name, content in (("debian-binary", b"2.0\n"), ("control.tar", control), ("data.tar", data)):
        package += f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n".encode() + content
    index = (
        f"{DEBIAN_CONTROL}Filename: ./tiny.deb\nSize: {len(package)}\nSHA256: {_sha256(package)}\n".encode()
    )
    release = f"Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {_sha256(index)} {len(index)} Packages\n"
    for name, content in (("tiny.deb", package), ("Packages", index), ("Release", release)):
        _write(folder / name, content)


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def build(folder):
    """Makes the certificates and `site` in the folder."""
    site = folder / "site"
    _write(site / "file", FILE)
    _python_index(site / "simple/tiny")
    _debian_repository(site / "debian")
    for scheme in PORTS:  # A registry names its tarballs by their full URL.
        _npm_registry(site / f"npm-{scheme}", f"{scheme}://{ALLOWED}/npm-{scheme}")
    env = {"PATH": SYSTEM_PATH}
    subprocess.run(["sh", "-ec", CERTIFICATES + REPOSITORY], cwd=folder, env=env, check=True)
    return folder


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def log_request(self, *_):
        self.server.asked.add((self.connection.getsockname()[1], self.headers["Host"]))

    def do_GET(self):
        if self.path.startswith("/tiny.git/"):
            self.serve_git()
        else:
            super().do_GET()

    def serve_git(self):
        """Git's smart protocol, by its own CGI program."""
        path, _, query = self.path.partition("?")
        env = {
            "PATH": SYSTEM_PATH,
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        head, _, answer = subprocess.check_output(["git", "http-backend"], input=body, env=env).partition(
            b"\r\n\r\n"
        )
        self.send_response(200)
        self.send_header("Content-Length", len(answer))
        self.flush_headers()
        self.wfile.write(head + b"\r\n\r\n" + answer)

    do_POST = serve_git


class Mirror:
    """Serves what `build` made. `asked` holds the port and `Host` of the requests, and `ca` is a PEM file."""

    def __init__(self, outside, folder):
        self.asked, self.ca = set(), (folder / "ca.pem").read_bytes()
        self._site = folder / "site"
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "host.pem", folder / "host.key")
        for name in (ALLOWED, REFUSED):
            outside.dns.set(name, PUBLIC)
        outside.serve(PORTS["http"], self._serve)
        outside.serve(PORTS["https"], self._serve_tls)

    def _serve(self, connection):
        _Handler(connection, None, self, directory=self._site)

    def _serve_tls(self, connection):
        with (
            contextlib.suppress(ssl.SSLError),
            self._tls.wrap_socket(connection, server_side=True) as secured,
        ):
            self._serve(secured)
