"""Starting a command: its arguments, environment, directory, input and status."""

import re
import signal

import pytest
from support import MIB
from support.client import Result
from support.marks import gvisor_lacks


def test_the_stream_is_start_output_exit(box):
    answer = box.exec("echo $$")
    assert answer.headers["Content-Type"] == "application/x-ndjson"
    assert answer.headers["Transfer-Encoding"] == "chunked"
    assert answer.headers["X-Accel-Buffering"] == "no"
    start, output, end = answer.events()
    assert start == {"event": "start", "id": "p-0", "pid": start["pid"]}
    assert output == {"data": f"{start['pid']}\n", "event": "stdout"}
    assert end.items() >= {"event": "exit", "exit_code": 0, "signal": None, "timed_out": False}.items()


def test_the_exit_event_tells_endings_apart(box):
    def ending(cmd, **fields):
        end = box.run(cmd, **fields).exit
        return end["exit_code"], end["signal"], end["timed_out"], end["reason"]

    assert ending("exit 137") == (137, None, False, "exited")
    assert ending("exit 255") == (255, None, False, "exited")
    assert ending("kill -9 $$") == (None, signal.SIGKILL, False, "signaled")
    assert ending("kill -TERM $$") == (None, signal.SIGTERM, False, "signaled")
    assert ending("sleep 60", timeout=0.05) == (None, signal.SIGKILL, True, "timeout")
    assert ending("sleep 60", timeout=0) == (None, signal.SIGKILL, True, "timeout")
    assert ending("true", timeout=1e18) == (0, None, False, "exited")


def test_duration_covers_the_run(box):
    assert 200 <= box.run("sleep 0.2").exit["duration_ms"] < 20_000
    assert 300 <= box.run("sleep 60", timeout=0.3).exit["duration_ms"] < 20_000


def test_a_string_goes_to_the_shell_and_an_array_does_not(box):
    assert box.sh("echo $((1 + 2)) | tr 3 x", shell=True) == "x\n"
    assert box.sh("") == ""
    words = ["$HOME", "a b", "", "*", "'\"", "two\nlines", "漢字"]
    assert box.sh(["printf", "[%s]", *words], shell=False) == "".join(f"[{word}]" for word in words)


def test_argv_is_looked_up_on_the_commands_own_path(box):
    box.write("first/tool", "not executable", mode="644")
    box.write("second/tool", "#!/bin/sh\necho found\n", mode="755")
    assert box.sh(["tool"], env={"PATH": f"/nowhere:{box.home}/first:{box.home}/second"}) == "found\n"
    assert box.sh(["./tool"], cwd="second") == "found\n"
    assert box.exec(["tool"]).error(400)
    assert box.exec(["true"], env={"PATH": "/nowhere"}).error(400)
    assert box.sh("echo builtin", env={"PATH": "/nowhere"}) == "builtin\n"


def test_a_command_that_cannot_start_says_why(box):
    box.write("plain", "#!/bin/sh\n", mode="644")
    assert box.exec(["no-such-tool"]).error(400).startswith("failed to spawn 'no-such-tool': No such file")
    assert box.exec(["./plain"]).error(400).startswith("failed to spawn './plain': Permission denied")
    assert re.search("no/such/dir.*No such file", box.exec("true", cwd="no/such/dir").error(400))
    assert re.search("plain.*Not a directory", box.exec("true", cwd="plain").error(400))
    assert "too long" in box.exec(["true", "x" * MIB]).error(400)
    assert box.run("no-such-tool").exit_code == 127


@pytest.mark.parametrize("size", [131_000, 131_072, 300 * 1024, 4 * MIB])
def test_a_shell_string_may_have_any_length_and_still_read_stdin(box, size):
    before, after = "wc -c <<'END'\n", "\nEND\ncat; ls /proc/$$/fd; exit 3"
    text = "x" * (size - len(before) - len(after))
    result = box.run(before + text + after, stdin="input\n")
    count, echoed, *descriptors = result.stdout.split()
    assert (int(count), echoed, result.exit_code) == (len(text) + 1, "input", 3)
    assert [d for d in descriptors if int(d) < 10] == ["0", "1", "2"]  # Shells keep their own from 10 up.


