"""One request of every kind, to send while a fault is in force and again afterwards."""

import base64
import io
import itertools
import os
import tarfile

from support import wait_until
from support.client import Result
from support.steps import decoded, feed, result_of
from support.web import PORT, HttpBackend, listen

CONTENT = bytes(range(256)) * 1200  # More than one read, pipe or datagram holds.

# Any process may raise this value, unless Landlock has made /proc read-only.
IS_CONFINED = "cat /proc/self/oom_score_adj >/dev/null && ! (echo 1000 >/proc/self/oom_score_adj) 2>/dev/null"


class RefusedError(Exception):
    def __init__(self, answer):
        self.status, self.message = answer.status, answer.json()["error"]
        super().__init__(self.status, self.message)


def accepted(answer):
    if answer.status != 200:
        raise RefusedError(answer)
    return answer


def tar_of(name, data):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(data)
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def assert_confined(box):
    assert box.sh(f"id -u; {IS_CONFINED}") == f"{box.uid}\n"


def wait_for_descriptors(server, most):
    wait_until(lambda: server.descriptors() <= most, f"the server to be back at {most} descriptors")


class Workload:
    """Each step either gives the right result or raises RefusedError, having changed no stored file."""

    COMMANDS = ("run", "run_long", "run_on_terminal", "run_in_session", "run_in_background", "pack", "unpack")
    FILES = ("read", "replace", "write_new", "write_range", "list", "make_directory", "move", "delete")
    STEPS = (*COMMANDS, *FILES, "proxy", "await_port")

    def __init__(self, box):
        self.box, self.server, self.kept = box, box.server, CONTENT
        self._names = (f"n{number}" for number in itertools.count())
        box.write("tree/kept", self.kept)
        self.backend = HttpBackend(listen(box))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.backend.__exit__()

    def attempt(self, step):
        """The refusal, or None after a success."""
        try:
            getattr(self, step)()
        except RefusedError as refusal:
            return refusal
        finally:
            self.assert_intact()
        return None

    def refusals(self):
        return {step: refusal for step in self.STEPS if (refusal := self.attempt(step))}

    def assert_intact(self):
        assert os.listdir(self.box.path("tree")) == ["kept"]
        assert self.box.path("tree/kept").read_bytes() == self.kept

    def assert_healthy(self):
        assert self.refusals() == {}
        assert (self.box.run(IS_CONFINED).exit_code == 0) == (self.box.mode == "pool")

    def _output(self, cmd, **fields):
        result = Result(accepted(self.box.exec(cmd, **fields)).events())
        assert result.exit_code == 0, result
        return result

    def run(self):
        result = self._output(["cat"], stdin=base64.b64encode(CONTENT).decode(), encoding="base64")
        assert decoded(result.events) == CONTENT

    def run_long(self):
        assert self._output("echo long #" + "x" * 200_000).stdout == "long\n"

    def run_on_terminal(self):
        assert self._output(["stty", "size"], pty={"rows": 7, "cols": 9}).stdout == "7 9\r\n"

    def run_in_session(self):
        assert self._output("echo in", session="main").stdout == "in\n"

    def run_in_background(self):
        name = accepted(self.box.exec(["cat"], background=True, keep_stdin=True)).json()["id"]
        feed(self.box, name, "fed", eof=1).ok()
        assert result_of(self.box, name).stdout == "fed"

    def pack(self):
        with tarfile.open(fileobj=io.BytesIO(accepted(self.box.files("archive", "tree")).body)) as tar:
            assert tar.extractfile("./kept").read() == self.kept

    def unpack(self):
        name = next(self._names)
        accepted(self.box.files("archive", name, tar_of("member", CONTENT)))
        assert self.box.path(f"{name}/member").read_bytes() == CONTENT

    def read(self):
        assert accepted(self.box.files("read", "tree/kept")).body == self.kept

    def replace(self):
        accepted(self.box.files("write", "tree/kept", self.kept[::-1]))
        self.kept = self.kept[::-1]

    def write_new(self):
        name = f"{next(self._names)}/file"
        accepted(self.box.files("write", name, iter([CONTENT])))
        assert self.box.path(name).read_bytes() == CONTENT

    def write_range(self):
        name = next(self._names)
        accepted(self.box.files("write", name, CONTENT, offset=1))
        assert self.box.path(name).read_bytes() == b"\0" + CONTENT

    def list(self):
        entries = accepted(self.box.files("list", ".", recursive=1)).json()["entries"]
        assert "tree/kept" in [entry["name"] for entry in entries]

    def make_directory(self):
        name = f"{next(self._names)}/a/b"
        accepted(self.box.files("mkdir", name))
        assert self.box.path(name).is_dir()

    def move(self):
        old, new = next(self._names), next(self._names)
        accepted(self.box.files("write", old, b"moved"))
        answer = self.box.files("move", old, to=new)
        assert self.box.path(new if answer.status == 200 else old).read_bytes() == b"moved"
        accepted(answer)

    def delete(self):
        name = next(self._names)
        accepted(self.box.files("mkdir", f"{name}/a/b"))
        accepted(self.box.files("delete", name, recursive=1))
        assert not self.box.path(name).exists()

    def proxy(self):
        answer = accepted(self.box.post(f"/proxy/{PORT}/x", body=CONTENT))
        assert answer.json()["target"] == "/x"

    def await_port(self):
        assert accepted(self.box.get(f"/ports/{PORT}")).json() == {"ready": True}
