"""The change streams of docs/channel.md, and a model of the trees that they describe.

A tree is a dict from names to nodes. It shares no code with the product.
"""

import copy
import dataclasses
import enum
import errno
import hashlib
import os
import stat
import struct

Kind = enum.IntEnum(
    "Kind",
    "END DIRECTORY SYMLINK FIFO HARDLINK ATTRIBUTES REMOVE COPY FILE DATA HOLE REUSE FILE_END"
    " PROGRESS WHITEOUT",
    start=0,
)
HAS_PATH = {kind for kind in Kind if Kind.END < kind <= Kind.FILE} | {Kind.WHITEOUT}
HAS_SOURCE = {Kind.SYMLINK, Kind.HARDLINK, Kind.COPY, Kind.FILE}
HAS_ATTRIBUTES = {Kind.DIRECTORY, Kind.SYMLINK, Kind.FIFO, Kind.ATTRIBUTES, Kind.FILE}
ATTRIBUTES = struct.Struct(">HqIQB")
OWNER = struct.Struct(">II")
HAS_OWNER = 1
MAX_PATH = 4000


@dataclasses.dataclass(frozen=True)
class Attributes:
    mode: int = 0o644
    mtime_ns: int = 0
    link_id: int = 0
    xattrs: tuple = ()  # of names and values
    owner: tuple = ()  # a user and a group, unless they are the default ones


@dataclasses.dataclass
class Change:
    kind: Kind
    path: str = ""
    source: str = ""
    attributes: Attributes = Attributes()
    length: int = 0
    digest: bytes = b""
    data: bytes = b""


def take_text(body):
    text, _, rest = body.partition(b"\0")
    return os.fsdecode(text), rest


def decode_attributes(body):
    mode, seconds, nanoseconds, link_id, flags = ATTRIBUTES.unpack_from(body)
    body, xattrs, owner = body[ATTRIBUTES.size :], [], ()
    if flags & HAS_OWNER:
        owner, body = OWNER.unpack_from(body), body[OWNER.size :]
    while body:
        name, body = take_text(body)
        end = 4 + int.from_bytes(body[:4])
        xattrs.append((name, body[4:end]))
        body = body[end:]
    return Attributes(mode, seconds * 10**9 + nanoseconds, link_id, tuple(xattrs), owner)


def decode_change(kind, body):
    change = Change(kind)
    if kind in HAS_PATH:
        change.path, body = take_text(body)
        assert len(os.fsencode(change.path)) <= MAX_PATH
    if kind in HAS_SOURCE:
        change.source, body = take_text(body)
    if kind in HAS_ATTRIBUTES:
        change.attributes = decode_attributes(body)
    if kind in (Kind.HOLE, Kind.REUSE):
        change.length, body = int.from_bytes(body[:8]), body[8:]
    if kind in (Kind.DATA, Kind.REUSE):
        change.digest, change.data = body[1 : 1 + body[0]], body[1 + body[0] :]
    return change


def decode(stream):
    """The changes of a whole stream, without END."""
    changes, at = [], 0
    while at < len(stream):
        kind, length = struct.unpack_from(">BI", stream, at)
        changes.append(decode_change(Kind(kind), stream[at + 5 : at + 5 + length]))
        at += 5 + length
    assert at == len(stream)
    assert not changes or changes.pop().kind == Kind.END
    return changes


def encode_change(change):
    kind, attributes, body = change.kind, change.attributes, b""
    if kind in HAS_PATH:
        body += os.fsencode(change.path) + b"\0"
    if kind in HAS_SOURCE:
        body += os.fsencode(change.source) + b"\0"
    if kind in HAS_ATTRIBUTES:
        time = divmod(attributes.mtime_ns, 10**9)
        body += ATTRIBUTES.pack(attributes.mode, *time, attributes.link_id, bool(attributes.owner))
        body += OWNER.pack(*attributes.owner) if attributes.owner else b""
        for name, value in attributes.xattrs:
            body += name.encode() + b"\0" + len(value).to_bytes(4) + value
    if kind in (Kind.HOLE, Kind.REUSE):
        body += change.length.to_bytes(8)
    if kind in (Kind.DATA, Kind.REUSE):
        body += bytes([len(change.digest)]) + change.digest + change.data
    return struct.pack(">BI", kind, len(body)) + body


