"""Finds out whether the interpreter can change a file before its next cell.

While it cannot, it is *dormant*: saves and hibernation take no notice of it. Whatever cannot be
found out counts as activity.
"""

import collections
import os
import re
import resource
import signal
import stat

State = collections.namedtuple("State", "is_dormant has_open_files")

FUTEX_CALL = {"x86_64": b"202", "aarch64": b"98", "riscv64": b"98"}.get(os.uname().machine)
SHARED_FILE_MAPPING = re.compile(rb" rw.s \S+ \S+ \d+ +/(?!dev/|memfd:|SYSV)")


def read(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, 65536), b""))
    finally:
        os.close(fd)


def waits_for_another_thread(thread):
    """True for a futex without a timeout, where the idle threads of a pool wait."""
    call = read("/proc/self/task/" + thread + "/syscall").split()
    return call[0] == FUTEX_CALL and call[4] == b"0x0"


def is_alive(pid):
    return read(b"/proc/" + pid + b"/stat").rpartition(b") ")[2][:1] != b"Z"


def has_descendants(threads):
    """Orphans pass to the parent, a subreaper, so its children are listed last."""
    lists = ["/proc/self/task/" + thread + "/children" for thread in threads]
    lists.append("/proc/{0}/task/{0}/children".format(os.getppid()))
    own_pid = os.getpid()
    return any(int(pid) != own_pid and is_alive(pid) for at in lists for pid in read(at).split())


def can_run():
    main = str(os.getpid())
    threads = os.listdir("/proc/self/task")
    others = [thread for thread in threads if thread != main]
    # Twice, as a thread may wake one that has been looked at, and then wait itself.
    return (
        not all(map(waits_for_another_thread, others + others[:-1]))
        or signal.getitimer(signal.ITIMER_REAL)[0] > 0
        or has_descendants(threads)
    )


def has_mappable_file():
    """Whether a regular file is open for reading and writing, as the mode of its link shows."""
    both = stat.S_IRUSR | stat.S_IWUSR
    for fd in os.listdir("/proc/self/fd"):
        path = "/proc/self/fd/" + fd
        if os.path.isfile(path) and os.lstat(path).st_mode & both == both:
            return True
    return False


def count_page_faults():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


class IdleCheck:
    """Writes to a mapped file cause no inotify event, but the first one causes a page fault. So
    the mappings, which take long to list, are looked at only after one."""

    def __init__(self):
        self.faults_without_mappings = None

    def check(self):
        try:
            return State(False, True) if can_run() else self.check_files()
        except (OSError, IndexError):
            return State(False, True)

    def check_files(self):
        faults = count_page_faults()
        if faults and faults == self.faults_without_mappings:  # gVisor counts none
            return State(True, False)
        if SHARED_FILE_MAPPING.search(read("/proc/self/maps")):
            return State(False, True)
        has_open_files = has_mappable_file()
        self.faults_without_mappings = count_page_faults()
        return State(True, has_open_files)
