#!/usr/bin/env python3
"""Judge many patches against one prepared state, on one or more pool hosts.

Each host prepares one sandbox and forks it. Every fork applies one patch and runs the tests. What a
host rejects goes to the next one, and so does the unfinished work of a host that dies. The hosts'
token is read from SBX_TOKEN, and one JSON line is printed per patch. A task that names an image runs
in that image, and its lines say which files changed. With --offline, only the preparing has a network.
"""

import argparse
import base64
import contextlib
import http.client
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MOST_PER_CREATE = 4096
# A command's stream carries a ping every 15 s, so this much silence means that the host is gone.
STREAM_SILENCE_SECS = 60
CREATE_SECS = 600
OUTPUT_TAIL_CHARS = 2000


class RolloutError(Exception):
    """The task itself is at fault, so another host would do no better."""


class HostLostError(Exception):
    """This host cannot go on, but another one may."""


@dataclass(frozen=True)
class Task:
    patches: list[Path]
    image: str | None
    pull: bool
    settings: Json
    prepare: str
    offline: bool
    workdir: str
    apply: str
    test: str
    timeout: float


def request(method: str, url: str, token: str, body: bytes | None, timeout: float) -> Iterator[Json]:
    """Yield each JSON line of the answer."""
    message = urllib.request.Request(url, body, {"X-Sandbox-Token": token}, method=method)
    try:
        with urllib.request.urlopen(message, timeout=timeout) as response:
            yield from map(json.loads, response)
    except urllib.error.HTTPError as refusal:
        text = f"{refusal.code} {refusal.read().decode(errors='replace')}"
        # A host that is shutting down deletes its sandboxes under their requests.
        mistake = refusal.code == 400 and "has been deleted" not in text
        raise (RolloutError if mistake else HostLostError)(text) from None
    except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
        raise HostLostError(str(error)) from error


@dataclass(frozen=True)
class Sandbox:
    url: str
    token: str
    image: str | None

    def call(self, method: str, route: str, body: bytes | None = None) -> list[Json]:
        return list(request(method, self.url + route, self.token, body, STREAM_SILENCE_SECS))

    def run(self, cmd: str, cwd: str, timeout: float, stdin: bytes = b"") -> Json:
        """Return the exit record, with the end of the output under "output"."""
        body = {"cmd": cmd, "cwd": cwd, "timeout": timeout, "merge_stderr": True, "max_output_bytes": 1 << 20}
        body |= {"encoding": "base64", "stdin": base64.b64encode(stdin).decode()}
        events = self.call("POST", "/exec", json.dumps(body).encode())
        if not events or events[-1]["event"] != "exit" or events[-1]["reason"] in ("shutdown", "killed"):
            raise HostLostError("a command was cut off")
        output = b"".join(base64.b64decode(event.get("data", "")) for event in events)
        return {**events[-1], "output": output.decode(errors="replace")[-OUTPUT_TAIL_CHARS:]}

    def changes(self) -> list[Json]:
        """Return what differs from the prepared state."""
        found, query = [], ""
        while pages := self.call("GET", f"/changes{query}"):
            found += pages[0]["changes"]
            if not pages[0]["truncated"]:
                return found
            query = "?" + urllib.parse.urlencode({"after": pages[0]["next"]})
        raise HostLostError("the answer was cut off")

    def delete(self) -> None:
        # A dead host clears its sandboxes when it next starts.
        with contextlib.suppress(HostLostError):
            self.call("DELETE", "")


@dataclass
class Host:
    url: str
    token: str
    prepared: Sandbox | None = None
    lost: bool = False

    def create(self, settings: Json) -> tuple[list[Sandbox], int]:
        url = f"{self.url}/v1/sandboxes"
        for answer in request("POST", url, self.token, json.dumps(settings).encode(), CREATE_SECS):
            made = [
                Sandbox(f"{url}/{box['id']}", box["token"], box.get("image")) for box in answer["sandboxes"]
            ]
            return made, answer["rejected"]
        raise HostLostError("the answer was cut off")

    def pull(self, image: str) -> None:
        query = urllib.parse.urlencode({"name": image, "source": f"docker://{image}"})
        lines = list(request("POST", f"{self.url}/v1/images?{query}", self.token, b"", STREAM_SILENCE_SECS))
        last = lines[-1] if lines else {}
        if "id" not in last:
            raise HostLostError(last.get("error", "the pull was cut off"))

    def prepare(self, task: Task) -> None:
        """Set `prepared`, unless the host is full."""
        if task.image and task.pull:
            self.pull(task.image)
        created, rejected = self.create(task.settings | ({"image": task.image} if task.image else {}))
        if rejected:
            return
        self.prepared = created[0]
        result = self.prepared.run(task.prepare, ".", task.timeout)
        if result["exit_code"] != 0:
            raise RolloutError(f"preparing failed on {self.url} ({result['reason']}):\n{result['output']}")
        if task.offline:
            # Forks inherit it. It takes the host's token, so no sandbox can undo it.
            body = json.dumps({"network": "none"}).encode()
            if not list(request("PATCH", self.prepared.url, self.token, body, STREAM_SILENCE_SECS)):
                raise HostLostError("the answer was cut off")

    def fork(self, task: Task, count: int) -> tuple[list[Sandbox], int]:
        """Return the copies of the prepared sandbox that fit, and the number that did not."""
        if self.prepared is None:
            self.prepare(task)
        if self.prepared is None:
            return [], count
        return self.create({"from": self.prepared.url.rpartition("/")[2], "count": count})

    def give_up(self, error: HostLostError) -> None:
        if not self.lost:
            print(f"lost {self.url}: {error}", file=sys.stderr)
        self.lost = True


