"""The four file routes, and the containment that they share with `workdir`."""

import base64
import os
import random
import time

import pytest
from grant_client import decode, encode

from .backend import BAD_REQUEST, NOT_FOUND, refused, shell


def test_write_makes_parents_and_overwrites(backend):
    for content in (random.Random(1).randbytes(100_000), b"short", b""):
        assert backend.write("a/b/世界 +%20\n.bin", content) == {"bytes_written": len(content)}
        assert (backend.base / "a/b/世界 +%20\n.bin").read_bytes() == content
        assert backend.read("a/b/世界 +%20\n.bin") == content
    assert len(list((backend.base / "a/b").iterdir())) == 1


def test_write_takes_either_base64_alphabet_and_read_gives_unpadded_base64url(backend):
    content = b"\xfb\xff\xfe\xff"
    for number, text in enumerate(("-__-_w", "-__-_w==", base64.b64encode(content).decode(), "+//+/w")):
        backend.call("write", {"path": f"f{number}", "content_b64": text})
        answer = backend.call("read", {"path": f"f{number}"})
        assert answer == {"content_b64": "-__-_w", "size": 4, "offset": 0, "returned": 4, "truncated": False}


def test_read_takes_a_range(backend):
    backend.write("f", b"0123456789")
    for offset, limit, expected in ((3, None, b"3456789"), (3, 4, b"3456"), (8, 5, b"89"), (10, None, b"")):
        answer = backend.call("read", {"path": "f", "offset": offset, "limit": limit})
        assert decode(answer["content_b64"]) == expected
        assert (answer["size"], answer["offset"], answer["returned"]) == (10, offset, len(expected))
        assert answer["truncated"] == (offset + len(expected) < 10)
    assert backend.call("read", {"path": "f", "offset": 99})["returned"] == 0


@pytest.mark.parametrize(("setting", "limit"), [(None, 1 << 20), (1000, 1000), (3 << 20, 3 << 20)])
def test_the_size_limit(serve, setting, limit):
    backend = serve(SANDBOX_MAX_FILE_BYTES=setting)
    content = random.Random(2).randbytes(limit)
    backend.write("w/f", content)
    with refused(BAD_REQUEST):
        backend.write("w/f", content + b"x")
    assert not backend.call("read", {"path": "w/f"})["truncated"]
    backend.sh("printf y >> f", workdir="w")
    for asked in (None, limit * 2):
        answer = backend.call("read", {"path": "w/f", "limit": asked})
        assert (answer["size"], answer["returned"], answer["truncated"]) == (limit + 1, limit, True)
    assert backend.read("w/f") == content + b"y"


def test_list_is_sorted_and_defaults_to_the_base(backend):
    backend.write("w/b", b"123")
    assert [(e["name"], e["kind"]) for e in backend.call("list", {})["entries"]] == [("w", "dir")]
    backend.sh("mkdir a empty; mkfifo c; touch B .hidden", workdir="w")
    entries = backend.call("list", {"path": "w"})["entries"]
    kinds = {".hidden": "file", "B": "file", "a": "dir", "b": "file", "c": "other", "empty": "dir"}
    assert [(entry["name"], entry["kind"]) for entry in entries] == list(kinds.items())
    assert entries[3] == {"name": "b", "kind": "file", "size": 3}
    assert backend.call("list", {"path": "w/empty"}) == {"entries": []}


def test_stat(backend):
    backend.sh("printf 12345 > f; touch -d @1600000000 f; mkfifo pipe", workdir="w")
    assert backend.call("stat", {"path": "w/f"}) == {"kind": "file", "size": 5, "modified_unix": 1600000000}
    directory = backend.call("stat", {"path": "w"})
    assert directory["kind"] == "dir" and abs(directory["modified_unix"] - time.time()) < 60
    assert backend.call("stat", {"path": "w/pipe"})["kind"] == "other"


def test_missing_files_and_bad_requests(backend):
    backend.sh("echo kept > f; mkfifo pipe", workdir="w")
    for op in ("read", "list", "stat"):
        with refused(NOT_FOUND, "w/missing"):
            backend.call(op, {"path": "w/missing"})
    mistakes = [("read", {"path": path}) for path in ("w", "w/pipe", "w/f\0")]
    mistakes += [("write", {"path": path, "content_b64": ""}) for path in ("w", "w/pipe", "w/f/below")]
    mistakes += [("write", {"path": "w/f", "content_b64": text}) for text in ("!!", "A", 5, None)]
    mistakes += [("read", {"path": "w/f", name: -1}) for name in ("offset", "limit", "surprise")]
    mistakes += [("list", {"path": "w/f"}), ("read", {}), ("stat", {"path": 5})]
    for op, request in mistakes:
        with refused(BAD_REQUEST):
            backend.call(op, request)
    assert backend.read("w/f") == b"kept\n"


