"""The example client, with what tests need on top: shortcuts, and a look at the server from outside."""

import contextlib
import json
import re

import pytest
from grant_client import ROUTES, GrantClient, RefusedError
from support.server import SECRET
from support.steps import metrics

BAD_REQUEST = (400, "bad_request")
UNAUTHORIZED = (401, "sandbox_unauthorized")
NOT_FOUND = (404, "not_found")
EXEC_FAILED = (500, "exec_failed")
BUSY = (503, "service_unavailable")

TRUE = {"argv": ["true"]}
SLEEPER = "sleep 4242"
RUN_UID = 60999


def shell(script, **fields):
    return {"argv": ["sh", "-c", script], **fields}


@contextlib.contextmanager
def refused(expected, mentioning=""):
    with pytest.raises(RefusedError) as caught:
        yield
    assert (caught.value.status, caught.value.code) == expected, caught.value
    assert caught.value.message and mentioning in caught.value.message


class Backend(GrantClient):
    def __init__(self, server):
        super().__init__(server.url, server.env.get("SANDBOX_AUTH_SECRET", SECRET))
        self.server = server
        self.base_name = server.env.get("SANDBOX_BASE_WORKDIR", "")
        self.base = server.path(self.base_name)

    def use(self, grant, action, request):
        """Send a request under a grant that was made elsewhere."""
        with self.send(action, request, grant) as response:
            return json.load(response)

    def run(self, script, claims=None, **fields):
        return self.call("exec", shell(script, **fields), **(claims or {}))

    def sh(self, script, claims=None, **fields):
        """The output of a script that must succeed."""
        result = self.run(script, claims, **fields)
        assert result["ok"], result["stderr"] or result
        return result["stdout"]

    def python(self, code, claims=None, **fields):
        result = self.call("exec", {"code": code, **fields}, **(claims or {}))
        assert result["ok"], result["stderr"] or result
        return result["stdout"]

    @contextlib.contextmanager
    def holding(self, script=f"echo up; {SLEEPER}", claims=None, **fields):
        """A streamed run that has printed its first output; gives the rest of its events."""
        with contextlib.closing(self.stream(shell(script, **fields), **(claims or {}))) as events:
            assert next(events)[0] == "stdout"
            yield events

    def send_only(self, action, request, **claims):
        """Send a request and leave its answer unread; gives the connection."""
        body = json.dumps(request).encode()
        grant = self.grant(action, request, **claims)
        headers = {"Authorization": f"Bearer {grant}", "Content-Length": len(body)}
        client = self.server.client
        return client.raw().send(client.head_bytes("POST", ROUTES[action], headers=headers) + body)

    def sleepers(self):
        return [process for process in self.server.processes() if process.command == SLEEPER]

    def temporary_directories(self):
        return sorted(path.name for path in self.base.glob(".tmp*"))

    def metrics(self):
        return metrics(self.server)

    def audit(self):
        return [json.loads(text) for text in re.findall(r" audit (\{.*\})$", self.server.log, re.MULTILINE)]
