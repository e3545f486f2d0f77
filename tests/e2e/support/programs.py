"""The tests' own C programs, for calls that no tool of a small image can make."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


@functools.cache
def static_program(source):
    """The bytes of that file, compiled."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc and a static libc")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, source.stem)
        subprocess.run(["gcc", "-static", "-s", "-o", program, source], check=True)
        return program.read_bytes()
