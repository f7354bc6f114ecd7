"""Changes /workspace and /tmp at random, inside a sandbox; or as root, the folder after --as-root.

Each line of its input is a seed and a number of changes, which it echoes once they are made. It
keeps some files open or mapped from one line to the next.
"""

import contextlib
import ctypes
import mmap
import os
import random
import shutil
import sys

NAMES = [*"abcdef", "with space", "\udcff\n"]
SIZES = [0, 1, 100, 5000, 70_000, 300_000, 900_000]
RENAME_EXCHANGE, AT_FDCWD, AT_SYMLINK_FOLLOW = 2, -100, 0x400

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
rng = random.Random()
descriptors, mappings = [], []


def entries(root):
    found = []
    for parent, directories, files in os.walk(root):
        found += [os.path.join(parent, name) for name in directories + files]
    return sorted(found)


def pick(root, test=os.path.lexists):
    return rng.choice([path for path in entries(root) if test(path)])


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def is_directory(path):
    return os.path.isdir(path) and not os.path.islink(path)


def place(root):
    parent = rng.choice([root, *filter(is_directory, entries(root))])
    return os.path.join(parent, rng.choice(NAMES))


def clear(path):
    if is_directory(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    return path


def scribble(fd):
    os.pwrite(fd, rng.randbytes(rng.choice([1, 4000])), rng.randint(0, os.fstat(fd).st_size))


def create(root):
    with open(clear(place(root)), "wb") as file:
        file.write(rng.choice([rng.randbytes, bytes])(rng.choice(SIZES)))


def make_directory(root):
    os.makedirs(os.path.join(place(root), rng.choice(NAMES)))


def make_special(root):
    path = clear(place(root))
    os.symlink(f"to {rng.random()}", path) if rng.random() < 0.7 else os.mkfifo(path)


def overwrite(root):
    with open(pick(root, is_file), "r+b") as file:
        scribble(file.fileno())


def overwrite_and_keep_time(root):
    path = pick(root, is_file)
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(rng.randbytes(min(before.st_size, 9)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def insert_and_rename(root):
    path = pick(root, is_file)
    with open(path, "rb") as old, open(path + "~", "wb") as new:
        new.write(old.read(rng.randrange(400_000)) + rng.randbytes(50) + old.read())
    os.rename(path + "~", path)


def resize(root):
    os.truncate(pick(root, is_file), rng.choice([*SIZES, 3_000_000]))


def punch_hole(root):
    with open(pick(root, is_file), "r+b") as file:
        libc.fallocate(file.fileno(), 3, *(ctypes.c_long(rng.choice(SIZES)) for _ in "ab"))


def remove(root):
    clear(pick(root))


def rename(root):
    os.rename(pick(root), place(root))


def rename_directory(root):
    os.rename(pick(root, is_directory), place(root))


def swap(root):
    one, other = os.fsencode(pick(root)), os.fsencode(pick(root))
    libc.renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE)


def link(root):
    source = pick(root, lambda path: os.path.islink(path) or not os.path.isdir(path))
    os.link(source, place(root), follow_symlinks=False)


def write_through_a_passing_link(root):
    source, path = pick(root, is_file), place(root) + "~"
    os.mkdir(path) if (is_nested := rng.random() < 0.5) else None
    os.link(source, name := path + "/x" * is_nested)
    with open(name, "r+b") as file:
        scribble(file.fileno())
    clear(path)


def set_mode(root):
    path = pick(root, lambda path: not os.path.islink(path))
    locked = [0o000, 0o200, 0o300] if "--locks" in sys.argv else []
    os.chmod(path, rng.choice([0o700, 0o755, 0o1777, 0o750, 0o711, *locked]))


def set_owner(root):
    os.lchown(pick(root), *(rng.choice([0, 33, 1000]) for _ in "ug"))


def set_time(root):
    os.utime(pick(root), ns=(0, rng.randrange(10**18)), follow_symlinks=False)


def set_xattr(root):
    path, name = pick(root, lambda path: not os.path.islink(path)), f"user.{rng.choice('xy')}"
    os.setxattr(path, name, rng.randbytes(9)) if rng.random() < 0.7 else os.removexattr(path, name)


def keep_open(root):
    descriptors.append(os.open(pick(root, is_file), os.O_RDWR))


def keep_unnamed(root):
    descriptors.append(os.open(root, os.O_RDWR | os.O_TMPFILE, 0o644))


def name_kept(root):
    source = f"/proc/self/fd/{rng.choice(descriptors)}".encode()
    libc.linkat(AT_FDCWD, source, AT_FDCWD, os.fsencode(place(root)), AT_SYMLINK_FOLLOW)


def write_kept(_):
    scribble(rng.choice(descriptors))


def close_kept(_):
    rng.shuffle(descriptors)
    os.close(descriptors.pop())


def map_file(root):
    with open(pick(root, is_file), "r+b") as file:
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        mappings.append(libc.mmap(None, 1, protection, mmap.MAP_SHARED, file.fileno(), 0))


def write_mapped(_):
    """Through read(), which fails where a store would raise SIGBUS. A first byte stays within any
    file that has the page."""
    source, sink = os.pipe()
    os.write(sink, rng.randbytes(2))
    address = ctypes.c_void_p(rng.choice(mappings or [0]))
    libc.write(sink, address, 1)  # tmpfs sets no time for a page that was read first
    libc.read(source, address, 1)
    os.close(source)
    os.close(sink)


def unmap(root):
    write_mapped(root)
    rng.shuffle(mappings)
    libc.munmap(ctypes.c_void_p(mappings.pop()), 1)


CHANGES = [
    *[create] * 5,
    *[make_directory, rename, rename_directory, link, write_kept, write_mapped] * 2,
    *[make_special, overwrite, overwrite_and_keep_time, insert_and_rename, resize, punch_hole],
    *[remove, swap, write_through_a_passing_link, set_mode, set_time, set_xattr],
    *[keep_open, keep_unnamed, name_kept, close_kept, map_file, unmap],
]

if __name__ == "__main__":
    roots = [*["/workspace"] * 4, "/tmp"]
    if "--as-root" in sys.argv:
        roots = sys.argv[-1:]
        CHANGES += [set_owner, remove]
    for line in sys.stdin:
        seed, count = line.split()
        rng.seed(seed)
        for _ in range(int(count)):
            with contextlib.suppress(OSError, IndexError):  # it does not apply to this tree
                change = rng.choice(CHANGES)
                change(rng.choice(roots))
                print(change.__name__, file=sys.stderr)
        print(line, end="", flush=True)
