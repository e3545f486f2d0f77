"""Raw requests that read the same in all three modes, and that give up soon on a server that hangs."""

import base64
import json
import select

from grant.backend import Backend
from grant_client import ROUTES

from .machine import REAL_ROOT

MODES = ["dedicated", "pool", "grant"]
USABLE_MODES = [mode for mode in MODES if REAL_ROOT or mode != "pool"]  # For one test of all at once.
PROMPTLY = 5  # Seconds: far more than a busy host needs, and less than any deadline of the server's.


def json_request(client, path, fields, headers=None, **options):
    body = json.dumps(fields).encode()
    headers = {"Content-Length": len(body), **(headers or {})}
    return client.head_bytes("POST", path, headers=headers, **options) + body


def send(client, request):
    """A new connection with the request on it."""
    connection = client.raw()
    connection.socket.settimeout(PROMPTLY)
    return connection.send(request)


def ask(client, request):
    with send(client, request) as connection:
        return connection.answer()


def is_answered(connection, within=0):
    readable = select.poll()
    readable.register(connection.socket, select.POLLIN)
    return bool(readable.poll(within * 1000))


class Caller:
    """One sandbox's client, or a grant server's. `root` is where its relative paths start."""

    def __init__(self, server):
        self.server, self.mode = server, server.mode
        if self.mode == "grant":
            self.backend = Backend(server)
            self.client, self.root = server.client, self.backend.base_name
        else:
            self.client = server.box()
            self.root = self.client.home
        health = "/healthz" if self.mode == "grant" else "/health"
        self.health_request = server.client.with_token(None).head_bytes("GET", health)

    def grant_request(self, action, fields):
        headers = {"Authorization": f"Bearer {self.backend.grant(action, fields)}"}
        return json_request(self.client, ROUTES[action], fields, headers)

    def file_request(self, operation, path, **params):
        """An authenticated `read`, `stat` or `list`."""
        if self.mode == "grant":
            return self.grant_request(operation, {"path": path, **params})
        return self.client.head_bytes("GET", f"/files/{operation}", params={"path": path, **params})

    def write(self, path, data):
        (self.backend if self.mode == "grant" else self.client).write(path, data)

    def content(self, answer):
        """The bytes in the answer to a `read`."""
        assert answer.status == 200, (answer.status, answer.body[:500])
        if self.mode == "grant":
            return base64.urlsafe_b64decode(answer.json()["content_b64"] + "==")
        return answer.body

    def send(self, request):
        return send(self.client, request)

    def ask(self, request):
        return ask(self.client, request)

    def read(self, path):
        return self.content(self.ask(self.file_request("read", path)))


def refusal(answer):
    """The status, `code` and `errno` of an error, in the shape of any mode."""
    body = answer.json()
    fields = body["error"] if isinstance(body["error"], dict) else body
    assert body.get("errno", "absent") is not None, body
    return answer.status, fields.get("code"), body.get("errno")
