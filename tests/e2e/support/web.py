"""Web servers for the proxy to reach. They run in the test, on a socket that counts as the sandbox's."""

import contextlib
import hashlib
import json
import os
import queue
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

from websockets.sync.server import serve

PORT = 8000


def listen(box, port=PORT, address="127.0.0.1"):
    if box.mode == "dedicated":
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    path = box.path(f".sbx/proxy/{port}.sock")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    os.chown(path, box.uid, box.uid)
    os.seteuid(box.uid)  # A peer is told who called listen().
    try:
        listener.listen()
    finally:
        os.seteuid(0)
    return listener


class Handler(BaseHTTPRequestHandler):
    """The first path segment picks a method below; any other request is described back."""

    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return getattr(self, "serve_" + self.path.split("/")[1], self.describe)

    def log_message(self, *_):
        pass

    def pieces(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:size]
            self.rfile.readline()
            return
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read1(min(left, 1 << 20))):
            left -= len(piece)
            yield piece

    def describe(self):
        digest = hashlib.sha256(b"".join(self.pieces())).hexdigest()
        headers = {name.lower(): value for name, value in self.headers.items()}
        target = self.requestline.split()[1]
        seen = {"method": self.command, "target": target, "headers": headers, "sha256": digest}
        self.server.seen.append(seen)
        body = json.dumps(seen).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve_script(self):
        """Send what the test queues, verbatim; None closes the connection."""
        while (data := self.server.script.get(timeout=30)) is not None:
            self.wfile.write(data)
        self.close_connection = True

    def serve_sink(self):
        """Report each piece of the body as it arrives."""
        for piece in self.pieces():
            self.server.seen.append(piece)
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def serve_hold(self):
        """Start an endless answer, and report when the peer goes away."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
        with contextlib.suppress(ConnectionError):
            self.rfile.read()
        self.server.seen.append("closed")


class HttpBackend(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener):
        socketserver.BaseServer.__init__(self, None, Handler)
        self.socket, self.seen, self.script = listener, [], queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def send(self, *pieces):
        for piece in pieces:
            self.script.put(piece)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def websocket_backend(listener):
    """Greets with the request's target and header names, then echoes."""

    def echo(peer):
        peer.send(json.dumps({"target": peer.request.path, "headers": list(peer.request.headers)}))
        for message in peer:
            peer.send(message)

    unix = listener.family == socket.AF_UNIX
    with serve(echo, sock=listener, unix=unix, max_size=None, compression=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
