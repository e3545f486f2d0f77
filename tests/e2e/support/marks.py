"""Marks that choose a mode, or skip a test whose program is missing."""

import shutil

import pytest

from .machine import GVISOR, SYSTEM_PATH

pool_only = pytest.mark.parametrize("mode", ["pool"])
dedicated_only = pytest.mark.parametrize("mode", ["dedicated"])


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path=SYSTEM_PATH), reason=f"needs {program}")


def gvisor_lacks(feature):
    return pytest.mark.skipif(GVISOR, reason=f"this gVisor lacks {feature}")
