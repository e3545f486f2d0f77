"""Limits on processes, descriptors, file size and memory."""

import pytest
from support import MIB, wait_until
from support.pool import PYTHON, attempt, processes_of


def holding(statements):
    """A command that runs the statements, says so, and stays."""
    lines = ["import mmap, os, signal, time", statements, "print('held', flush=True)", "signal.pause()"]
    return [PYTHON, "-I", "-S", "-c", "\n".join(lines)]


def anonymous(mib):
    return holding(f"held = b'x' * {mib * MIB}")


def entry(box, command, wait=0):
    return box.get(f"/processes/{command['id']}", params={"wait": wait}).ok()


def hold(box, argv):
    command = box.spawn(argv)
    with box.stream("GET", f"/processes/{command['id']}/output", params={"follow": 1}) as output:
        output.until("held")
    return command


def wait_for_a_sample(server):
    """Memory is sampled for the whole host at once, so another sandbox's kill proves a new sample."""
    assert server.box(max_mem_mb=16).run(anonymous(40), timeout=30).exit["reason"] == "out_of_memory"


@pytest.mark.parametrize(("settings", "processes"), [({}, "256"), ({"max_procs": 7}, "7")])
def test_rlimits_are_soft_and_hard(server, settings, processes):
    table = server.box(**settings).sh(["prlimit", "--raw", "--noheadings", "--output=RESOURCE,SOFT,HARD"])
    limits = {name: values for name, *values in map(str.split, table.splitlines())}
    expected = {"NPROC": processes, "NOFILE": "4096", "FSIZE": str(8 << 30), "CORE": "0", "AS": "unlimited"}
    assert {name: limits[name] for name in expected} == {
        name: [value] * 2 for name, value in expected.items()
    }


def test_a_file_cannot_grow_past_8_gib(box):
    grow = "open('sparse', 'w').truncate({})".format
    assert attempt(box, grow(8 << 30), grow((8 << 30) + 1)) == ["ok", "EFBIG"]


def test_max_procs_binds_commands_started_through_the_api(server):
    box = server.box(max_procs=32)
    answers = [box.post("/processes", json={"cmd": ["sleep", "600"]}) for _ in range(100)]
    assert [answer.status for answer in answers] == [200] * 32 + [400] * 68
    assert "failed to spawn 'sleep'" in answers[-1].error(400)
    assert len(processes_of(box)) == 32
    assert server.box().sh("echo neighbour") == "neighbour\n"
    box.delete(f"/processes/{answers[0].ok()['id']}").ok()
    assert box.sh(["echo", "room"]) == "room\n"


def test_a_sandbox_that_forks_without_end_is_bounded_and_can_be_deleted(server):
    box, neighbour = server.box(max_procs=20), server.box()
    forks = "while True:\n try: os.fork() or os.setsid()\n except OSError: time.sleep(0.01)"
    box.spawn(holding(forks))
    wait_until(lambda: len(processes_of(box)) == 20, "the limit to be reached")
    assert neighbour.sh("echo unharmed") == "unharmed\n"
    assert len(processes_of(box)) == 20
    box.delete("").ok()
    assert processes_of(box) == []


def test_the_memory_limit_covers_all_commands_together(server):
    box, neighbour = server.box(max_mem_mb=200), server.box(max_mem_mb=200)
    unharmed = hold(neighbour, anonymous(120))
    commands = [box.spawn(anonymous(120)) for _ in range(4)]

    def reasons():
        return [found["reason"] for command in commands if not (found := entry(box, command))["running"]]

    wait_until(lambda: len(reasons()) >= 3, "all but one command to be stopped")
    assert set(reasons()) == {"out_of_memory"}
    assert entry(neighbour, unharmed)["running"]
    assert box.sh("echo usable") == "usable\n"


def test_the_largest_command_is_killed_and_told_why(server):
    box = server.box(max_mem_mb=100)
    small = hold(box, anonymous(30))
    result = box.run(anonymous(90), timeout=30)
    assert (result.exit["reason"], result.exit["signal"], result.exit["timed_out"]) == (
        "out_of_memory",
        9,
        False,
    )
    assert "memory" in result.stderr and "100" in result.stderr
    wait_for_a_sample(server)
    assert entry(box, small)["running"]


def test_a_stray_process_over_the_limit_is_killed(server):
    box = server.box(max_mem_mb=50)
    box.sh(["sh", "-c", 'mkfifo go; (cat go; exec "$@") >/dev/null 2>&1 &', "sh", *anonymous(100)])
    assert processes_of(box)
    box.sh(": > go")
    wait_until(lambda: not processes_of(box), "the stray process to be killed")


def test_mapped_shared_memory_counts(server):
    shared = holding(f"held = mmap.mmap(-1, {100 * MIB})\nfor _ in range(100): held.write(b'x' * {MIB})")
    assert server.box(max_mem_mb=50).run(shared, timeout=30).exit["reason"] == "out_of_memory"


def test_pages_shared_by_forks_count_once(server):
    box = server.box(max_mem_mb=150)
    forked = hold(box, holding(f"held = b'x' * {80 * MIB}\nfor _ in range(4): os.fork() or signal.pause()"))
    wait_for_a_sample(server)
    assert entry(box, forked)["running"]
    assert len(processes_of(box)) == 5


def test_a_mapped_file_larger_than_the_limit_does_not_count(server, box, machine):
    if machine.sh("stat -f -c %T .") == "tmpfs\n":
        pytest.skip("the scratch folder is in memory, where a mapped file does count")
    box.sh("truncate -s 3G big")
    touch = "held = mmap.mmap(os.open('big', os.O_RDONLY), 0, prot=mmap.PROT_READ); held[::4096]"
    reader = hold(box, holding(touch))
    resident_kb = int(box.sh(f"awk '/^RssFile/ {{ print $2 }}' /proc/{reader['pid']}/status"))
    assert resident_kb > 2048 * 1024
    wait_for_a_sample(server)
    assert entry(box, reader)["running"]


def test_memory_in_an_unmapped_memfd_is_not_counted(server):
    box = server.box(max_mem_mb=30)
    hoard = f"held = os.memfd_create('hoard')\nfor _ in range(60): os.write(held, b'x' * {MIB})"
    command = hold(box, holding(hoard))
    wait_for_a_sample(server)
    assert entry(box, command)["running"]


def test_commands_are_the_kernels_first_choice_when_memory_runs_out(server, box):
    own = int(box.sh("cat /proc/self/oom_score_adj"))
    with open(f"/proc/{server.pid}/oom_score_adj") as servers:
        assert own > int(servers.read())
