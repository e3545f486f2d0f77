"""What the server's PATH opens to runs: real installations work, and what lies beside them stays closed."""

import errno
import shutil
import sys
from pathlib import Path

import pytest
from support.machine import SYSTEM_PATH
from support.pool import PYTHON
from support.server import ORDINARY_UID, require_namespaces

from .backend import Backend
from .probing import errors, unconfined_errors

pytestmark = pytest.mark.parametrize("user", ["ordinary"])

PYENV = shutil.which("pyenv")
USES_ITS_LIBRARIES = "import sqlite3, ssl, sys; print(sys.prefix)"


def plant(machine, *names):
    machine.sh("\n".join(f"mkdir -p {Path(name).parent}; echo secret > {name}" for name in names))
    return [f"open('{machine.work}/{name}')" for name in names]


def assert_closed(backend, attempts):
    assert unconfined_errors(backend.server.machine, ORDINARY_UID, *attempts) == [None] * len(attempts)
    assert errors(backend, *attempts) == [errno.EACCES] * len(attempts)


def with_path(launch, machine, *directories, **settings):
    path = ":".join([*(f"{machine.work}/{name}" for name in directories), SYSTEM_PATH])
    return Backend(launch({"PATH": path, **settings}))


def test_what_lies_beside_a_directory_on_the_path_is_closed(launch, machine):
    secrets = [".local/share/keyrings/login", ".local/state/token", "lib/notes", "app/.env", "app/config/key"]
    attempts = plant(machine, *secrets, "flat/.env", "flat/settings.py", "flat/data/key")
    directories = [".local/bin", "bin", "app/bin", "flat"]
    machine.sh("mkdir -p .local/lib app/lib; ln -s . app/lib64")
    for number, name in enumerate(directories):
        machine.sh(f"mkdir -p {name}; install /bin/echo {name}/tool{number}")
    backend = with_path(launch, machine, *directories)
    assert backend.sh("tool0 a; tool1 b; tool2 c; tool3 d").split() == list("abcd")
    assert_closed(backend, attempts)


@pytest.mark.parametrize(("place", "how"), [("app/.venv", "--symlinks"), ("app", "--copies")])
def test_a_virtualenv_runs_and_its_project_is_closed(launch, machine, python_prefix, place, how):
    machine.sh(f"""{python_prefix}/bin/python3 -m venv --without-pip {how} {place}
        cd {place}/lib/python3.*/site-packages; echo 'print("installed")' > package.py""")
    attempts = plant(machine, "app/.env", "app/settings.py")
    settings = {"LD_LIBRARY_PATH": f"{python_prefix}/lib", "SANDBOX_ALLOWED_ENV": "PATH,LD_LIBRARY_PATH"}
    backend = with_path(launch, machine, f"{place}/bin", **settings)  # A copy has lost its way to libpython.
    assert backend.python(f"import package; {USES_ITS_LIBRARIES}") == f"installed\n{machine.work}/{place}\n"
    assert_closed(backend, attempts)


@pytest.mark.skipif(not Path(sys.prefix, "conda-meta").exists(), reason="needs pytest in a conda environment")
def test_a_conda_environment_runs_and_its_variables_are_closed(backend, python_prefix):
    code = f"import os, pytest; os.listdir('{python_prefix}/share'); {USES_ITS_LIBRARIES}"
    assert backend.python(code) == f"{python_prefix}\n"
    assert_closed(backend, [f"os.listdir('{python_prefix}/conda-meta')"])


@pytest.mark.skipif(not PYENV, reason="needs pyenv")
def test_pyenv_runs_and_the_rest_of_its_root_is_closed(launch, machine):
    require_namespaces("the test mounts")
    real, root = Path(PYENV).resolve().parents[1], f"{machine.work}/.pyenv"
    # Shims name their root, so this one gets its own.
    machine.sh(f"""mkdir .pyenv; cd .pyenv; cp -R {real}/bin {real}/libexec {real}/pyenv.d .
        mkdir -p versions/own/bin; ln -s {PYTHON} versions/own/bin/python3; echo own > version
        PYENV_ROOT={root} bin/pyenv rehash""")
    attempts = plant(machine, ".pyenv/vars")
    backend = with_path(launch, machine, ".pyenv/shims")
    assert backend.python("import sys; print(sys.executable)") == f"{root}/versions/own/bin/python3\n"
    assert_closed(backend, attempts)


def test_read_paths_opens_more(launch, machine):
    *opened, closed = plant(machine, "go/src/a", "jdk/conf/b", "go/other")
    backend = Backend(launch({"SANDBOX_READ_PATHS": f"{machine.work}/go/src,{machine.work}/jdk"}))
    assert errors(backend, *opened) == [None, None]
    assert_closed(backend, [closed, f"os.listdir('{machine.work}/go')"])
