"""examples/agent_loop.py, and the commands in docs/api.md."""

import contextlib
import re
import socket
import socketserver
import subprocess
import sys
import threading

from support.machine import REPO, SYSTEM_PATH
from support.marks import dedicated_only, needs


@contextlib.contextmanager
def unreliable_relay(port):
    """Relays to that port, but two answers in three are lost or cut short. Gives its own port."""

    class Relay(socketserver.StreamRequestHandler):
        count = 0

        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            body = self.rfile.read(int(re.search(rb"Content-Length: (\d+)", head)[1]))
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                upstream.sendall(head + b"\r\n" + body)
                answer = upstream.makefile("rb").read()  # urllib asks for the connection to be closed.
            self.wfile.write((b"", answer[:-20], answer)[Relay.count % 3])
            Relay.count += 1

    with socketserver.TCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,)).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


def agent_loop(url, token):
    argv = [sys.executable, "-I", "-S", REPO / "examples/agent_loop.py", url, "demo"]
    return subprocess.run(argv, env={"SBX_TOKEN": token}, capture_output=True, text=True, timeout=60)


def test_the_agent_loop_runs_each_step_once_over_a_bad_connection(box):
    with unreliable_relay(box.port) as port:
        first = agent_loop(f"http://127.0.0.1:{port}{box.prefix}", box.token)
    assert first.returncode == 0, first
    assert re.findall(r"\[exited: (\d)\]", first.stdout) == ["0", "1", "0", "0"]
    assert first.stdout.endswith("passed\n[exited: 0]\n") and first.stderr.count("retrying") == 8

    again = agent_loop(box.url, box.token)
    assert (again.returncode, again.stdout, again.stderr) == (0, first.stdout, "")
    assert box.read("demo/changes") == b"mended\n"


def test_the_agent_loop_does_not_retry_a_refusal(box):
    done = agent_loop(box.url, "wrong")
    assert done.returncode == 1 and "403" in done.stderr and "retrying" not in done.stderr


@dedicated_only
@needs("curl")
@needs("python3")
def test_the_commands_in_the_manual_work(machine, box):
    blocks = re.findall(r"```sh\n(.*?)```", (REPO / "docs/api.md").read_text(), re.DOTALL)
    env = {"PATH": SYSTEM_PATH, "P": box.url, "SBX_TOKEN": box.token}
    done = machine.run(["sh", "-ec", "".join(blocks)], env=env)
    assert done.returncode == 0 and '"error"' not in done.stdout, done
    for shown in (r'"1\n2\n3\n4\n99\n1000\n"', f"test in {box.home}/app", r'"a\nb\n"', "50 132", "ell{"):
        assert shown in done.stdout
    assert done.stdout.endswith("hello\n")
    assert (box.read("log"), box.read("copy/b.txt")) == (b"once\n", b"hello\n")
