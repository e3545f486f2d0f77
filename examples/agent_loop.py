#!/usr/bin/env python3
"""An agent loop that never runs a command twice, whatever happens to the connection or to this script.

    SBX_TOKEN=... examples/agent_loop.py http://127.0.0.1:49983/v1 episode-1

For a pool sandbox, give its token and a URL that ends in /v1/sandboxes/<id>. Each step has an `id`, so
sending it again attaches to the first run. Running the same episode again replays its results.
"""

import argparse
import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass

ATTEMPTS = 8
COMMAND_TIMEOUT_SECS = 60
CHECK = 'test "$(sh add.sh 2 3)" = 5 && echo passed'


@dataclass(frozen=True)
class Step:
    command: str
    exit_code: int | None
    reason: str
    output: str


def post(url: str, token: str, body: dict[str, object]) -> bytes:
    """Send until an answer arrives. That is safe only because the body carries an `id`."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"X-Sandbox-Token": token})
    for attempt in range(ATTEMPTS):
        try:
            with urllib.request.urlopen(request, timeout=COMMAND_TIMEOUT_SECS + 30) as answer:
                return bytes(answer.read())
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500:
                sys.exit(f"refused with {error.code}: {error.read().decode()}")
            print(f"retrying {body['id']}: {error}", file=sys.stderr)
            time.sleep(0.1 * 2**attempt)
    sys.exit(f"no answer from {url} in {ATTEMPTS} attempts")


def run(base_url: str, token: str, episode: str, number: int, command: str) -> Step:
    body: dict[str, object] = {
        "cmd": command,
        "id": f"{episode}.{number}",
        "session": episode,  # `cd` and `export` carry over to the next step.
        "stream": False,
        "merge_stderr": True,
        "max_output_bytes": 8192,  # The head and the tail are what a model needs.
        "timeout": COMMAND_TIMEOUT_SECS,
    }
    result = json.loads(post(f"{base_url}/exec", token, body))
    return Step(command, result["exit_code"], result["reason"], result["stdout"])


def next_command(episode: str, history: list[Step]) -> str | None:
    """A scripted stand-in for a model: it writes a faulty program, sees the check fail, and mends it."""
    if not history:
        return f"mkdir {episode} && cd {episode} && echo 'echo $(($1 - $2))' > add.sh"
    if history[-1].command != CHECK:
        return CHECK
    return None if history[-1].exit_code == 0 else "sed -i 's/-/+/' add.sh && echo mended | tee -a changes"


def main() -> int:
    parser = argparse.ArgumentParser(description="Run a scripted agent in a sandbox, with safe retries.")
    parser.add_argument("url", help="ends in /v1, or in /v1/sandboxes/<id>")
    parser.add_argument("episode", help="a letter, then letters, digits and dashes")
    args = parser.parse_args()
    token = os.environ.get("SBX_TOKEN") or sys.exit("SBX_TOKEN is required")

    history: list[Step] = []
    for number in range(10):
        command = next_command(args.episode, history)
        if command is None:
            return 0
        step = run(args.url, token, args.episode, number, command)
        print(f"$ {command}\n{step.output}[{step.reason}: {step.exit_code}]")
        history.append(step)
    return 1


if __name__ == "__main__":
    sys.exit(main())
