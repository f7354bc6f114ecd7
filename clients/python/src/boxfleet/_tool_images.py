"""The results of the tools that can show images: `read` and `code`."""

import base64
import binascii
from typing import Any

from . import _images, _tool_text
from ._connection import Scope
from ._files import Files
from ._messages import ToolResult
from .errors import JobError, TooLarge
from .results import Page, Result

CELL_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
CURE = "make a smaller PNG or JPEG of it with a command, and read that"


def may_be_image(page: Result) -> bool:
    """A short page of an image need not look binary."""
    has_suffix = page.raw.get("path", "").lower().endswith(_images.SUFFIXES)
    return "content" in page.raw and (has_suffix or bool(page.raw.get("binary")))


async def read_image(scope: Scope[Any], page: Result) -> ToolResult | None:
    """Reads the file of a page again, as an image. None if it is not one."""
    path = page.raw["path"]
    fields = {"encoding": "base64", "max_bytes": _images.SIGNATURE_BYTES, "parallel": True}
    try:
        head = await scope.run(Page, "file", op="read", path=path, **fields)
        if not _images.has_signature(base64.b64decode(head.content)):
            return None
        data = await Files.read_bytes(
            Files(scope), path, max_bytes=_images.MAX_BYTES, parallel=True
        )
    except TooLarge:
        image, text = (
            None,
            f"[an image of over {_images.MAX_BYTES} bytes, too large to show: {CURE}]",
        )
    except JobError as error:
        return ToolResult(_tool_text.describe("read", error.result.raw), True, error.result)
    else:
        image = _images.parse(data)
        text = _caption(image) if image else f"[not {_images.REQUIREMENTS}: {CURE}]"
    # The page's warning that the file is not UTF-8 would only mislead.
    warnings = [warning for warning in page.warnings if "UTF-8" not in warning]
    lines = [text, *_tool_text.remarks({**page.raw, "warnings": warnings})]
    return ToolResult("\n".join(lines), not image, page, (image,) if image else ())


def cell_result(result: Result) -> ToolResult:
    """Each image among a cell's outputs is shown, and has a caption in its place in the text."""
    images, outputs, budget = [], [], _images.Budget()
    for output in result.raw.get("outputs", ()):
        encoded = next((output[mime] for mime in CELL_IMAGE_TYPES if mime in output), None)
        if encoded is None:
            outputs.append(output)
            continue
        image = _decode(encoded)
        if image and budget.take(image):
            images.append(image)
            caption = _caption(image)
        elif image:
            caption = "[an image that is not shown: it is too large, or one of too many]"
        else:
            caption = f"[an image that is not shown: it is not {_images.REQUIREMENTS}]"
        outputs.append({"text/plain": caption})
    text = _tool_text.describe("code", {**result.raw, "outputs": outputs})
    return ToolResult(text, not result.ok, result, tuple(images))


def _decode(encoded: Any) -> _images.Image | None:
    """A cell can display anything under an image's type."""
    try:
        return _images.parse(base64.b64decode(encoded))
    except (binascii.Error, TypeError, ValueError):
        return None


def _caption(image: _images.Image) -> str:
    return f"[{image.mime}, {image.width} x {image.height} pixels]"