def judge(sandbox: Sandbox, task: Task, patch: Path) -> Json:
    try:
        result = sandbox.run(task.apply, task.workdir, task.timeout, patch.read_bytes())
        verdict = "not_applied"
        if result["exit_code"] == 0:
            result = sandbox.run(task.test, task.workdir, task.timeout)
            verdict = "passed" if result["exit_code"] == 0 else "failed"
        line = {"verdict": verdict, **{key: result[key] for key in ("reason", "exit_code", "output")}}
        return line | ({"image": sandbox.image, "changes": sandbox.changes()} if sandbox.image else {})
    finally:
        sandbox.delete()


def roll_out(hosts: list[Host], task: Task, jobs: int) -> Iterator[Json]:
    """Yield one verdict per patch. Each round fills the hosts in order, and the rest waits for the next."""
    waiting = list(task.patches)
    with ThreadPoolExecutor(jobs) as threads:
        while waiting:
            running: dict[Future[Json], tuple[Host, Path]] = {}
            for host in hosts:
                if host.lost or not waiting:
                    continue
                offered = min(len(waiting), MOST_PER_CREATE)
                try:
                    forks, rejected = host.fork(task, offered)
                except HostLostError as error:
                    host.give_up(error)
                    continue
                taken, waiting = waiting[: offered - rejected], waiting[offered - rejected :]
                for fork, patch in zip(forks, taken, strict=True):
                    running[threads.submit(judge, fork, task, patch)] = host, patch
            if not running:
                raise RolloutError(f"no live host has room; {len(waiting)} patches are left")
            for future in as_completed(running):
                host, patch = running[future]
                try:
                    yield {"patch": str(patch), "host": host.url, **future.result()}
                except HostLostError as error:
                    host.give_up(error)
                    waiting.append(patch)


def read_tasks(given: argparse.Namespace) -> Iterator[Task]:
    """The command line is the only task, or else holds the defaults for each line of --tasks."""
    defaults = {field.name: getattr(given, field.name) for field in fields(Task)}
    for line in filter(str.strip, given.tasks.read_text().splitlines()) if given.tasks else ["{}"]:
        values = defaults | json.loads(line)
        task = Task(**values | {"patches": [Path(name) for name in values["patches"]]})
        if not task.test or not task.patches:
            raise ValueError("a task needs a test and at least one patch")
        for patch in task.patches:
            if not patch.is_file():
                raise ValueError(f"no such patch: {patch}")
        yield task


def parse_arguments() -> tuple[argparse.Namespace, list[Task]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", action="append", required=True, help="a pool host's URL; repeat for more")
    parser.add_argument("--jobs", type=int, default=32, help="patches judged at once (default: 32)")
    parser.add_argument("--tasks", type=Path, help="JSON lines, each a task that overrides the options below")
    parser.add_argument("--image", help="the image to run in; a host that lacks it is passed over")
    parser.add_argument("--pull", action="store_true", help="first have each host pull the image")
    parser.add_argument("--settings", type=json.loads, default={}, help="create fields, as JSON")
    parser.add_argument("--prepare", default="true", help="runs once per host, in the home")
    parser.add_argument("--offline", action="store_true", help="cut the allowlist off after --prepare")
    parser.add_argument("--workdir", default=".", help="where --apply and --test run (default: the home)")
    parser.add_argument("--apply", default="git apply", help="gets the patch on stdin (default: git apply)")
    parser.add_argument("--test", help="exits 0 if the patch is good")
    parser.add_argument("--timeout", type=float, default=600, help="seconds per command (default: 600)")
    parser.add_argument("patches", nargs="*")
    given = parser.parse_args()
    if "SBX_TOKEN" not in os.environ:
        parser.error("SBX_TOKEN is not set")
    try:
        return given, list(read_tasks(given))
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))


def run_task(urls: list[str], task: Task, jobs: int) -> bool:
    """Print the task's verdicts, and return whether every patch got one."""
    hosts = [Host(url.rstrip("/"), os.environ["SBX_TOKEN"]) for url in urls]
    try:
        for verdict in roll_out(hosts, task, jobs):
            print(json.dumps(verdict), flush=True)
    except RolloutError as error:
        print(f"{task.image}: {error}" if task.image else error, file=sys.stderr)
        return False
    finally:
        for host in hosts:
            if host.prepared:
                host.prepared.delete()
    return True


def main() -> None:
    given, tasks = parse_arguments()
    finished = [run_task(given.host, task, given.jobs) for task in tasks]
    sys.exit(0 if all(finished) else 1)


if __name__ == "__main__":
    main()