def test_arguments_and_environment_may_be_large(box):
    words = [f"{i:0100}" for i in range(5000)]
    assert box.sh(["echo", *words]).split() == words
    env = {f"V{i}": str(i) * 100_000 for i in range(5)}
    assert box.sh(["printenv", *env], env=env).split() == list(env.values())


def test_env_overrides_everything_and_takes_scalars(box):
    env = {"PORT": 8080, "RATE": 0.5, "ON": True, "OFF": False, "HOME": "/x", "EMPTY": "", "TEXT": "a=b é"}
    assert box.sh(["printenv", *env], env=env) == "8080\n0.5\ntrue\nfalse\n/x\n\na=b é\n"
    assert box.sh(["env"], env=env).count("HOME=") == 1
    assert box.sh("echo ${PORT-unset}") == "unset\n"
    assert box.sh("echo ${GONE-unset}", env={"GONE": None}) == "unset\n"


def test_cwd_is_the_home_or_starts_there(box):
    box.files("mkdir", "a b/c").ok()
    assert box.sh(["pwd"]) == f"{box.home}\n"
    assert box.sh(["pwd"], cwd="a b/c") == f"{box.home}/a b/c\n"
    assert box.sh(["pwd"], cwd="/usr") == "/usr\n"
    assert box.sh(["pwd"]) == f"{box.home}\n"


def test_stdin_is_written_and_closed(box):
    assert box.sh("cat") == ""
    assert box.sh("cat", stdin="") == ""
    assert box.sh("cat", stdin="é\0\n") == "é\0\n"
    # Far more than a pipe holds, so the server must read while it writes.
    large = "0123456789abcde\n" * (MIB // 2)
    assert box.sh("cat", stdin=large) == large
    assert box.sh("echo unread", stdin=large) == "unread\n"
    assert box.run("sleep 60", stdin=large, timeout=0.1).exit["timed_out"]


@gvisor_lacks("signal masks in /proc")
def test_a_command_starts_clean_whatever_the_server_inherited(start_server, mode):
    untidy = ["env", "--ignore-signal=HUP,QUIT,USR1", "--block-signal=USR2"]
    untidy += ["sh", "-c", 'exec "$@" 7</dev/null', "sh"]
    box = start_server(mode, wrapper=untidy).box()
    with box.start("sleep 60") as other:
        next(other)
        masks = box.sh(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).split()
        assert masks == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
        assert box.sh(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]  # 3 is the listing's own.
    pid, _, _, _, group, session, terminal = box.sh(["cat", "/proc/self/stat"]).split()[:7]
    assert (group, session, terminal) == (pid, pid, "0")


def test_signalling_its_own_group_harms_nobody_else(box):
    with box.start("echo up; sleep 0.3; echo done") as other:
        other.until("up")
        assert box.run("kill -TERM 0").exit["signal"] == signal.SIGTERM
        assert other.result().stdout == "up\ndone\n"


def test_a_connection_is_reused_after_a_stream(box):
    with box.raw() as connection:
        for number in range(3):
            body = f'{{"cmd":"exit {number}"}}'
            connection.send(box.head_bytes("POST", "/exec", headers={"Content-Length": len(body)})).send(body)
            result = Result(connection.answer().events())
            assert (result.start["id"], result.exit_code) == (f"p-{number}", number)


def test_a_tilde_in_cwd_is_the_home(box):
    box.sh("mkdir -p ~/sub")
    assert [box.sh("pwd", cwd=cwd) for cwd in ("~", "~/sub")] == [f"{box.home}\n", f"{box.home}/sub\n"]
