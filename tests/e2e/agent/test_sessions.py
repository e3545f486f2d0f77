"""A session carries the directory and the exported variables from one command to the next."""

import pytest
from support.marks import pool_only
from support.steps import HOLD, finished, release

SHOW = 'echo "$PWD ${KEPT-unset}"'


@pytest.fixture
def state(box):
    """Starts the session `main`; gives what SHOW prints in it."""
    box.sh("mkdir app other; cd app; export KEPT=1", session="main")
    return f"{box.home}/app 1\n"


def test_the_state_reaches_only_the_same_session(box, state):
    assert box.sh(SHOW, session="main") == state
    assert box.sh(SHOW, session="second") == box.sh(SHOW) == f"{box.home} unset\n"
    assert box.sh(SHOW, session="main") == state


def test_unexported_and_unset_variables_are_gone(box, state):
    box.sh("LOCAL=1; unset KEPT HOME", session="main")
    assert box.sh("echo ${LOCAL-a} ${KEPT-b} ${HOME-c}", session="main") == "a b c\n"


def test_awkward_values_and_directories_survive(box):
    value, directory = "a 'b' \"c\" \\ $d `e`\nexport F=g\n\t€=\n", "it's a\n$dir €"
    setup = r"""mkdir "$D"; cd "$D"; export COPY="$V" EMPTY= RAW="$(printf '\377')" """
    box.sh(setup, session="main", env={"V": value, "D": directory})
    box.sh("true", session="main")
    shown = box.sh('printf "%s|" "$COPY" "${EMPTY-unset}" "${F-unset}" "$PWD"', session="main")
    assert shown == f"{value}||unset|{box.home}/{directory}|"
    assert box.sh('printf %s "$RAW" | od -An -tx1', session="main").split() == ["ff"]


def test_a_large_state_and_a_long_command(box):
    box.sh("export A=$(seq 20000) B=$(seq 20000)", session="main")
    long_command = f": {'x' * 300_000}\nexport C=done"
    box.sh(long_command, session="main")
    assert box.sh('echo "$A\n$B" | wc -l; echo $C', session="main") == "40000\ndone\n"


def test_the_request_overrides_the_session(box, state):
    shown = box.sh(SHOW, session="main", env={"KEPT": "2"}, cwd=f"{box.home}/other")
    assert shown == f"{box.home}/other 2\n"


def test_an_argv_command_reads_the_state_and_leaves_it(box, state):
    assert box.sh(["sh", "-c", f"{SHOW}; cd /; export KEPT=2"], session="main") == state
    assert box.sh(SHOW, session="main") == state


def test_output_status_and_stdin_are_the_commands_own(box):
    result = box.run("cat; echo err >&2; export KEPT=2; exit 9", session="main", stdin="in")
    assert (result.stdout, result.stderr, result.exit_code) == ("in", "err\n", 9)
    assert box.sh("echo $KEPT", session="main") == "2\n"


def test_no_input_wedges_a_session(box, state):
    for cmd, code in (("set -e; false", 1), ("echo 'unclosed", 2), ("exec true", 0), ("cat <<EOF", 0)):
        assert box.run(cmd, session="main").exit_code == code
        assert box.sh("echo ok", session="main") == "ok\n"
    assert box.sh(SHOW, session="main") == state


def test_the_state_is_saved_whatever_the_command_did_to_its_shell(box):
    hazards = ("exec >/dev/null 2>&1", "set -eu", "IFS=x", "pwd() { :; }", "sleep 60 &", "PATH=/nowhere")
    for number, hazard in enumerate(hazards):
        box.sh(f"{hazard}\ncd /usr; export KEPT={number}", session=f"s{number}")
        assert box.sh(SHOW, session=f"s{number}") == f"/usr {number}\n", hazard


@pytest.mark.parametrize("ending", ["kill -9 $$", "exec true", "trap 'echo mine' EXIT", "sleep 60"])
def test_a_command_that_does_not_end_normally_changes_nothing(box, state, ending):
    box.run(f"cd ../other; export KEPT=2; {ending}", session="main", timeout=0.5)
    assert box.sh(SHOW, session="main") == state


def test_a_session_recovers_from_losing_its_directory(box, state):
    box.files("delete", "app").ok()
    assert "app" in box.exec("true", session="main").error(400)
    assert box.sh("pwd", session="main") == f"{box.home}\n"


def test_sessions_work_with_the_other_options(box):
    count = "export N=$((N + 1))"
    box.exec(count, session="main", stream=False).ok()
    box.sh(count, session="main", pty={"rows": 24, "cols": 80})
    finished(box, box.spawn(count, session="main")["id"])
    for _ in range(2):  # The second is a replay.
        box.sh(count, session="main", id="once")
    assert box.sh("echo $N", session="main") == "4\n"


@pool_only
def test_each_sandbox_has_its_own_sessions(server, box, state):
    sibling = server.box()
    assert sibling.sh(SHOW, session="main") == f"{sibling.home} unset\n"
    assert box.sh(SHOW, session="main") == state


def test_a_command_that_ends_late_does_not_undo_later_ones(box, state):
    name = box.spawn(f"cd ..; {HOLD}", session="main")["id"]
    box.sh("cd ../other; export KEPT=2", session="main")
    release(box)
    assert finished(box, name)["exit_code"] == 0
    assert box.sh(SHOW, session="main") == f"{box.home}/other 2\n"


def test_a_requests_variables_are_for_that_command_alone(box):
    box.sh("export KEPT=session REPLACED=session", session="s")
    lent = {"SECRET": "request", "KEPT": "request", "REPLACED": "request"}
    assert box.sh("echo $SECRET $KEPT; export REPLACED=command", session="s", env=lent) == "request request\n"
    box.sh("true", session="s", pty={})
    assert (
        box.sh("echo ${SECRET-none} $KEPT $REPLACED ${TERM-none}", session="s")
        == "none session command none\n"
    )


@pytest.mark.parametrize(
    "habit",
    ["set -C", "set -eufaC", "alias command=false set=false", "command() { :; }", "IFS=/; PATH=/nowhere"],
)
def test_the_state_is_kept_whatever_the_command_does_to_its_shell(box, habit):
    result = box.run(f"cd /usr; export MODE=kept; {habit}", session="s")
    assert (result.exit_code, result.stderr) == (0, "")
    assert box.sh("echo $MODE $PWD", session="s") == "kept /usr\n"