def encode(changes):
    return b"".join(map(encode_change, [*changes, Change(Kind.END)]))


@dataclasses.dataclass
class Node:
    kind: Kind
    attributes: Attributes
    target: str = ""
    parts: tuple = ()  # of a file: the bytes of each chunk, and the length of each hole
    children: dict = dataclasses.field(default_factory=dict)

    @property
    def content(self):
        return b"".join(bytes(part) for part in self.parts)


def find(tree, path):
    node = Node(Kind.DIRECTORY, Attributes(), children=tree)
    for name in filter(None, path.split("/")):
        node = node.children[name]
    return node


def walk(tree):
    """Each path with its node, parents first."""
    pending = [(name, tree[name]) for name in sorted(tree, reverse=True)]
    while pending:
        path, node = pending.pop()
        yield path, node
        pending += [(f"{path}/{n}", node.children[n]) for n in sorted(node.children, reverse=True)]


def clone(tree):
    copied = {name: copy.copy(node) for name, node in tree.items()}
    pending = list(copied.values())
    while pending:
        node = pending.pop()
        node.children = {name: copy.copy(child) for name, child in node.children.items()}
        pending += node.children.values()
    return copied


def by_digest(parts):
    return {hashlib.sha256(part).digest(): part for part in parts if isinstance(part, bytes)}


def read_parts(changes, known, carried):
    for change in changes:
        if change.kind == Kind.FILE_END:
            return
        if change.kind == Kind.DATA:
            assert change.data
            carried |= by_digest([change.data])
            yield change.data
        elif change.kind == Kind.HOLE:
            assert change.length > 0
            yield change.length
        else:
            assert change.kind == Kind.REUSE
            part = known.get(change.digest) or carried[change.digest]
            assert len(part) == change.length
            yield part
    raise AssertionError("a file has no end")


def apply(base, changes):
    """The tree that a save's changes make of `base`. It is as strict as a worker may be."""
    tree, carried = clone(base), {}
    changes = (change for change in changes if change.kind != Kind.PROGRESS)
    for change in changes:
        parent_path, _, name = change.path.rpartition("/")
        parent = find(tree, parent_path)
        assert parent.kind == Kind.DIRECTORY
        old, node = parent.children.pop(name, None), Node(change.kind, change.attributes)
        if change.kind == Kind.REMOVE:
            continue
        if change.kind == Kind.ATTRIBUTES:
            node = dataclasses.replace(old, attributes=change.attributes)
        elif change.kind == Kind.COPY:
            node = clone({name: find(base, change.source)})[name]
        elif change.kind == Kind.HARDLINK:
            node = copy.copy(find(tree, change.source))
            assert node.kind == Kind.FILE and node.attributes.link_id
        elif change.kind == Kind.FILE:
            source = find(base, change.source) if change.source else node
            assert source.kind == Kind.FILE
            node.parts = tuple(read_parts(changes, by_digest(source.parts), carried))
        elif change.kind == Kind.DIRECTORY:
            node.children = old.children if old else {}
        else:
            node.target = change.source
        parent.children[name] = node
    return tree


def changes_of_node(path, node):
    yield Change(node.kind, path, node.target, node.attributes)
    for part in node.parts:
        if isinstance(part, int):
            yield Change(Kind.HOLE, length=part)
        else:
            yield Change(Kind.DATA, digest=hashlib.sha256(part).digest(), data=part)
    if node.kind == Kind.FILE:
        yield Change(Kind.FILE_END)


def unchanged_names(old, new, parent=""):
    """Yields the link_id and the path of each entry that has one, and is in both trees."""
    for name in old.keys() & new.keys():
        before, node = old[name], new[name]
        if node.kind == before.kind == Kind.DIRECTORY:
            yield from unchanged_names(before.children, node.children, f"{parent}{name}/")
        elif before == node and node.attributes.link_id:
            yield node.attributes.link_id, parent + name


