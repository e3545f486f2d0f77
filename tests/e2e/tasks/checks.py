"""Steps that several of these test files share."""

from support.pool import create

SERVE = """
import http.server, sys
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def fork(source, count=1, **fields):
    answer = create(source.server, count=count, **{"from": source.id}, **fields).ok()
    assert answer["rejected"] == 0
    return [source.server.attach(created) for created in answer["sandboxes"]]


def denied(box, script, message="Permission denied"):
    result = box.run(script)
    assert result.exit_code != 0 and message in result.stderr, (script, result)


def serve_home(box, port=0):
    """Start a web server on the sandbox's home, where the file `id` holds its id; gives the port."""
    box.write("id", box.id)
    with box.start(["python", "-c", SERVE, str(port)], id=f"web-{port}") as stream:
        return int(stream.until("\n"))


def fetch(port):
    return f"python -c 'import urllib.request as r; print(r.urlopen(\"http://127.0.0.1:{port}/id\").read().decode())'"


def assert_empty(pool):
    """No sandbox is left, in the list, on disk or among the processes."""
    assert pool.client.get("/v1/sandboxes").ok() == []
    assert [path for path in pool.path(pool.env["SBX_HOMES_DIR"]).iterdir() if path.is_dir()] == []
    first, last = map(int, pool.env["SBX_UID_RANGE"].split("-"))
    assert [process for process in pool.processes() if first <= process.uid <= last] == []
