"""Which files a model can be shown. One unreadable image makes its API reject the request."""

import struct
from dataclasses import dataclass, field

MAX_BYTES = 3_750_000  # 5 MB as base64
MAX_SIDE = 8000
MAX_COUNT = 20  # in one answer to a model
MAX_TOTAL_BYTES = 15_000_000  # as base64, 20 of the 32 MB that a request to a model may have
JPEG_FRAMES = {0xC0, 0xC1, 0xC2}
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
SIGNATURE_BYTES = 12
REQUIREMENTS = f"a complete PNG, JPEG, GIF or WebP of up to {MAX_SIDE} pixels a side"


@dataclass(frozen=True)
class Image:
    """An image that models accept."""

    mime: str
    width: int
    height: int
    data: bytes = field(repr=False)


class Budget:
    """Counts the images of one answer to a model."""

    def __init__(self) -> None:
        self._count = self._bytes = 0

    def has_room(self, size: int) -> bool:
        return self._count < MAX_COUNT and size <= min(MAX_BYTES, MAX_TOTAL_BYTES - self._bytes)

    def take(self, image: Image) -> bool:
        """Counts the image if there is room for it."""
        if not self.has_room(len(image.data)):
            return False
        self._count += 1
        self._bytes += len(image.data)
        return True


def has_signature(head: bytes) -> bool:
    """Whether a file's first SIGNATURE_BYTES are those of one of the formats."""
    signatures = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
    return head.startswith(signatures) or head[:4] + head[8:12] == b"RIFFWEBP"


def parse(data: bytes) -> Image | None:
    """None unless the bytes meet the REQUIREMENTS."""
    for mime, read_size in _SIZE_READERS.items():
        try:
            sides = read_size(data)
        except struct.error:
            return None
        if sides:
            width, height = sides
            fits = 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE
            return Image(mime, width, height, data) if fits else None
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
            height, width = struct.unpack_from(">HH", data, at + 5)
            return (width, height) if b"\xff\xd9" in data[at:] else ()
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
