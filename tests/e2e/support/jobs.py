"""A stand-in for the Hugging Face Jobs API, and for nothing else.

The real client posts its own bootstrap command here. Each job runs that command as PID 1 of a fresh
`Machine`, where it downloads the binary under test from this endpoint, checks its digest and starts it.
A job's `https://<job>--<port>.jobs.test` address is served through HTTPS_PROXY, so no name is resolved.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
import selectors
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from .machine import BINARY, CONTAINED, SYSTEM_PATH, Machine, private_network

ACCOUNT = {"id": "0" * 24, "name": "tester", "type": "user"}
HF_TOKEN = "hf_token_of_the_test_suite"
DOMAIN = "jobs.test"


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, jobs, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.jobs = jobs
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Job:
    """One container: a machine and a network of its own. In a real container, one job at a time."""

    def __init__(self, jobs, spec):
        self.id, self.spec, self.cancelled = secrets.token_hex(12), spec, False
        self._cleanup = contextlib.ExitStack()
        # A socket belongs to the network of the thread that made it, so one thread stays in the job's.
        self._inside = ThreadPoolExecutor(1)
        self._inside.submit(self._start, jobs).result()

    def _start(self, jobs):
        self._cleanup.enter_context(private_network())
        if not CONTAINED:
            self._cleanup.callback(_Listener(jobs, jobs.port).close)
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile("a+"))
        self.machine = self._cleanup.enter_context(contextlib.closing(Machine()))
        self.machine.boot()
        # The machine shares the real root directory, so the defaults in /sbx are not an option.
        directories = {"SBX_HOMES_DIR": self.machine.homes, "SBX_STORE_DIR": self.machine.store}
        image_env = {"PATH": SYSTEM_PATH, **directories}
        as_init = [] if CONTAINED else ["unshare", "--pid", "--kill-child", "--mount-proc"]
        self._process = self.machine.popen(
            [*as_init, *self.spec["command"]],
            env=image_env | self.spec["environment"] | self.spec.get("secrets", {}),
            stdout=self._log,
            stderr=self._log,
        )

    @property
    def stage(self):
        status = self._process.poll()
        return "CANCELED" if self.cancelled else {None: "RUNNING", 0: "COMPLETED"}.get(status, "ERROR")

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def describe(self):
        urls = [f"https://{self.id}--{port}.{DOMAIN}" for port in self.spec["expose"]["ports"]]
        public = {name: value for name, value in self.spec.items() if name != "secrets"}
        status = {"stage": self.stage, "exposeUrls": urls}
        return public | {"id": self.id, "owner": ACCOUNT, "initiator": ACCOUNT, "status": status}

    def connect(self, port):
        return self._inside.submit(socket.create_connection, ("127.0.0.1", port)).result()

    def cancel(self):
        """Stops it as a container runtime would. The machine stays, for a test to inspect."""
        self.cancelled = True
        if CONTAINED:
            self._process.terminate()
        elif self._process.poll() is None:
            for process in self.machine.processes():
                if process.parent == self._process.pid:
                    os.kill(process.pid, signal.SIGTERM)
        self.exit_status = self._process.wait(30)

    def close(self):
        self.cancel()
        self._inside.submit(self._cleanup.close).result()
        self._inside.shutdown()


class Jobs:
    """The endpoint. `environment` is what a client process needs to use it; `served` is the bucket's file."""

    def __init__(self, directory):
        self.served = BINARY.read_bytes()
        self.digest = hashlib.sha256(self.served).hexdigest()
        self.started, self.downloads = {}, []
        self.tls, certificate = _self_signed(directory)
        self._listener = _Listener(self, 0)
        self.port = self._listener.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "HF_TOKEN": HF_TOKEN,
            "https_proxy": self.url,
            "no_proxy": "127.0.0.1",
            "SSL_CERT_FILE": str(certificate),
        }

    def answer(self, method, path, query, body):
        """The JSON of one API call, or None for an unknown route."""
        match method, path.removeprefix(f"/api/jobs/{ACCOUNT['name']}").split("/")[1:]:
            case "GET", ["api", "whoami-v2"]:
                return ACCOUNT
            case "POST", []:
                job = Job(self, json.loads(body))
                self.started[job.id] = job
                return job.describe()
            case "GET", []:
                return [job.describe() for job in list(self.started.values()) if _matches(job, query)]
            case "GET", [name] if name in self.started:
                return self.started[name].describe()
            case "POST", [name, "cancel"] if name in self.started:
                self.started[name].cancel()
                return {}
        return None

    def close(self):
        self._listener.close()
        for job in self.started.values():
            job.close()


def _matches(job, query):
    labels = {f"{name}={value}" for name, value in job.spec["labels"].items()}
    return job.stage in query.get("stage", [job.stage]) and labels >= set(query.get("label", []))


def _self_signed(directory):
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    request = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    names = ["-subj", f"/CN={DOMAIN}", "-addext", f"subjectAltName=DNS:*.{DOMAIN}"]
    subprocess.run([*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


def _relay(client, job):
    with selectors.PollSelector() as selector:
        for source, sink in ((client, job), (job, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, sink)
        while True:
            for ready, _ in selector.select():
                # Larger than a TLS record, so that nothing stays buffered where poll cannot see it.
                if not (data := ready.fileobj.recv(1 << 16)):
                    return
                ready.data.sendall(data)


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        jobs, target = self.server.jobs, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if target.path.startswith("/buckets/") and target.path.endswith(f"/resolve/sbx-server-{jobs.digest}"):
            jobs.downloads.append(target.path)
            self.reply(200, jobs.served)
        elif self.headers["Authorization"] != f"Bearer {HF_TOKEN}":
            self.reply(401)
        elif logs := re.fullmatch(r"/api/jobs/\w+/(\w+)/logs", target.path):
            lines = jobs.started[logs[1]].log.splitlines()
            self.reply(200, "".join(f"data: {json.dumps({'data': line})}\n\n" for line in lines).encode())
        else:
            answer = jobs.answer(self.command, target.path, parse_qs(target.query), body)
            self.reply(404 if answer is None else 200, json.dumps(answer).encode())

    do_POST = do_GET

    def do_CONNECT(self):
        jobs = self.server.jobs
        address = re.fullmatch(rf"(\w+)--(\d+)\.{DOMAIN}:443", self.path)
        if not address or address[1] not in jobs.started:
            return self.reply(404)
        try:
            job = jobs.started[address[1]].connect(int(address[2]))
        except OSError:
            return self.reply(502)
        self.reply(200)
        with job, contextlib.suppress(OSError), jobs.tls.wrap_socket(self.connection, True) as client:
            _relay(client, job)

    def log_message(self, *_):
        pass
