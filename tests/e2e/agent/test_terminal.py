"""Commands on a pseudo-terminal."""

import signal

from support import wait_until
from support.client import output_of
from support.marks import gvisor_lacks, needs
from support.steps import feed, finished, numbers

SIZE = {"rows": 24, "cols": 80}
CONTROL_KEYS = gvisor_lacks("Ctrl-C and Ctrl-D on terminals")

FULL_SCREEN = """
import curses

def main(screen):
    key = "none"
    while True:
        screen.clear()
        screen.addstr(2, 4, "size=%dx%d,key=%s;" % (*screen.getmaxyx(), key))
        key = screen.getkey()

try:
    curses.wrapper(main)
except KeyboardInterrupt:
    print("interrupted")
"""


def resize(box, name, **size):
    return box.post(f"/processes/{name}/resize", json=size)


@gvisor_lacks("/dev/tty")
def test_the_terminal_is_the_controlling_one(box):
    assert box.sh("echo tty > /dev/tty", pty=SIZE) == "tty\r\n"


def test_the_terminal_has_the_size_and_carries_all_three_streams(box):
    cmd = "test -t 0 -a -t 1 -a -t 2 && stty size; echo err >&2; read line; echo $line > /dev/stdout"
    result = box.run(cmd, pty={"rows": 31, "cols": 101}, stdin="typed\n")
    lines = sorted(result.stdout.split("\r\n"))  # The echo of the input can come at any point.
    assert (lines, result.stderr, result.exit_code) == (["", "31 101", "err", "typed", "typed"], "", 0)
    assert box.run("test -t 1").exit_code == 1


def test_no_output_is_lost_at_the_exit(box):
    for _ in range(20):
        assert box.sh("seq 3000", pty=SIZE).split("\r\n") == numbers(3000).split("\n")


@CONTROL_KEYS
def test_typed_input_is_echoed_and_ctrl_d_ends_it(box):
    with box.start("wc -l", id="term", pty=SIZE, stdin="one\n") as stream:
        feed(box, "term", b"two\r\x04").ok()
        assert stream.result().stdout == "one\r\ntwo\r\n2\r\n"


@CONTROL_KEYS
def test_eof_ends_the_input_of_a_terminal(box):
    with box.start("wc -l", id="term", pty=SIZE) as stream:
        feed(box, "term", b"one\n", eof=1).ok()
        assert stream.result().stdout == "one\r\n1\r\n"


@CONTROL_KEYS
def test_ctrl_c_interrupts(box):
    box.spawn(["sleep", "60"], id="term", pty=SIZE)
    feed(box, "term", b"\x03").ok()
    assert finished(box, "term")["signal"] == signal.SIGINT


@needs("python3")
@CONTROL_KEYS
def test_an_interactive_python(box):
    with box.start(["python3", "-i"], id="repl", pty=SIZE, env={"TERM": "dumb"}) as stream:

        def enter(keys, expected):
            stream.seen.clear()
            feed(box, "repl", keys).ok()
            stream.until(expected)

        stream.until(">>> ")
        enter("import os, time; 6 * 7\r", "42\r\n>>> ")
        enter("print('a' + 'sleep'); [time.sleep(0.05) for _ in range(2000)]\r", "asleep")
        enter("\x03", "KeyboardInterrupt\r\n>>> ")
        assert resize(box, "repl", rows=50, cols=132).ok() == {"cols": 132, "id": "repl", "rows": 50}
        enter("os.get_terminal_size()\r", "columns=132, lines=50)\r\n>>> ")
        feed(box, "repl", "exit(7)\r").ok()
        assert stream.result().exit_code == 7


@needs("python3")
@CONTROL_KEYS
def test_a_full_screen_program(server, box):
    def wait_for_its_read():
        # curses notices a resize only if the signal interrupts its read.
        wait_until(lambda: server.processes("curses")[0].state == "S", "the program to wait for a key")

    with box.start(["python3", "-c", FULL_SCREEN], id="ui", pty=SIZE, env={"TERM": "xterm"}) as stream:
        assert "\x1b[?1049h" in stream.until("size=24x80,key=none;")  # The alternate screen.
        feed(box, "ui", b"\x1bOA").ok()
        stream.until("size=24x80,key=KEY_UP;")
        wait_for_its_read()
        resize(box, "ui", rows=40, cols=120).ok()
        stream.until("size=40x120,key=KEY_RESIZE;")
        wait_for_its_read()
        feed(box, "ui", b"\x03").ok()
        assert stream.result().exit_code == 0
    assert "interrupted" in output_of(stream.seen).partition("\x1b[?1049l")[2]


def test_deleting_an_interactive_shell_ends_its_jobs_and_frees_the_terminal(server, box):
    box.sh("true")
    before = server.descriptors()
    box.spawn(["sh", "-i"], id="term", pty=SIZE, stdin="sleep 316 &\nsleep 316\n")
    wait_until(lambda: len(server.processes("sleep 316")) == 2, "both jobs")
    box.delete("/processes/term").ok()
    wait_until(lambda: not server.processes("sleep 316"), "the jobs to be killed")
    wait_until(lambda: server.descriptors() <= before, "the terminal to be closed")


def test_resize_needs_a_terminal_and_a_size(box):
    box.spawn("sleep 60", id="plain")
    box.spawn("sleep 60", id="term", pty=SIZE)
    box.run("true", id="ended", pty=SIZE)
    resize(box, "term", **SIZE).ok()
    for name, status in (("plain", 409), ("ended", 409), ("nobody", 404)):
        resize(box, name, **SIZE).error(status)
    for rows in (0, -1, 65536, "24"):
        assert "rows" in resize(box, "term", rows=rows, cols=80).error(400)
        assert "rows" in box.exec("true", pty={"rows": rows, "cols": 80}).error(400)
