"""A small HTTP client that hides nothing: no retries, no redirects, and raw sockets on request."""

import http.client
import json as jsonlib
import select
import socket
import threading
from dataclasses import dataclass
from email.message import Message
from urllib.parse import quote, urlencode

TIMEOUT = 60

# Each is called with every Answer of `Client.request`, and with one Answer per event of a `Stream`.
OBSERVERS = []


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes
    method: str = ""
    target: str = ""
    mode: str = ""

    def json(self):
        return jsonlib.loads(self.body)

    def ok(self):
        """The JSON of an answer that must be a 200."""
        assert self.status == 200, (self.status, self.body[:500])
        return self.json()

    def error(self, status):
        """The `error` member of an answer that must have this status."""
        assert self.status == status, (self.status, self.body[:500])
        return self.json()["error"]

    def events(self):
        assert self.status == 200, (self.status, self.body[:500])
        return [jsonlib.loads(line) for line in self.body.splitlines()]

    def observed(self):
        for observer in OBSERVERS:
            observer(self)
        return self


class Result:
    """The events of a finished command."""

    def __init__(self, events):
        assert events and events[-1]["event"] == "exit", events[-3:]
        self.events, self.start, self.exit = events, events[0], events[-1]
        self.exit_code = self.exit["exit_code"]
        self.stdout, self.stderr = output_of(events, "stdout"), output_of(events, "stderr")

    def __repr__(self):
        return f"Result({self.exit}, stdout={self.stdout[:500]!r}, stderr={self.stderr[:500]!r})"


def output_of(events, stream="stdout"):
    return "".join(event["data"] for event in events if event["event"] == stream)


