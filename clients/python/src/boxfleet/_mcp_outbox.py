"""The MCP server's outbox: its files saved for the user, and its images shown to the model."""

import asyncio
import tempfile
from pathlib import Path

from mcp import types

from . import _images
from ._log import log
from ._modes import Asyncio
from ._sources import encode
from ._tool_text import remarks
from ._turn import Collected, Turn
from .errors import BoxfleetError
from .results import FileInfo

MAX_NAMED = 100


class Outbox:
    def __init__(self, turn: Turn[Asyncio], output: Path | None) -> None:
        self._turn, self._output = turn, output
        self._fallback_dir: Path | None = None
        self._lock = asyncio.Lock()
        self.note = (
            f"To give files to the user, put them in {turn.outbox}/ and, once they are complete, "
            "call deliver. It moves them all out of the sandbox, and shows you the images among "
            "them. Copy a file there if you need it later."
        )

    async def deliver(self) -> types.CallToolResult:
        """Continues if it is cancelled, as the files may have left the sandbox by then."""
        return await asyncio.shield(self._deliver())

    async def wait_idle(self) -> None:
        """Waits for the deliveries in progress."""
        async with self._lock:
            pass

    async def _deliver(self) -> types.CallToolResult:
        async with self._lock:
            collected = await self._turn.collect()
            saved, problems = await self._save(collected)
        moved_to = collected.result.skipped_path
        problems += (f"{skip.name} was not delivered: {skip.reason}" for skip in collected.skipped)
        images, unseen = await _show(saved)
        lines = [*problems, *(f"The user has {path}" for path in saved.values()), *unseen]
        if len(lines) > MAX_NAMED:
            lines[MAX_NAMED:] = [f"[and {len(lines) - MAX_NAMED} more]"]
        if moved_to:
            lines.append(
                f"What was skipped is now in {moved_to}/. When it is ready, copy it to "
                f"{self._turn.outbox}/ and call deliver again."
            )
        text = "\n".join(lines) or f"There are no files in {self._turn.outbox}/."
        text = "\n".join([text, *remarks(collected.result.raw)])
        content: list[types.ContentBlock] = [types.TextContent(text=text), *images]
        return types.CallToolResult(content=content, is_error=bool(problems))

    async def _save(self, collected: Collected[Asyncio]) -> tuple[dict[FileInfo, Path], list[str]]:
        saved, problems = {}, []
        for file in collected:
            try:
                saved[file] = await self._save_with_fallback(collected, file)
            except (BoxfleetError, OSError) as error:
                copy = (
                    f"It is still in the blob store, as {file.blob}" if file.blob else "It is lost"
                )
                problems.append(
                    f"{file.name} left the sandbox, but was not saved: {error}. {copy}."
                )
                log.error("%s", problems[-1])
        return saved, problems

    async def _save_with_fallback(self, collected: Collected[Asyncio], file: FileInfo) -> Path:
        if self._output:
            try:
                return (await collected.save(self._output, [file]))[0]
            except (BoxfleetError, OSError) as error:
                log.warning("%s does not take %s: %s", self._output, file.name, error)
        if not self._fallback_dir:
            self._fallback_dir = Path(tempfile.mkdtemp(prefix="boxfleet-"))
            log.warning("files are saved in %s", self._fallback_dir)
        return (await collected.save(self._fallback_dir, [file]))[0]


def image_content(image: _images.Image) -> types.ImageContent:
    return types.ImageContent(data=encode(image.data), mime_type=image.mime)


async def _show(saved: dict[FileInfo, Path]) -> tuple[list[types.ImageContent], list[str]]:
    """The images for the model, and a remark on each that it does not get."""
    images, unseen, budget = [], [], _images.Budget()
    for file, path in saved.items():
        if file.media != "image":
            continue
        if not budget.has_room(file.size):
            unseen.append(f"[{file.name} is not shown: it is too large, or one of too many]")
            continue
        image = _images.parse(await asyncio.to_thread(path.read_bytes))
        if image and budget.take(image):
            images.append(image_content(image))
        else:
            unseen.append(f"[{file.name} is not shown: it is not {_images.REQUIREMENTS}]")
    return images, unseen
