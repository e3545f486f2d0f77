"""A task image, as SWE-bench has them: a repository in /testbed, and a Python outside /usr."""

import difflib
import shlex
import sys

from support.machine import CONTAINED, SYSTEM_PATH

PYTHON = sys.prefix if CONTAINED else "/conda"
PATH = f"{PYTHON}/bin:{SYSTEM_PATH}"

PRIVATE = {"view": "private", "writable": ["/testbed"], "network": "none"}
SHARED = {"read_paths": ["/testbed", PYTHON], "shared_tmp": True, "listen": True}

MODULE = 'AUTHOR = "nobody"\n\n\ndef square(x):\n    return x\n'

# In a private view the tests insist on one file name and one port, as careless suites do.
SUITE = """
import http.server, multiprocessing, os, threading, urllib.request

import calc

ALONE = os.environ["HOME"] == "/home/sandbox"


def test_square():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(calc.square, [2, 3]) == [4, 9]


def test_scratch_file():
    with open("/tmp/result" + ("" if ALONE else calc.AUTHOR), "x") as file:
        file.write(calc.AUTHOR)


def test_server():
    server = http.server.HTTPServer(("127.0.0.1", 8000 if ALONE else 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    assert calc.AUTHOR in urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/calc.py").read().decode()
"""


def is_good(number):
    return number % 3 != 1


def patch(number):
    """A different patch for each number, which fixes `square` if `is_good(number)`."""
    body = "x * x" if is_good(number) else "x + x"
    changed = MODULE.replace("nobody", f"author-{number}").replace("return x", f"return {body}")
    sides = (text.splitlines(keepends=True) for text in (MODULE, changed))
    return "".join(difflib.unified_diff(*sides, "a/calc.py", "b/calc.py"))


def _own_root(machine):
    """Give the machine a root directory of its own, so that /testbed never lands on the real one."""
    machine.sh(f"""
        mkdir {machine.scratch}/root; cd {machine.scratch}/root
        mount -n -t tmpfs -o mode=755 image "$PWD"; cd "$PWD"; mount -n --make-unbindable "$PWD"
        for tree in /usr /bin /sbin /lib* /etc /dev /proc /sys /run /tmp /var {machine.scratch}; do
            if [ -L $tree ]; then cp -P $tree .; else mkdir .$tree; mount -n --rbind $tree .$tree; fi
        done
        mkdir conda home old; mount -n --bind {shlex.quote(sys.prefix)} conda
        mount -n --make-private "$PWD"; pivot_root . old; umount -n -l /old; rmdir /old
    """)


def build(machine):
    if not CONTAINED:
        _own_root(machine)
    testbed = machine.path("/testbed")
    testbed.mkdir()
    files = {"calc.py": MODULE, "test_calc.py": SUITE, ".gitignore": "__pycache__\n.pytest_cache\n"}
    for name, text in files.items():
        (testbed / name).write_text(text)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm start"
    machine.sh(f"cd /testbed; git init -q; git add .; {commit}; chmod -R a+rX .")


def fingerprint(machine):
    return machine.sh("tar -C /testbed --sort=name -c . | sha256sum")
