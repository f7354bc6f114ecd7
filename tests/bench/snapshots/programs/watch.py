"""A user's file watcher. It fails unless inotify reports a new file in the current directory."""

import ctypes
import os
import select

IN_CREATE = 0x100

libc = ctypes.CDLL(None, use_errno=True)
events = libc.inotify_init()
if events < 0 or libc.inotify_add_watch(events, b".", IN_CREATE) < 0:
    raise SystemExit(os.strerror(ctypes.get_errno()))
os.mknod("watched")
os.unlink("watched")
assert select.select([events], [], [], 10)[0] and b"watched" in os.read(events, 4096)