class Stream:
    """An answer read as it arrives, on its own connection. Iterating gives NDJSON events."""

    def __init__(self, connection, method, target, mode):
        self._connection, self._request = connection, (method, target, mode)
        self.socket = connection.sock
        self.response = connection.getresponse()
        self.status, self.headers = self.response.status, self.response.headers
        self.seen = []

    def __iter__(self):
        return self

    def __next__(self):
        assert self.status == 200, (self.status, self.response.read())
        line = self.response.readline()
        if not line:
            raise StopIteration
        self.seen.append(Answer(self.status, self.headers, line, *self._request).observed().json())
        return self.seen[-1]

    def until(self, text, stream="stdout"):
        """Read until that stream's output so far holds the text; gives that output."""
        while text not in output_of(self.seen, stream):
            assert next(self, None), f"the stream ended without {text!r}: {self.seen[-5:]}"
        return output_of(self.seen, stream)

    def result(self):
        """Read to the end; the result covers the events already seen too."""
        for _ in self:
            pass
        return Result(self.seen)

    def close(self):
        self.response.close()
        self._connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class RawConnection:
    """A socket for requests that an HTTP library would refuse to send."""

    def __init__(self, host, port):
        self.socket = socket.create_connection((host, port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data.encode() if isinstance(data, str) else data)
        return self

    def answer(self, *, head_only=False):
        """Read one answer, and no byte of the next."""
        line = self.reader.readline()
        assert line.startswith(b"HTTP/1."), f"not a status line: {line[:200]!r}"
        status, headers = int(line.split()[1]), http.client.parse_headers(self.reader)
        if head_only or status < 200 or status in (204, 304):
            body = b""
        elif headers.get("Transfer-Encoding") == "chunked":
            body = b"".join(iter(self.chunk, b""))
        else:
            body = self.reader.read(int(headers.get("Content-Length", -1)))
        return Answer(status, headers, body)

    def chunk(self):
        size = int(self.reader.readline(), 16)
        return self.reader.read(size + 2)[:size]

    def at_eof(self):
        """Wait for the next byte; true if the server closed instead."""
        try:
            return self.reader.peek(1) == b""
        except ConnectionResetError:
            return True

    def close(self):
        self.reader.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Client:
    """Keeps one connection alive per thread. `prefix` goes before every path.

    Requests take `json` or `body` (bytes, or an iterable, which is sent chunked), `params` (text, bytes,
    numbers or booleans; None is left out) and `headers` (None removes one).
    """

    def __init__(self, port, token=None, *, host="127.0.0.1", mode="", prefix=""):
        self.host, self.port, self.token, self.mode, self.prefix = host, port, token, mode, prefix
        self.authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.url = f"http://{self.authority}{prefix}"
        self._local = threading.local()

    def with_token(self, token):
        return Client(self.port, token, host=self.host, mode=self.mode, prefix=self.prefix)

    def _connect(self):
        return http.client.HTTPConnection(self.host, self.port, timeout=TIMEOUT)

    def _target(self, path, params):
        given = {name: value for name, value in (params or {}).items() if value is not None}
        return self.prefix + path + ("?" + urlencode(given, quote_via=quote) if given else "")

    def _headers(self, headers):
        merged = {"X-Sandbox-Token": self.token} | (headers or {})
        return {name: value for name, value in merged.items() if value is not None}

    def _send(self, connection, method, path, *, json=None, body=None, params=None, headers=None):
        target = self._target(path, params)
        body = body if json is None else jsonlib.dumps(json)
        body = body.encode() if isinstance(body, str) else body
        connection.request(method, target, body, self._headers(headers))
        return target

    def request(self, method, path, **options):
        connection = getattr(self._local, "connection", None) or self._connect()
        self._local.connection = connection
        if connection.sock:
            closed_by_server = select.poll()
            closed_by_server.register(connection.sock, select.POLLIN)
            if closed_by_server.poll(0):
                connection.close()
        try:
            target = self._send(connection, method, path, **options)
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read(), method, target, self.mode)
        except BaseException:
            connection.close()
            raise
        return answer.observed()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def put(self, path, **options):
        return self.request("PUT", path, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def stream(self, method, path, **options):
        connection = self._connect()
        return Stream(connection, method, self._send(connection, method, path, **options), self.mode)

    def raw(self):
        return RawConnection(self.host, self.port)

    def head_bytes(self, method, path, *, params=None, headers=None, version="1.1"):
        """A request head, with the token, to send on a raw connection."""
        fields = self._headers({"Host": self.authority} | (headers or {}))
        lines = [f"{method} {self._target(path, params)} HTTP/{version}"]
        return "\r\n".join([*lines, *(f"{name}: {value}" for name, value in fields.items()), "", ""]).encode()

    def close(self):
        """Close this thread's kept connection; the next request opens another."""
        if connection := getattr(self._local, "connection", None):
            connection.close()


class Box(Client):
    """One sandbox: paths are relative to its route prefix, as in `box.get("/processes")`.

    `home` is where commands and relative file paths start. In a pool, `info` is the create answer.
    """

    def __init__(self, client, prefix, home, *, server=None, info=None):
        super().__init__(client.port, client.token, host=client.host, mode=client.mode, prefix=prefix)
        self.home, self.server, self.info = home, server, info or {}
        self.id, self.uid = self.info.get("id"), self.info.get("uid")

    def exec(self, cmd, **fields):
        return self.post("/exec", json={"cmd": cmd, **fields})

    def run(self, cmd, **fields):
        return Result(self.exec(cmd, **fields).events())

    def sh(self, cmd, **fields):
        """The output of a command that must succeed."""
        result = self.run(cmd, **fields)
        assert result.exit_code == 0, result
        return result.stdout

    def start(self, cmd, **fields):
        """A foreground command, as a Stream."""
        return self.stream("POST", "/exec", json={"cmd": cmd, **fields})

    def spawn(self, cmd, **fields):
        """A background command; gives the answer's JSON."""
        return self.post("/processes", json={"cmd": cmd, **fields}).ok()

    def files(self, operation, path, body=None, **params):
        """The Answer of any file route."""
        methods = {"write": "PUT", "delete": "DELETE", "mkdir": "POST", "move": "POST"}
        method = methods.get(operation, "GET" if body is None else "PUT")
        return self.request(method, f"/files/{operation}", body=body, params={"path": path, **params})

    def write(self, path, data, **params):
        return self.files("write", path, data, **params).ok()

    def read(self, path, **params):
        answer = self.files("read", path, **params)
        assert answer.status == 200, (answer.status, answer.body[:500])
        return answer.body

    def path(self, name=""):
        """A file of the home, for the test to open directly. Not for a private view."""
        return self.server.path(self.home) / name
