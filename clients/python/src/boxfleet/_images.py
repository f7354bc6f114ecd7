"""Which files a model can be shown. One unreadable image makes its API reject the request."""

import struct

MAX_BYTES = 3_750_000  # 5 MB as base64
MAX_SIDE = 8000
JPEG_FRAMES = {0xC0, 0xC1, 0xC2}


def image_type(data: bytes) -> str | None:
    """The MIME type of a complete PNG, JPEG, GIF or WebP of a size that models accept."""
    for mime, read_size in _SIZE_READERS.items():
        try:
            sides = read_size(data)
        except struct.error:
            return None
        if sides:
            return mime if all(0 < side <= MAX_SIDE for side in sides) else None
    return None


def _png(data: bytes) -> tuple[int, ...]:
    if data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR") and b"IEND\xaeB`\x82" in data:
        return struct.unpack_from(">II", data, 16)
    return ()


def _gif(data: bytes) -> tuple[int, ...]:
    if data.startswith((b"GIF87a", b"GIF89a")) and data.endswith(b"\0;"):
        return struct.unpack_from("<HH", data, 6)
    return ()


def _jpeg(data: bytes) -> tuple[int, ...]:
    at = 2
    while data.startswith(b"\xff\xd8") and data.startswith(b"\xff", at):
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker in JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 5) if b"\xff\xd9" in data[at:] else ()
        at += 2 + length
    return ()


def _webp(data: bytes) -> tuple[int, ...]:
    if data[:4] + data[8:12] != b"RIFFWEBP" or _little(data[4:8]) + 8 > len(data):
        return ()
    match data[12:16]:
        case b"VP8 ":
            return _little(data[26:28]) & 0x3FFF, _little(data[28:30]) & 0x3FFF
        case b"VP8L":
            bits = _little(data[21:25])
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            return _little(data[24:27]) + 1, _little(data[27:30]) + 1
    return ()


def _little(data: bytes) -> int:
    return int.from_bytes(data, "little")


_SIZE_READERS = {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}
