"""Small observations that several of these test files make."""

from concurrent.futures import ThreadPoolExecutor

from support import wait_until

MIB = 1 << 20


def sleepers(server):
    """The arguments of the machine's live `sleep` processes. Tests tell them apart by duration."""
    found = server.processes("sleep ")
    return sorted(p.command.split()[-1] for p in found if p.name == "sleep" and p.state != "Z")


def wait_for_sleepers(server, *durations):
    expected = sorted(map(str, durations))
    wait_until(lambda: sleepers(server) == expected, f"exactly the sleepers {expected}")


def zombies(server):
    return [p for p in server.processes() if p.state == "Z"]


def in_parallel(function, items, workers=16):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def finished(box, process_id):
    """The list entry of a background command, once it has ended."""

    def entry():
        listed = box.get("/processes").ok()
        return next((e for e in listed if e["id"] == process_id and not e["running"]), None)

    return wait_until(entry, f"{process_id} to end")


def after(name):
    """Shell text that waits until the test has made this file in the home."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def begin_upload(box, path, length, **params):
    """A raw connection on which the head of a write has been sent and accepted, but no body."""
    headers = {"Content-Length": length, "Expect": "100-continue"}
    head = box.head_bytes("PUT", "/files/write", params={"path": path, **params}, headers=headers)
    connection = box.raw().send(head)
    assert connection.answer().status == 100
    return connection
