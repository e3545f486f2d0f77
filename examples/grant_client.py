#!/usr/bin/env python3
"""A backend's client for grant mode: it signs one short-lived grant for each request.

Usage: SANDBOX_AUTH_SECRET=... grant_client.py http://127.0.0.1:8090 PROGRAM [ARGUMENT...]
"""

import base64
import hashlib
import hmac
import json
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any

Json = dict[str, Any]

ROUTES = {
    "exec": "/v1/exec",
    "stream": "/v1/exec/stream",
    "cancel": "/v1/cancel",
    **{op: f"/v1/file/{op}" for op in ("read", "write", "list", "stat")},
}


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def canonical(value: Json) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def binding(action: str, request: Json) -> Json:
    """The claims that tie a grant to this request. Defaults are filled in before hashing."""
    given = {name: value for name, value in request.items() if value is not None}
    bound: dict[str, Json] = {}
    if action in ("exec", "stream"):
        script = {"code": given.get("code"), "language": given.get("language", "python")}
        program = {"argv": given["argv"]} if "argv" in given else script
        bound["body_hash"] = {**program, "stdin": given.get("stdin")}
        bound["input_hash"] = {"env": given.get("env", {}), "workdir": given.get("workdir")}
    elif action != "cancel":
        bound["file_op_hash"] = {"op": action, "path": given.get("path", ".")}
    if action == "write":
        bound["input_hash"] = {"content_b64": given.get("content_b64")}
    return {claim: hashlib.sha256(canonical(value)).hexdigest() for claim, value in bound.items()}


def seal(secret: str, payload: str) -> str:
    return f"{payload}.{encode(hmac.digest(secret.encode(), payload.encode(), 'sha256'))}"


def mint(secret: str, action: str, request: Json, ttl: int = 30, **claims: Any) -> str:
    payload = {"exp": int(time.time()) + ttl, **binding(action, request), **claims}
    return seal(secret, encode(canonical(payload)))


def events(lines: Iterator[bytes]) -> Iterator[tuple[str, Any]]:
    """Parse SSE into ("stdout" or "stderr", bytes) pairs, and last ("done", the result)."""
    name = ""
    for line in lines:
        field, _, value = line.decode().partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            yield name, json.loads(value) if name == "done" else decode(value.strip())


class RefusedError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{status} {code}: {message}")
        self.status, self.code, self.message = status, code, message


@dataclass
class GrantClient:
    url: str
    secret: str

    def grant(self, action: str, request: Json, **claims: Any) -> str:
        return mint(self.secret, action, request, **claims)

    def send(self, action: str, request: Json, grant: str | None) -> HTTPResponse:
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {grant}"} if grant else {}
        )
        post = urllib.request.Request(self.url + ROUTES[action], json.dumps(request).encode(), headers)
        try:
            response: HTTPResponse = urllib.request.urlopen(post, timeout=120)
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise RefusedError(refusal.code, **json.load(refusal)["error"]) from None
        return response

    def call(self, action: str, request: Json, **claims: Any) -> Json:
        with self.send(action, request, self.grant(action, request, **claims)) as response:
            answer: Json = json.load(response)
        return answer

    def stream(self, request: Json, **claims: Any) -> Iterator[tuple[str, Any]]:
        """Closing the iterator drops the connection, which cancels the run."""
        with self.send("stream", request, self.grant("stream", request, **claims)) as response:
            yield from events(response)

    def write(self, path: str, content: bytes) -> Json:
        return self.call("write", {"path": path, "content_b64": encode(content)})

    def read(self, path: str) -> bytes:
        content = b""
        while True:
            part = self.call("read", {"path": path, "offset": len(content)})
            content += decode(part["content_b64"])
            if not part["truncated"]:
                return content


def main() -> int:
    if len(sys.argv) < 3 or "SANDBOX_AUTH_SECRET" not in os.environ:
        sys.exit(__doc__)
    client = GrantClient(sys.argv[1], os.environ["SANDBOX_AUTH_SECRET"])
    try:
        for name, data in client.stream({"argv": sys.argv[2:]}, tool="grant_client"):
            if name == "done":
                return 1 if data["exit_code"] is None else int(data["exit_code"])
            sink = sys.stdout if name == "stdout" else sys.stderr
            sink.buffer.write(data)
            sink.flush()
    except (RefusedError, OSError) as error:
        sys.exit(str(error))
    sys.exit("the stream ended before the run did")


if __name__ == "__main__":
    sys.exit(main())