def difference(old, new, parent="", first_names=None):
    """The changes of a restore from one tree to another."""
    first_names = dict(sorted(unchanged_names(old, new))) if first_names is None else first_names
    for name in sorted(old.keys() | new.keys()):
        path, before, node = parent + name, old.get(name), new.get(name)
        if before == node:
            continue
        link_id = node and node.attributes.link_id
        if before and not (node and node.kind == before.kind == Kind.DIRECTORY):
            yield Change(Kind.REMOVE, path)
        if link_id and first_names.setdefault(link_id, path) != path:
            yield Change(Kind.HARDLINK, path, first_names[link_id])
        elif node:
            yield from changes_of_node(path, node)
            children = before.children if before and node.kind == Kind.DIRECTORY else {}
            yield from difference(children, node.children, f"{path}/", first_names)


def read_file_parts(fd, size):
    at = 0
    while at < size:
        try:
            start = os.lseek(fd, at, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            yield size - at
            return
        yield start - at
        at = os.lseek(fd, start, os.SEEK_HOLE)
        yield os.pread(fd, at - start, start)


def read_node(parent, name, default_user=None):
    """Owners are read only with a `default_user`."""
    status = os.stat(name, dir_fd=parent, follow_symlinks=False)
    attributes = Attributes(stat.S_IMODE(status.st_mode), status.st_mtime_ns)
    owner = (status.st_uid, status.st_gid)
    if default_user and owner != (default_user, default_user):
        attributes = dataclasses.replace(attributes, owner=owner)
    if not stat.S_ISDIR(status.st_mode):
        attributes = dataclasses.replace(attributes, link_id=status.st_ino)
    if stat.S_ISLNK(status.st_mode):
        return Node(Kind.SYMLINK, attributes, os.readlink(name, dir_fd=parent))
    if stat.S_ISFIFO(status.st_mode):
        return Node(Kind.FIFO, attributes)
    if stat.S_ISSOCK(status.st_mode):
        return None
    fd = os.open(name, os.O_RDONLY, dir_fd=parent)
    try:
        names = sorted(name for name in os.listxattr(fd) if name.startswith("user."))
        xattrs = tuple((name, os.getxattr(fd, name)) for name in names)
        attributes = dataclasses.replace(attributes, xattrs=xattrs)
        if stat.S_ISREG(status.st_mode):
            return Node(Kind.FILE, attributes, parts=tuple(read_file_parts(fd, status.st_size)))
        nodes = {name: read_node(fd, name, default_user) for name in os.listdir(fd)}
        children = {name: node for name, node in nodes.items() if node}
        return Node(Kind.DIRECTORY, attributes, children=children)
    finally:
        os.close(fd)


def read_tree(top):
    """The tree that `workspace` and `tmp` in that directory are now."""
    return {name: read_node(None, top / name) for name in ("workspace", "tmp")}


def merge(image, changed):
    """The tree that a difference from `image` stands for."""
    tree = dict(image)
    for name, node in changed.items():
        if node.kind == Kind.WHITEOUT:
            del tree[name]
        else:
            below = image[name].children if name in image and node.kind == Kind.DIRECTORY else {}
            tree[name] = dataclasses.replace(node, children=merge(below, node.children))
    return tree


def describe(tree):
    """For comparing trees: each path below the roots, with what a restore must keep of it."""
    nodes = [(path, node) for path, node in walk(tree) if "/" in path]
    names = {}
    for path, node in nodes:
        names.setdefault(node.attributes.link_id or path, []).append(path)
    return {
        path: {
            "kind": node.kind.name,
            "mode": oct(node.attributes.mode),
            "mtime": path != "workspace/.boxfleet" and node.attributes.mtime_ns,
            "xattrs": node.attributes.xattrs,
            "owner": node.attributes.owner,
            "names": names[node.attributes.link_id or path],
            "content": node.target or hashlib.sha256(node.content).hexdigest(),
        }
        for path, node in nodes
    }
