"""A guest that misbehaves, as the `attach` of a command profile: fake_guest.py FAULT LOG.

It says hello, notes that in LOG, and does FAULT when the first request comes. Whatever it does
without end stops when the worker hangs up, or after two minutes.
"""

import contextlib
import itertools
import json
import signal
import struct
import sys
import tarfile
import time
from pathlib import Path

HELLO, PING, PONG, OPEN, DATA, STDERR, END, CREDIT, CANCEL, REPLY, TUNNEL, SHUT = range(1, 13)
CHANNEL_VERSION = 4
MIB = 1 << 20
DOC = b"---\nname: fake\ndescription: d\n---\n"


def frame(kind, stream=0, payload=b"", length=None):
    payload = json.dumps(payload).encode() if isinstance(payload, dict) else payload
    return struct.pack(">IIB3x", length or len(payload), stream, kind) + payload


def send(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def flood(data, pause=0):
    while True:
        send(data)
        time.sleep(pause)


def receive(wanted=None):
    """The next frame of that type, as its stream and payload. Pings are answered."""
    while header := sys.stdin.buffer.read(12):
        length, stream, kind = struct.unpack(">IIB3x", header)
        payload = sys.stdin.buffer.read(length)
        if kind == PING:
            send(frame(PONG))
        if kind == wanted:
            return stream, payload
    sys.exit()


def entry(name, content=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    for key, value in ({"type": kind, "size": len(content)} | fields).items():
        setattr(info, key, value)
    return info.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % 512)


def send_stream(stream, parts):
    """Within its credit. Returns how many bytes that was."""
    credit, total = MIB, 0
    for part in parts:
        while credit < len(part):
            credit += int.from_bytes(receive(CREDIT)[1])
        send(frame(DATA, stream, part))
        credit, total = credit - len(part), total + len(part)
    return total


def tar(*entries, **claims):
    def answer(stream):
        total = send_stream(stream, [*entries, bytes(1024)])
        send(frame(REPLY, stream, {"entries": len(entries), "bytes": total} | claims))

    return answer


def endless_sparse_map():
    header = bytearray(entry("file", kind=tarfile.GNUTYPE_SPARSE))
    extent, more = b"%011o\0%011o\0" % (0, 1), b"\1"
    header[148:156], header[386:483] = b" " * 8, extent * 4 + more
    header[148:155] = b"%06o\0" % sum(header)
    block = extent * 21 + more + bytes(7)
    return itertools.chain([bytes(header)], itertools.repeat(block * 256))


def trickle(stream):
    send(frame(DATA, stream, entry("SKILL.md", size=MIB)))
    flood(frame(DATA, stream, b"x"), 0.05)


def hang_up_slowly(_):
    """Late enough for the worker to take the channel for a steady one."""
    time.sleep(2.1)
    sys.exit()


def unread_credit(stream):
    """Takes the credit for granted that the worker gives for each byte."""
    flood(frame(DATA, stream, b"x") * 10_000)


def lie(stream):
    """Says what no result may: outputs beyond the limit, and the worker's own fields."""
    sizes = {"kept": 4 * MIB, "total": -1}
    reply = {"kind": "finished", "exit_code": 1 << 40, "stdout": sizes, "stderr": sizes}
    reply |= {"tenant": "other", "id": "x"}
    send(frame(REPLY, stream, json.dumps(reply).encode() + b"\0" + b"\xff" * 8 * MIB))


def send_prepared_save(stream):
    """The test has put the change stream beside LOG."""
    send_stream(stream, [Path(sys.argv[2]).with_name("changes").read_bytes()])
    send(frame(REPLY, stream, {"capture": "prepared"}))


FAULTS = {
    "oversized_data": lambda s: send(frame(DATA, s, length=MIB)),
    "oversized_reply": lambda s: send(frame(REPLY, s, length=(1 << 32) - 1)),
    "intricate_reply": lambda s: send(frame(REPLY, s, b'{"a":[' + b"{}," * MIB + b"{}]}")),
    "unreadable_reply": lambda s: send(frame(REPLY, s, b"[")),
    "second_hello": lambda _: send(frame(HELLO, 0, {"version": CHANNEL_VERSION, "life": "other"})),
    "request": lambda s: send(frame(OPEN, s, {"op": "exec"})),
    "unopened_stream": lambda s: send(frame(REPLY, s + 1, {})),
    "unoffered_tunnel": lambda _: send(frame(TUNNEL, 1 << 31)),
    "unearned_credit": lambda s: send(frame(CREDIT, s, b"\0\0\0\1")),
    "endless_pongs": lambda _: flood(frame(PONG) * 10_000),
    "endless_nothing": lambda s: flood(frame(DATA, s) * 10_000),
    "endless_no_credit": lambda s: flood(frame(CREDIT, s, bytes(4)) * 10_000),
    "unread_credit": unread_credit,
    "lie": lie,
    "steer": lambda s: send(frame(REPLY, s, {"error": "elsewhere", "message": "m" * MIB})),
    "parent_path": tar(entry("../escaped", b"x")),
    "absolute_path": tar(entry("/escaped", b"x")),
    "link_out": tar(entry("SKILL.md", DOC), entry("up", kind=tarfile.SYMTYPE, linkname="..")),
    "device": tar(entry("SKILL.md", DOC), entry("null", kind=tarfile.CHRTYPE)),
    "huge_entry": tar(entry("SKILL.md", size=1 << 50)),
    "false_totals": tar(entry("SKILL.md", DOC), entries=2),
    "false_digest": tar(entry("SKILL.md", DOC), digest="sha256:" + "0" * 64, sha256="0" * 64),
    "endless_entries": lambda s: send_stream(s, (entry(str(n)) for n in itertools.count())),
    "endless_header": lambda s: send_stream(s, endless_sparse_map()),
    "endless_end": lambda s: send_stream(s, itertools.repeat(bytes(1 << 16))),
    "stall": lambda _: None,
    "trickle": trickle,
    "hang_up_slowly": hang_up_slowly,
    "prepared_save": send_prepared_save,
    "hang_up": None,  # as soon as it has behaved once
}


PROGRESS = bytes([13, 0, 0, 0, 0])  # a change that says nothing


def main(fault, log):
    signal.alarm(120)
    receive(HELLO)
    with open(log, "a") as greetings:
        is_first = greetings.tell() == 0
        print(time.monotonic(), file=greetings)
    send(frame(HELLO, 0, {"version": CHANNEL_VERSION, "life": "fake"}))
    spoils_saves = False
    while is_first or fault != "hang_up":
        is_first = False
        stream, request = receive(OPEN)
        is_save = b'"op":"save"' in request
        spoils_saves |= b"spoil" in request
        if is_save and not spoils_saves:
            send(frame(REPLY, stream, {"capture": "empty"}))
        elif is_save and fault == "trickle":
            flood(frame(DATA, stream, PROGRESS), 0.05)
        elif b'"behave' in request or b'"settle"' in request:
            send(frame(REPLY, stream, {"kind": "finished", "exit_code": 0, "stdout": {}}))
        else:
            FAULTS[fault](stream)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main(*sys.argv[1:3])
