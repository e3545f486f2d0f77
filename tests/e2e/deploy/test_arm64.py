"""The aarch64 build, under qemu-user."""

import random
import re

import pytest
from support.machine import REPO

from .tools import output_of, program

pytestmark = pytest.mark.static_only

# An ELF header whose machine is 0xb7, and the mask that ignores its ABI and type fields.
ELF_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
ELF_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"

# In a new user namespace, binfmt_misc is a private table, so the machine's own stays as it is.
PRIVATE_TABLE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
MOUNT_TABLE = "mount -n -t binfmt_misc none /proc/sys/fs/binfmt_misc"


def built(name):
    path = REPO / "build/aarch64" / name
    if not path.exists():
        pytest.skip(f"needs `scripts/build aarch64 {name}`")
    return str(path)


@pytest.fixture
def server(start_server, machine):
    # The server starts its helper by executing itself, so the kernel has to know the emulator.
    # The flag P preserves argv[0], by which the helper knows its role.
    rule = f":aarch64:M::{ELF_MAGIC}:{ELF_MASK}:{program('qemu-aarch64-static')}:P"
    if machine.run([*PRIVATE_TABLE, MOUNT_TABLE]).returncode != 0:
        pytest.skip("needs binfmt_misc in a user namespace (Linux 6.7)")
    script = f'{MOUNT_TABLE}; printf %s "$0" > /proc/sys/fs/binfmt_misc/register; exec "$1"'
    return start_server(wrapper=[*PRIVATE_TABLE, script, rule, built("sbx-server")])


def test_it_serves_health_files_and_exec(server):
    assert "qemu-aarch64" in output_of("readlink", f"/proc/{server.pid}/exe")
    assert server.client.get("/health").ok()["mode"] == "dedicated"

    box, content = server.box(), random.Random(64).randbytes(3 << 20)
    box.write("directory/blob", content)
    assert box.read("directory/blob") == content
    assert [entry["size"] for entry in box.files("list", "directory").ok()["entries"]] == [len(content)]

    text = 'plain "quoted" \\ \t\x01 é 漢字 \u2028 🙂\n' * 5000
    result = box.run("cat; echo done >&2; exit 3", stdin=text)
    assert (result.stdout, result.stderr, result.exit_code) == (text, "done\n", 3)
    assert box.run("sleep 100", timeout=0.2).exit["timed_out"]
    assert server.stop() == 0


def test_its_sha256_gives_the_same_token(machine):
    emulated = [program("qemu-aarch64-static"), built("sbx-server")]
    arguments, env = ["token", "--nonce", "ab" * 16], {"HF_TOKEN": "a key"}
    native = machine.run([machine.binary, *arguments], env=env).stdout
    assert "SBX_TOKEN=" in native
    assert output_of(*emulated, *arguments, env=env) == native


def test_its_vector_escaper_passes_the_property_tests():
    report = output_of(program("qemu-aarch64-static"), built("sbx_text_tests"))
    assert re.search(r"\[ +OK \] Escaper\.AgreesOnRandomText", report), report
