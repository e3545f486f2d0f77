"""Asks for links, and sends what a browser would send to their hosts."""

import socket
from functools import cached_property
from urllib.parse import parse_qs, urlsplit

from support.client import Client
from support.web import PORT, HttpBackend, listen
from websockets.sync.client import connect


def attributes(set_cookie):
    """Those of a Set-Cookie value, by lower-case name."""
    pairs = (part.partition("=") for part in set_cookie.split(";")[1:])
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def start_app(box):
    """A server in the sandbox that describes each request back."""
    listener = listen(box)
    if listener.family != socket.AF_UNIX:  # Or each answer's body waits 40 ms for an ACK of its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return HttpBackend(listener)


class Link:
    """A new link to a port of that sandbox. Requests go to the server's address, whatever the host."""

    def __init__(self, box, port=PORT, ttl=None):
        self.url = box.get(f"/ports/{port}/link", params={"ttl": ttl}).ok()["url"]
        parts = urlsplit(self.url)
        self.host, self.origin = parts.netloc, f"{parts.scheme}://{parts.netloc}"
        (self.secret,) = parse_qs(parts.query)["sbx_link"]
        expiry, self.signature = self.secret.split(".")
        self.expiry = int(expiry)
        self._client = Client(box.port, host=box.host)

    def ask(self, target="/", headers=None, *, method="GET", **options):
        """A request to the link's host, with no credential but those in `headers`."""
        return self._client.request(method, target, headers={"Host": self.host} | (headers or {}), **options)

    def open(self, headers=None):
        return self.ask(f"/?sbx_link={self.secret}", headers)

    @cached_property
    def cookie(self):
        """`name=value`, as a browser sends it back."""
        return self.open().headers["Set-Cookie"].partition(";")[0]

    def visit(self, target="/", headers=None, **options):
        """A request with the cookie."""
        return self.ask(target, {"Cookie": self.cookie} | (headers or {}), **options)

    def websocket(self, target="/", headers=None):
        fields = {"Cookie": self.cookie, "Origin": self.origin} | (headers or {})
        return connect(
            f"ws://{self.host}{target}",
            sock=self._client.raw().socket,
            additional_headers={name: value for name, value in fields.items() if value is not None},
            max_size=None,
            proxy=None,
        )
