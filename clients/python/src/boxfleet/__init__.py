"""Run AI agents' commands in the sandboxes of a boxfleet. Start at `Fleet` or `AsyncFleet`."""

from . import errors, results
from ._files import Files
from ._fleet import AsyncFleet, Fleet, Tenant
from ._images import Image
from ._messages import ToolResult
from ._modes import Asyncio
from ._ports import Ports
from ._process import Process
from ._session import Session
from ._skills import Catalog
from ._snapshots import Snapshots
from ._sources import Attachment, Blob, Url
from ._stream import CodeStream, Stream
from ._tools import Tools
from ._turn import Collected, Turn
from ._watch import Watch
from .errors import BoxfleetError

__version__ = "0.1.0"

__all__ = [
    "AsyncFleet",
    "Asyncio",
    "Attachment",
    "Blob",
    "BoxfleetError",
    "Catalog",
    "CodeStream",
    "Collected",
    "Files",
    "Fleet",
    "Image",
    "Ports",
    "Process",
    "Session",
    "Snapshots",
    "Stream",
    "Tenant",
    "ToolResult",
    "Tools",
    "Turn",
    "Url",
    "Watch",
    "errors",
    "results",
]
