"""Holds the server's answers to the schemas of docs/openapi.json."""

import functools
import json
import re

from jsonschema import Draft202012Validator

from .machine import REPO

DOCUMENT = json.loads((REPO / "docs/openapi.json").read_text())
_COMPONENTS = DOCUMENT["components"]
_WORD = re.compile(r"[a-z_]{1,24}")
_accepted = set()


@functools.cache
def _routes(mode):
    def pattern(template):
        return re.compile(re.sub(r"\{\w+\}", "[^/]+", template.replace("/{rest}", "(/.*)?")))

    return [(pattern(template), name) for template, name in DOCUMENT["x-modes"][mode]["paths"].items()]


def _shape(value):
    """Keys, types, signs and words. Validation is slow, so it runs once for each shape."""
    if isinstance(value, dict):
        return tuple((key, _shape(member)) for key, member in value.items())
    if isinstance(value, list):
        return frozenset(map(_shape, value))
    if isinstance(value, str):
        return value if _WORD.fullmatch(value) else str
    return value if value is None or isinstance(value, bool) else (type(value), value < 0)


def _thinned(value):
    """The value, with one element of each shape left in its arrays."""
    if isinstance(value, dict):
        return {key: _thinned(member) for key, member in value.items()}
    if isinstance(value, list):
        return list({_shape(element): element for element in value}.values())
    return value


def validate(value, schema, what="the value"):
    key = (json.dumps(schema), _shape(value))
    if key in _accepted:
        return
    validator = Draft202012Validator({**schema, "components": _COMPONENTS})
    errors = [error.message[:600] for error in validator.iter_errors(_thinned(value))]
    assert not errors, f"{what} breaks docs/openapi.json: {errors}"
    _accepted.add(key)


def check_answer(answer):
    """An observer for `client.OBSERVERS`."""
    if not answer.mode or answer.method == "HEAD":
        return
    path = answer.target.partition("?")[0]
    what = f"the {answer.status} to {answer.method} {path[:200]}"
    name = next((name for pattern, name in _routes(answer.mode) if pattern.fullmatch(path)), None)
    if name == "proxy":  # The answer is the backend's.
        return
    if answer.status == 200:
        operation = _COMPONENTS["pathItems"].get(name, {}).get(answer.method.lower())
        assert operation, f"{what} is not in docs/openapi.json"
        content = operation["responses"]["200"]["content"]
    else:
        content = _COMPONENTS["responses"]["GrantError" if answer.mode == "grant" else "Error"]["content"]

    media = answer.headers.get_content_type()
    assert media in content, f"{what} is {media}, but docs/openapi.json has {list(content)}"
    if media.endswith("json"):
        for line in answer.body.splitlines() if media == "application/x-ndjson" else [answer.body]:
            validate(json.loads(line), content[media]["schema"], what)
