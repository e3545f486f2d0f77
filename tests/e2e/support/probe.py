"""Runs inside a sandbox, on the system's Python: tries statements, and prints how the kernel answered.

try STATEMENT...   prints one line each: "ok", or the name of the errno
stay SETUP LOOP    runs SETUP, then leaves a detached process that repeats LOOP
"""

import ctypes
import errno
import os
import signal
import socket
import sys

IPPROTO_MPTCP = 262
PTRACE_SEIZE = 0x4206
PR_SET_PTRACER = 0x59616D61

libc = ctypes.CDLL(None, use_errno=True)


def call(name, *arguments):
    """A libc function, with a failure raised as OSError."""
    result = getattr(libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def endpoint(address, kind, protocol=0):
    if isinstance(address, str):
        return socket.socket(socket.AF_UNIX, kind)
    return socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, kind, protocol)


def listen(address, protocol=0):
    listener = endpoint(address, socket.SOCK_STREAM, protocol)
    listener.bind(address)
    listener.listen(16)
    return listener


def connect(address, protocol=0):
    endpoint(address, socket.SOCK_STREAM, protocol).connect(address)


def send_datagram(address):
    endpoint(address, socket.SOCK_DGRAM).sendto(b"hello", address)


def answer(listener, text):
    """Serves one HTTP request."""
    connection, _ = listener.accept()
    with connection:
        if connection.recv(65536):
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\nConnection: close\r\n\r\n"
            connection.sendall((head + text).encode())


def outcome(statement):
    try:
        exec(statement, globals())
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def stay(setup, loop):
    exec(setup, globals())
    if os.fork():
        os._exit(0)
    libc.prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)  # So that Yama is not what refuses a tracer.
    os.setsid()
    nowhere = os.open("/dev/null", os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    while True:
        exec(loop, globals()) if loop else signal.pause()


if sys.argv[1] == "stay":
    stay(*sys.argv[2:])
print(*map(outcome, sys.argv[2:]), sep="\n")
