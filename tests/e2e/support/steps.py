"""Small steps that many tests share."""

import base64
from concurrent.futures import ThreadPoolExecutor

from . import wait_until
from .client import Result, output_of


def after(name):
    """Shell text that waits until the test has made this file in the home."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


# A command that has this in it stands still until `release`.
HOLD = after("released")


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


def sleepers(server):
    """The arguments of the machine's live `sleep` processes. Tests tell them apart by duration."""
    found = server.processes("sleep ")
    return sorted(p.command.split()[-1] for p in found if p.name == "sleep" and p.state != "Z")


def wait_for_sleepers(server, *durations):
    expected = sorted(map(str, durations))
    wait_until(lambda: sleepers(server) == expected, f"exactly the sleepers {expected}")


def helper_and_keeper(server):
    """Their pids, once there is one of each."""

    def settled():
        names = ["sbx-helper", "sbx-keeper"]
        found = sorted((p.name, p.pid) for p in server.processes() if p.name in names)
        return [name for name, _ in found] == names and [pid for _, pid in found]

    return wait_until(settled, "one helper and one keeper")


def zombies(server):
    return [p for p in server.processes() if p.state == "Z"]


def in_parallel(function, items, workers=16):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def begin_upload(box, path, length, **params):
    """A raw connection on which the head of a write has been sent and accepted, but no body."""
    headers = {"Content-Length": length, "Expect": "100-continue"}
    head = box.head_bytes("PUT", "/files/write", params={"path": path, **params}, headers=headers)
    connection = box.raw().send(head)
    assert connection.answer().status == 100
    return connection
