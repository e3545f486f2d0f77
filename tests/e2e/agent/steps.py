"""Small steps that the tests of this folder share."""

import base64
import shutil

import pytest
from support import wait_until
from support.client import Result, output_of
from support.machine import SYSTEM_PATH

MIB = 1 << 20

# A command that has this in it stands still until `release`.
HOLD = "until [ -e released ]; do sleep 0.02; done"

pool_only = pytest.mark.parametrize("mode", ["pool"])
dedicated_only = pytest.mark.parametrize("mode", ["dedicated"])


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path=SYSTEM_PATH), reason=f"needs {program}")


def release(box):
    box.write("released", b"")


def wait_for_file(box, name):
    wait_until(box.path(name).exists, f"the file {name}")


def finished(box, name):
    """The entry of a command, once it has ended."""
    entry = box.get(f"/processes/{name}", params={"wait": 50}).ok()
    assert entry["running"] is False, entry
    return entry


def output(box, name, **params):
    return box.get(f"/processes/{name}/output", params=params)


def follow(box, name, cursor=None):
    return box.stream("GET", f"/processes/{name}/output", params={"follow": 1, "cursor": cursor})


def result_of(box, name):
    return Result(output(box, name, follow=1).events())


def wait_for_output(box, name, text):
    wait_until(lambda: text in output_of(output(box, name).events()), f"{name} to print {text!r}")


def feed(box, name, data, **params):
    return box.post(f"/processes/{name}/stdin", body=data, params=params)


def send_signal(box, name, which):
    return box.post(f"/processes/{name}/signal", json={"signal": which})


def decoded(events, stream="stdout"):
    return b"".join(base64.b64decode(e["data"], validate=True) for e in events if e["event"] == stream)


def dropped(events):
    return sum(event["bytes"] for event in events if event["event"] == "gap")


def numbers(count):
    """What `seq count` prints."""
    return "".join(f"{number}\n" for number in range(1, count + 1))


def metrics(server):
    answer = server.client.get("/metrics")
    assert answer.status == 200, answer.body
    samples = (line.rpartition(" ") for line in answer.body.decode().splitlines() if line[:1] not in "#")
    return {name: float(value) for name, _, value in samples}
