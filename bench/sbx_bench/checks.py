"""What a right answer looks like."""

import base64
import json
from collections.abc import Callable
from typing import Any

from .load import Answer, Check

Json = dict[str, Any]


def has(**fields: object) -> Check:
    return lambda answer: fields.items() <= answer.json().items()


def contains(text: bytes) -> Check:
    return lambda answer: text in answer.body


def is_bytes(content: bytes) -> Check:
    return lambda answer: answer.size == len(content) and content.endswith(answer.body)


def lists(names: list[str]) -> Check:
    return lambda answer: sorted(entry["name"] for entry in answer.json()["entries"]) == names


def counts(length: int) -> Check:
    return lambda answer: len(answer.json()) == length


def events_of(answer: Answer) -> list[Json]:
    return [json.loads(line) for line in answer.body.split(b"\n")[:-1]]


def prints(
    stdout: bytes = b"", stderr: bytes = b"", decode: Callable[[str], bytes] = str.encode, times: int = 1
) -> Check:
    """An event stream that carries exactly this output, `times` over, and ends with exit code 0."""

    def check(answer: Answer) -> bool:
        last = json.loads(answer.body.rsplit(b"\n", 2)[-2])
        if last["event"] != "exit" or last["exit_code"] != 0:
            return False
        if not answer.is_whole:
            size = len(stdout) * times
            return answer.size > size and bool(last.get("stdout_bytes", size) == size)
        events = events_of(answer)
        return all(
            b"".join(decode(event["data"]) for event in events if event["event"] == stream)
            == expected * times
            for stream, expected in (("stdout", stdout), ("stderr", stderr))
        )

    return check


def from_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
