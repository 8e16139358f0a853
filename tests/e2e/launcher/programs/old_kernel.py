"""Executes its arguments as if on Linux 5.0: pidfd and every later system call give ENOSYS."""

import ctypes
import errno
import os
import struct
import sys

FIRST_NEW_CALL = 424  # pidfd_send_signal, on every architecture
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
RULES = [
    (0x20, 0, 0, 0),  # Load the call's number.
    (0x35, 0, 1, FIRST_NEW_CALL),  # If it is at least this,
    (0x06, 0, 0, 0x50000 | errno.ENOSYS),  # fail it,
    (0x06, 0, 0, 0x7FFF0000),  # else allow it.
]

rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in RULES))
program = struct.pack("HP", len(RULES), ctypes.addressof(rules))
libc = ctypes.CDLL(None, use_errno=True)
assert libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) == 0
assert libc.syscall(FIRST_NEW_CALL, -1, 0, 0, 0) == -1
assert ctypes.get_errno() == errno.ENOSYS
os.execv(sys.argv[1], sys.argv[1:])
