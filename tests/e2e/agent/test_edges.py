"""Habits of terminals and of TCP that docs/api.md warns of."""

import socket

from support.steps import feed, finished, result_of, wait_for_output, wait_for_sleepers


def test_a_terminal_cuts_an_input_line(box):
    box.spawn("stty -echo; echo up; head -n1 | wc -c", id="term", pty={"rows": 24, "cols": 80})
    wait_for_output(box, "term", "up")
    feed(box, "term", b"x" * 5000 + b"\n").ok()
    assert result_of(box, "term").stdout.split() == ["up", "4096"]


def test_a_terminal_hangs_up_background_children(server, box):
    box.spawn("sleep 301 & setsid sleep 302 & read line", id="term", pty={"rows": 24, "cols": 80})
    wait_for_sleepers(server, 301, 302)
    feed(box, "term", b"\n").ok()
    finished(box, "term")
    wait_for_sleepers(server, 302)


def test_a_half_closed_client_counts_as_gone(server, box):
    with box.start("sleep 301") as stream:
        wait_for_sleepers(server, 301)
        stream.socket.shutdown(socket.SHUT_WR)
        wait_for_sleepers(server)
