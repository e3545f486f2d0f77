"""One simulated user: a few sandboxes, and what each of them ought to hold."""

import random
from dataclasses import dataclass, field

from support.client import Box

MOST_SANDBOXES = 5
KINDS = [
    {},
    {},
    {"network": "none"},
    {"shared_tmp": True, "listen": True},
    {"view": "private"},
    {"view": "private", "network": "none"},
]


@dataclass
class Sandbox:
    box: Box
    files: dict = field(default_factory=dict)  # What `data/` holds.
    serving: bool = False

    def check_files(self):
        listed = self.box.files("list", "data").ok()["entries"]
        assert {e["name"]: e["size"] for e in listed} == {n: len(data) for n, data in self.files.items()}
        for name, data in self.files.items():
            assert self.box.read(f"data/{name}") == data, name


class Tenant:
    """Its first sandbox stays until `leave`, so that what grows within one sandbox shows too."""

    def __init__(self, server, seed):
        self.server, self.random, self.sandboxes = server, random.Random(seed), []

    def pick(self):
        if not self.sandboxes:
            self.create()
        return self.random.choice(self.sandboxes)

    def data(self):
        return self.random.randbytes(int(2 ** self.random.uniform(1, 21)))

    def name(self):
        return f"f{self.random.randrange(6)}"

    def word(self):
        return f"w{self.random.getrandbits(64):x}"

    def create(self):
        box = self.server.box(**self.random.choice(KINDS))
        box.files("mkdir", "data").ok()
        self.adopt(Sandbox(box))

    def adopt(self, sandbox):
        self.sandboxes.append(sandbox)
        if len(self.sandboxes) > MOST_SANDBOXES:
            self.delete(self.random.choice(self.sandboxes[1:]))

    def delete(self, sandbox):
        self.sandboxes.remove(sandbox)
        sandbox.check_files()
        box = sandbox.box
        assert box.delete("").ok() == {"deleted": True, "id": box.id}
        assert box.get("/processes").status == 403
        box.close()

    def leave(self):
        while self.sandboxes:
            self.delete(self.sandboxes[-1])
        self.server.client.close()
