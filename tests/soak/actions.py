"""The steps of the mixed load. Each takes a tenant and one of its sandboxes, and checks its answers."""

import base64
import io
import tarfile

from support import wait_until
from support.steps import begin_upload, decoded, feed, finished, numbers, result_of

from .tenant import Sandbox

WEIGHTS = {}

ECHO_SERVER = """
import http.server, os, socketserver
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body) + body)
socketserver.ThreadingUnixStreamServer(os.environ["SBX_PROXY_DIR"] + "/80.sock", Echo).serve_forever()
"""


def weight(share):
    def register(action):
        WEIGHTS[action] = share
        return action

    return register


def wait_for_end(box, pid):
    wait_until(lambda: box.run(f"kill -0 {pid}").exit_code != 0, f"process {pid} to end")


@weight(3)
def create(tenant, _):
    tenant.create()


@weight(2)
def fork(tenant, source):
    answer = tenant.server.client.post("/v1/sandboxes", json={"from": source.box.id, "count": 2}).ok()
    assert (len(answer["sandboxes"]), answer["rejected"]) == (2, 0)
    for created in answer["sandboxes"]:
        copy = Sandbox(tenant.server.attach(created), dict(source.files))
        copy.check_files()
        tenant.adopt(copy)


@weight(1)
def delete_while_busy(tenant, _):
    box = tenant.server.box()
    with box.start("setsid sleep 600 & echo up; sleep 600") as stream:
        stream.until("up")
        box.delete("").ok()
        assert stream.result().exit["reason"] == "killed"
    box.close()


@weight(0.2)
def evict(tenant, _):
    box = tenant.server.box(idle_timeout_secs=1)
    box.close()
    token = f"/v1/sandboxes/{box.id}/token"
    wait_until(lambda: tenant.server.client.get(token).status == 404, "the eviction")


@weight(20)
def run(tenant, sandbox):
    word, status = tenant.word(), tenant.random.randrange(100)
    result = sandbox.box.run(f"echo $SBX_SANDBOX_ID; echo {word} >&2; exit {status}", timeout=600)
    assert (result.stdout, result.stderr, result.exit_code) == (f"{sandbox.box.id}\n", f"{word}\n", status)


@weight(4)
def pipe_bytes(tenant, sandbox):
    data = tenant.data()
    events = sandbox.box.exec(["cat"], stdin=base64.b64encode(data).decode(), encoding="base64").events()
    assert decoded(events) == data


@weight(3)
def be_refused(tenant, sandbox):
    word = tenant.word()
    assert word in sandbox.box.exec([word]).error(400)
    assert word in sandbox.box.files("read", word).error(404)
    assert word in sandbox.box.exec("true", **{word: 1}).error(400)


@weight(3)
def time_out(_, sandbox):
    result = sandbox.box.run("setsid sleep 600 & echo $!; sleep 600", timeout=0.1)
    assert result.exit["reason"] == "timeout"
    if result.stdout:  # On a busy machine the timeout can come first.
        wait_for_end(sandbox.box, int(result.stdout))


@weight(3)
def disconnect(_, sandbox):
    with sandbox.box.start("setsid sleep 600 & echo $!; sleep 600") as stream:
        pid = int(stream.until("\n"))
    wait_for_end(sandbox.box, pid)


@weight(3)
def resume(tenant, sandbox):
    box, name, count = sandbox.box, tenant.word(), tenant.random.randrange(1, 3000)
    box.start(f"seq {count}", id=name).close()
    assert box.run(f"seq {count}", id=name).stdout == numbers(count)


@weight(3)
def feed_in_background(tenant, sandbox):
    box, data = sandbox.box, tenant.data()
    name = box.spawn("wc -c", keep_stdin=True)["id"]
    assert feed(box, name, data, eof=1).ok()["bytes"] == len(data)
    assert int(result_of(box, name).stdout) == len(data)


@weight(3)
def use_terminal(tenant, sandbox):
    box, rows = sandbox.box, tenant.random.randrange(10, 99)
    name = box.spawn("read line; stty size", pty={"rows": 5, "cols": 80})["id"]
    box.post(f"/processes/{name}/resize", json={"rows": rows, "cols": 90}).ok()
    feed(box, name, "go\n").ok()
    assert finished(box, name)["exit_code"] == 0
    assert result_of(box, name).stdout == f"go\r\n{rows} 90\r\n"


@weight(2)
def use_session(tenant, sandbox):
    word, session = tenant.word(), tenant.name()
    sandbox.box.sh(f"export KEPT={word}", session=session)
    assert sandbox.box.sh("echo $KEPT", session=session) == f"{word}\n"


@weight(2)
def litter(tenant, sandbox):
    """Leaves what only the removal of the sandbox clears."""
    box = sandbox.box
    if sandbox is not tenant.sandboxes[0]:
        has_tmp = box.info["shared_tmp"] or box.info["view"] == "private"
        files = "mktemp -p /tmp && mktemp -p /dev/shm" if has_tmp else "mktemp"
        box.sh(f"exec >/dev/null 2>&1; setsid sleep 86400 & ipcmk -M 4096 && {files}")


@weight(8)
def upload(tenant, sandbox):
    name, data = tenant.name(), tenant.data()
    body = tenant.random.choice([data, iter([data[:1], data[1:]])])
    assert sandbox.box.write(f"data/{name}", body)["size"] == len(data)
    sandbox.files[name] = data


@weight(3)
def cut_upload(tenant, sandbox):
    data = tenant.data()
    with begin_upload(sandbox.box, f"data/{tenant.name()}", 2 * len(data)) as connection:
        connection.send(data)


@weight(6)
def download(_, sandbox):
    sandbox.check_files()


@weight(2)
def cut_download(_, sandbox):
    box = sandbox.box
    box.write("sparse", b"", offset=0, truncate_to=32 << 20)
    with box.stream("GET", "/files/read", params={"path": "sparse"}) as stream:
        assert stream.response.read(1000) == bytes(1000)
    box.files("delete", "sparse").ok()


@weight(2)
def archive(tenant, sandbox):
    box, compress = sandbox.box, tenant.random.random() < 0.2
    packed = box.files("archive", "data", gzip=compress)
    assert packed.status == 200, packed.body
    with tarfile.open(fileobj=io.BytesIO(packed.body)) as tar:
        files = {m.name.removeprefix("./"): tar.extractfile(m).read() for m in tar if m.isfile()}
    assert files == sandbox.files
    box.files("archive", "copy", packed.body).ok()
    box.sh("diff -r data copy")
    box.files("delete", "copy", recursive=True).ok()


@weight(3)
def proxy(tenant, sandbox):
    box, data = sandbox.box, tenant.data()
    if not sandbox.serving:
        assert box.get("/proxy/80/").status == 502
        box.spawn(["python3", "-c", ECHO_SERVER])
        assert box.get("/ports/80", params={"wait": 50}).ok() == {"ready": True}
        sandbox.serving = True
    answer = box.post("/proxy/80/", body=data)
    assert (answer.status, answer.body) == (200, data)
    with box.raw() as connection:
        connection.send(box.head_bytes("POST", "/proxy/80/", headers={"Content-Length": 100}) + b"cut")


@weight(2)
def observe(tenant, sandbox):
    host = tenant.server.client
    assert host.get("/health").ok()["sandboxes"] >= len(tenant.sandboxes)
    assert b"sbx_sandboxes " in host.get("/metrics").body
    assert {s.box.id for s in tenant.sandboxes} <= {entry["id"] for entry in host.get("/v1/sandboxes").ok()}
    assert sandbox.box.get("").ok()["usage"]["processes"] >= sandbox.serving
