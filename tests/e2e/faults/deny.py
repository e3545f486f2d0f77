"""Usage: deny.py PROGRAM [ARGUMENT...]. Runs it without the system calls that gVisor lacks. x86-64 only."""

import ctypes
import errno
import os
import struct
import sys

LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
NUMBER, ARGUMENTS = 0, 16
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER = 22, 38, 2
RLIMIT_LOCKS, CLONE_PIDFD = 10, 0x1000

MISSING = {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "clone3": 435,
    "openat2": 437,
    "pidfd_getfd": 438,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}


def rule(number, error, *conditions):
    """Fails that call if every (argument, test, value) holds."""
    checks = [(NUMBER, IF_EQUAL, number), *((ARGUMENTS + 8 * n, *rest) for n, *rest in conditions)]
    code = [(RETURN, 0, 0, FAIL | error)]
    for offset, test, value in reversed(checks):
        code = [(LOAD, 0, 0, offset), (test, 0, len(code), value), *code]
    return code


def main():
    code = [step for number in MISSING.values() for step in rule(number, errno.ENOSYS)]
    code += rule(56, errno.EINVAL, (0, IF_ANY_BIT, CLONE_PIDFD))  # clone
    code += rule(160, errno.EPERM, (0, IF_EQUAL, RLIMIT_LOCKS))  # setrlimit
    code += rule(302, errno.EPERM, (1, IF_EQUAL, RLIMIT_LOCKS), (2, IF_ANY_BIT, 0xFFFFFFFF))  # prlimit64
    code.append((RETURN, 0, 0, ALLOW))
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    program = struct.pack("HP", len(code), ctypes.addressof(steps))
    prctl, number = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(PR_SET_NO_NEW_PRIVS, *map(number, (1, 0, 0, 0))) == 0
    assert prctl(PR_SET_SECCOMP, number(FILTER), program) == 0
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
