"""Installs the packages of browser/package.json, and drives Chromium through browser/driver.cjs."""

import base64
import fcntl
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.machine import REPO, SYSTEM_PATH

SOURCES = Path(__file__).with_name("browser")
PREFIX = REPO / ".toolchain/browser"


def program(name):
    return shutil.which(name, path=SYSTEM_PATH) or pytest.skip(f"needs {name}")


def install():
    """Gives the node_modules folder. The first call needs the network."""
    npm, wanted = program("npm"), (SOURCES / "package.json").read_text()
    PREFIX.mkdir(parents=True, exist_ok=True)
    with open(PREFIX / ".installed", "a+") as installed:
        fcntl.flock(installed, fcntl.LOCK_EX)
        installed.seek(0)
        if installed.read() != wanted:
            installed.truncate(0)
            (PREFIX / "package.json").write_text(wanted)
            flags = ["--include=dev", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", *flags], cwd=PREFIX, check=True)
            installed.write(wanted)
    return PREFIX.resolve() / "node_modules"


class Browser:
    """It runs in the machine, so it ends with the test, and has only the test's network."""

    def __init__(self, machine, modules):
        argv = [program("node"), SOURCES / "driver.cjs", program("chromium")]
        env = {"PATH": SYSTEM_PATH, "HOME": machine.work, "NODE_PATH": str(modules)}
        self._driver = machine.popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *request):
        print(json.dumps(request), file=self._driver.stdin, flush=True)
        line = self._driver.stdout.readline()
        assert line, "the browser's driver ended"
        answer = json.loads(line)
        assert "error" not in answer, f"{request}: {answer['error']}"
        return answer["value"]

    def close(self):
        self._driver.communicate(timeout=60)


class Tab:
    def __init__(self, browser, name):
        self._browser, self._name = browser, name

    def _ask(self, action, *arguments):
        return self._browser.ask(action, self._name, *arguments)

    def open(self, url):
        """The status of the page that it ends on."""
        return self._ask("open", url)

    def call(self, function, argument=None):
        """Runs a JavaScript function in the page, and awaits its result."""
        return self._ask("evaluate", function, argument)

    def value(self, expression):
        return self.call(f"() => {expression}")

    def wait_for(self, expression):
        self._ask("wait", expression)

    def click(self, selector):
        self._ask("click", selector)

    def cookies(self):
        """All that the browser holds, for any host."""
        return self._ask("cookies")

    def sockets(self):
        """The `url` of each WebSocket that the tab has opened, and whether it is `closed`."""
        return self._ask("sockets")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._ask("screenshot")))