def every_use_of(directory):
    return [
        ("read", {"path": f"{directory}/f"}),
        ("stat", {"path": f"{directory}/f"}),
        ("list", {"path": directory}),
        ("write", {"path": f"{directory}/f", "content_b64": encode(b"changed")}),
        ("write", {"path": f"{directory}/new/f", "content_b64": ""}),
        ("exec", shell("touch ran", workdir=directory)),
        ("exec", shell("true", workdir=f"{directory}/newer")),
    ]


def test_an_escape_is_refused_with_no_side_effect(backend, machine):
    machine.sh("mkdir -m 777 outside; printf kept > outside/f; chmod 666 outside/f")
    outside = f"{machine.work}/outside"
    links = f"ln -s ../../outside relative; ln -s {outside} absolute; ln -s relative chained"
    backend.sh(f"{links}; ln -s ../../outside/f file; ln -s ../../outside/none dangling", workdir="w")
    ways_out = ["../outside", "w/../../outside", "fresh/../../outside", outside]
    attempts = [
        use for way in [*ways_out, "w/relative", "w/absolute", "w/chained"] for use in every_use_of(way)
    ]
    attempts += [(op, {"path": "w/file"}) for op in ("read", "stat")]
    attempts += [("write", {"path": path, "content_b64": "AA"}) for path in ("w/file", "w/dangling")]
    for action, request in attempts:
        with refused(BAD_REQUEST):
            backend.call(action, request)
    assert os.listdir(machine.path(outside)) == ["f"]
    assert machine.path(f"{outside}/f").read_text() == "kept"
    assert [name for name in os.listdir(backend.base) if not name.startswith(".tmp")] == ["w"]


@pytest.mark.parametrize("way", ["w/../w/real", "w/relative", "w/absolute", "w/chained"])
def test_a_path_that_stays_inside_is_followed(backend, way):
    backend.write("w/real/f", b"old")
    links = f"ln -s real/../real relative; ln -s {backend.base_name}/w/real absolute; ln -s absolute chained"
    backend.sh(links, workdir="w")
    for action, request in every_use_of(way):
        assert backend.call(action, request).get("ok", True)
    assert sorted(os.listdir(backend.base / "w/real")) == ["f", "new", "newer", "ran"]
    assert backend.read("w/real/f") == b"changed"


def test_a_link_never_leads_to_another_workspace(backend):
    backend.write("workspace/8/f", b"theirs")
    base = backend.base_name
    targets = {"side": "../8", "absolute": f"{base}/workspace/8", "dotted": f"{base}/workspace/7/../8"}
    targets |= {
        "chained": "side",
        "here": ".",
        "detour": "here/../8",
        "sub/back": "../../8",
        "far": "sub/back",
    }
    script = "; ".join(f"ln -s {target} {name}" for name, target in targets.items())
    backend.sh(f"mkdir sub; {script}; ln -s .. up; ln -s ../8/f out", workdir="workspace/7")
    ways = [*targets.keys() - {"here"}, "up", "up/8"]
    attempts = [use for way in ways for use in every_use_of(f"workspace/7/{way}")]
    attempts += [(op, {"path": "workspace/7/out"}) for op in ("read", "stat")]
    for action, request in [*attempts, ("write", {"path": "workspace/7/out", "content_b64": ""})]:
        with refused(BAD_REQUEST, "symlink"):
            backend.call(action, request)
    assert sorted(os.listdir(backend.base / "workspace")) == ["7", "8"]
    assert (os.listdir(backend.base / "workspace/8"), backend.read("workspace/8/f")) == (["f"], b"theirs")


def test_a_write_goes_through_a_final_link(backend):
    backend.sh("printf old > f; ln -s f link", workdir="w")
    backend.write("w/link", b"newer")
    assert (backend.base / "w/link").is_symlink() and backend.read("w/f") == b"newer"
    assert backend.call("stat", {"path": "w/link"})["size"] == 5


def test_a_running_temporary_directory_is_out_of_reach(backend):
    with backend.holding("echo private > f; echo up; sleep 60"):
        (name,) = backend.temporary_directories()
        backend.sh(f"ln -s ../{name} link", workdir="w")
        for way in (name, f"w/../{name}", "w/link"):
            for action, request in every_use_of(way):
                with refused(BAD_REQUEST):
                    backend.call(action, request)
        assert [path.read_text() for path in (backend.base / name).rglob("f")] == ["private\n"]


def test_a_read_only_file_is_not_replaced(backend):
    backend.sh("printf old > f; chmod 444 f", workdir="w")
    with refused(BAD_REQUEST, "Permission denied"):
        backend.write("w/f", b"new")
    assert backend.read("w/f") == b"old"
    backend.sh("chmod 644 f", workdir="w")
    backend.write("w/f", b"new")
