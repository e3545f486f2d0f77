"""Seeded random edits of a tree, and what a comparison of two walks says about them."""

import os
import stat

from support.images import directory, file, symlink

TOP = "/t"
NAMES = ("a", "a.b", "c")  # "." sorts before "/".
EDITS = (
    "mkdir -p {0}",
    "rm -f {0}; mkdir -p {0}/a {0}/c; echo {number} > {0}/a.b",
    "echo {number} > {0}",
    "echo {number} >> {0}",
    "rm -rf {0}",
    "rm -rf {0}; mkdir {0}",
    "rm -rf {0}; echo {number} > {0}",
    "rm -rf {0}; ln -s nowhere/{number} {0}",
    "mv -T {0} {1}",
    "ln {0} {1}",
    "chmod {mode} {0}",
    "chown -h {owner} {0}",
    "touch -c {0}",
)


def random_tree(choices, parent=TOP, depth=3):
    """The members of a layer."""
    members = [directory(parent.lstrip("/"))]
    for path in (f"{parent}/{name}" for name in NAMES):
        if parent == TOP or (depth > 1 and choices.random() < 0.75):
            members += random_tree(choices, path, depth - 1)
        elif choices.random() < 0.8:
            members.append(choices.choice([file(path[1:], path), symlink(path[1:], "nowhere/0")]))
    return members


def random_script(choices, count):
    """Edits that do not fit the tree fail, and the script goes on."""

    def path():
        return "/".join([TOP, *choices.choices(NAMES, k=choices.choice([1, 2, 2, 2, 3, 3, 3, 3]))])

    def edit():
        mode, owner = choices.choice([700, 755]), choices.choice(["0:0", "7:0", "0:7"])
        return choices.choice(EDITS).format(path(), path(), number=choices.random(), mode=mode, owner=owner)

    return "\n".join([*(edit() for _ in range(count)), "true"])


def differences(before, after):
    """What `changes` must say, given two results of `walk`."""

    def is_directory_now(path):
        return path == TOP or path in after and stat.S_ISDIR(after[path].mode)

    gone = [path for path in before.keys() - after.keys() if is_directory_now(os.path.dirname(path))]
    return (
        dict.fromkeys(gone, "deleted")
        | dict.fromkeys(after.keys() - before.keys(), "added")
        | {path: "modified" for path in before.keys() & after.keys() if before[path] != after[path]}
    )
