"""Which bytes count as an image that a model takes."""

import base64

import pytest
from boxfleet._images import SIGNATURE_BYTES, has_signature, parse

from client.support import png

SAMPLES = [
    ("image/png", png(1, 1)),
    ("image/png", png(8000, 1)),
    ("image/gif", base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")),
    ("image/webp", base64.b64decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")),
    ("image/webp", base64.b64decode("UklGRiIAAABXRUJQVlA4IBYAAAAwAQCdASoBAAEADsD+JaQAA3AAAAAA")),
    (
        "image/jpeg",
        bytes.fromhex(
            f"ffd8 ffdb004300{'01' * 64} ffc0000b080001000101011100"
            f"ffc400140001{'00' * 16} ffc400141001{'00' * 16} ffda0008010100003f003f ffd9"
        ),
    ),
]


@pytest.mark.parametrize(("mime", "data"), SAMPLES, ids=[mime for mime, _ in SAMPLES])
def test_an_image_counts_only_when_it_is_whole(mime, data):
    assert parse(data).mime == mime and has_signature(data[:SIGNATURE_BYTES])
    assert not any(parse(data[:length]) for length in range(len(data)))


@pytest.mark.parametrize("sides", [(0, 1), (8001, 1), (1, 8001)])
def test_its_sides_must_be_ones_that_models_take(sides):
    assert parse(png(*sides)) is None
