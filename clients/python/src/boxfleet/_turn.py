"""A turn's inbox and outbox."""

import base64
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ._blobs import temp_file
from ._connection import Scope, Scoped, rejection
from ._log import log
from ._modes import M, operation
from ._ordering import Access
from ._sources import Attachment, LocalPath, Uploader, Url
from .errors import BlobError, BoxfleetError
from .results import FileInfo, Transfer


async def _transfer(scope: Scope[Any], op: str, turn: str, **fields: Any) -> Transfer:
    result = await scope.run(Transfer, "attachment", op=op, turn=turn, **fields)
    if any(skipped.code == "unlisted" for skipped in result.skipped):
        whole, blobs = io.BytesIO(), scope.connection.blobs
        await scope.mode.offload(lambda: blobs.get(result.tenant, result.raw["result_blob"], whole))
        result = Transfer.from_json({**result.raw, **json.loads(whole.getvalue())})
    if result.skipped:
        first = result.skipped[0]
        message = "turn %s: %s skipped %d of the files, such as %r: %s"
        log.warning(message, turn, op, len(result.skipped), first.name, first.reason)
    return result


async def begin_turn(
    scope: Scope[M], name: str, attachments: Iterable[Attachment | LocalPath | Url], append: bool
) -> "Turn[M]":
    uploader = Uploader(scope)
    files = [file for each in attachments for file in await uploader.add_attachments(each)]
    return Turn(scope, name, await _transfer(scope, "put", name, files=files, append=append))


class Turn(Scoped[M]):
    """One exchange with the user. `note` tells a model of its `files` and its `outbox`."""

    def __init__(self, scope: Scope[M], name: str, result: Transfer) -> None:
        super().__init__(scope)
        self.name, self.result = name, result
        self.files, self.skipped = result.files, result.skipped
        self.inbox: str = result.raw["inbox"]
        self.outbox: str = result.raw["outbox"]
        self.note: str = result.raw["note"]

    def __repr__(self) -> str:
        return f"Turn({self.name!r})"

    @operation
    async def collect(
        self,
        *,
        max_files: int | None = None,
        max_file_bytes: int | None = None,
        max_total_bytes: int | None = None,
    ) -> "Collected[M]":
        """Takes every file out of the outbox, after this client's earlier tool calls have ended."""
        with self._scope.ordered(Access.EXPORT) as slot:
            await slot.wait(self._mode)
            result = await _transfer(
                self._scope,
                "collect",
                self.name,
                max_files=max_files,
                max_file_bytes=max_file_bytes,
                max_total_bytes=max_total_bytes,
            )
        return Collected(self._scope, result)


class Collected(Scoped[M]):
    """The files of an outbox. Large ones are in the blob store until they are read or saved."""

    def __init__(self, scope: Scope[M], result: Transfer) -> None:
        super().__init__(scope)
        self.result, self.files, self.skipped = result, result.files, result.skipped

    def __repr__(self) -> str:
        return f"Collected({[file.name for file in self.files]})"

    def __iter__(self) -> Iterator[FileInfo]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    @operation
    async def read(self, file: FileInfo | str) -> bytes:
        """The bytes of one of the files, or of the one that has this name."""
        found = self._named(file) if isinstance(file, str) else file
        content = io.BytesIO()
        await self._mode.offload(lambda: self._copy(found, content))
        return content.getvalue()

    @operation
    async def save(self, folder: LocalPath, files: Iterable[FileInfo] | None = None) -> list[Path]:
        """Writes the files, or those given, below `folder`, never outside. Returns their paths.

        If a file cannot be saved, the others still are, and an error is raised at the end.
        """
        chosen = self.files if files is None else tuple(files)
        return await self._mode.offload(lambda: self._save_all(chosen, Path(folder)))

    def _named(self, name: str) -> FileInfo:
        for file in self.files:
            if file.name == name:
                return file
        reasons = (skipped.reason for skipped in self.skipped if skipped.name == name)
        reason = next(reasons, "the outbox had no such file")
        raise rejection(self.result.raw, "not_found", f"{name!r} was not collected: {reason}")

    def _copy(self, file: FileInfo, target: IO[bytes]) -> None:
        if file.blob:
            self._scope.connection.blobs.get(self.result.tenant, file.blob, target, file.url)
        else:
            target.write(base64.b64decode(file.raw["base64"]))

    def _save_all(self, files: tuple[FileInfo, ...], folder: Path) -> list[Path]:
        folder.mkdir(parents=True, exist_ok=True)
        failures = []
        for file in files:
            try:
                self._save(file, folder.resolve())
            except (BoxfleetError, OSError, ValueError) as error:
                failures.append(f"{file.name!r} ({error})")
        if failures:
            raise BlobError(
                f"{len(failures)} of the files were not saved: {', '.join(failures[:5])}"
            )
        return [folder / file.name for file in files]

    def _save(self, file: FileInfo, root: Path) -> None:
        target = root / file.name
        parent = target.parent.resolve()
        if target.name == ".." or not parent.is_relative_to(root):
            raise BlobError(f"it would land outside {root}")
        parent.mkdir(parents=True, exist_ok=True)
        # The rename replaces a link of that name, where opening it would write through it.
        with temp_file(parent, ".boxfleet-") as (content, temp_path):
            self._copy(file, content)
            content.close()
            temp_path.replace(parent / target.name)
