"""Runs a program whose inotify watches, and its descendants', fail as they do at the limit."""

import ctypes
import errno
import os
import signal
import sys

ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000  # seccomp's actions

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
call = seccomp.seccomp_syscall_resolve_name(b"inotify_add_watch")
if seccomp.seccomp_rule_add(rules, FAIL_WITH | errno.ENOSPC, call, 0) or seccomp.seccomp_load(
    rules
):
    raise SystemExit("the seccomp filter could not be installed")
for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
