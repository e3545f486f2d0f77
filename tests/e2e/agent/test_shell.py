"""`shell` can name a program, which a session remembers."""

import pytest
from support.marks import needs
from support.pool import PYTHON
from support.wire import refusal

pytestmark = needs("bash")

# Started as `sh`, even bash says so.
WHICH = 'echo "${0##*/}"'


@pytest.mark.parametrize("shell", ["bash", "/bin/bash"])
def test_a_name_or_a_path_runs_the_string(box, shell):
    assert box.sh(f"words=(a b); echo ${{words[1]}}; {WHICH}", shell=shell) == "b\nbash\n"
    assert box.sh(WHICH) == box.sh(WHICH, shell=True) == "sh\n"


def test_the_program_gets_dash_c_and_the_string(box):
    box.write("bin/show", b'#!/bin/sh\nprintf "[%s]" "$@"\n', mode="755")
    assert box.sh("a 'b' $c", shell=f"{box.home}/bin/show") == "[-c][a 'b' $c]"
    assert box.sh("a", shell="show", env={"PATH": f"{box.home}/bin"}) == "[-c][a]"
    assert box.sh("print(6 * 7)", shell=PYTHON) == "42\n"


def test_a_string_too_long_for_one_argument_runs_in_that_shell(box):
    for fields in ({}, {"session": "main"}):
        assert box.sh(f": {'x' * 200_000}; echo ${{BASH_VERSION:+bash}}", shell="bash", **fields) == "bash\n"


def test_it_needs_a_string_cmd_and_a_name(box):
    assert box.sh("echo ok", shell="bash") == "ok\n"
    assert "shell" in box.exec(["true"], shell="bash").error(400)
    assert "shell" in box.exec("true", shell="").error(400)


def test_a_session_remembers_its_shell(box):
    box.sh("true", shell="bash", session="main")
    assert box.sh(WHICH, session="main") == box.sh(WHICH, session="main", shell=True) == "bash\n"
    assert box.sh(["echo", "argv"], session="main") == "argv\n"
    assert box.sh(WHICH, session="main") == "bash\n"
    assert box.sh(WHICH, session="other") == box.sh(WHICH) == "sh\n"
    assert box.sh(WHICH, session="main", shell="/bin/sh") == box.sh(WHICH, session="main") == "sh\n"


def test_an_activated_virtualenv_carries_over(box):
    box.sh([PYTHON, "-m", "venv", "--without-pip", "v"])
    box.sh("source v/bin/activate", shell="bash", session="main")
    shown = box.sh("[[ -n $VIRTUAL_ENV ]] && python -c 'import sys; print(sys.prefix)'", session="main")
    assert shown == f"{box.home}/v\n"
    assert box.sh("echo ${VIRTUAL_ENV-unset}", shell="bash", session="other") == "unset\n"


def test_a_missing_shell_cannot_start_and_is_not_remembered(box):
    missing = (400, "cannot_start", "ENOENT")
    assert refusal(box.exec("true", shell="no-such-shell")) == missing
    assert refusal(box.exec("true", shell="no-such-shell", session="main")) == missing
    assert box.sh(WHICH, session="main") == "sh\n"
    box.sh("export KEPT=1", shell="bash", session="main")
    assert refusal(box.exec("true", shell="/no/such/shell", session="main")) == missing
    assert box.sh(f"{WHICH}; echo $KEPT", session="main") == "bash\n1\n"
