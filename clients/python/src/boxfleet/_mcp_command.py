"""The command boxfleet-mcp."""

import argparse
import asyncio
import importlib.util
import logging
import os
import sys
import tempfile
from pathlib import Path

from . import __version__
from ._tools import DEFINITIONS, DELIVER
from .errors import BoxfleetError

TOOLS = [*DEFINITIONS, DELIVER]


def _tool_names(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= set(TOOLS):
        raise argparse.ArgumentTypeError(f"choose from {','.join(TOOLS)}")
    return names


def _writable_directory(text: str) -> Path:
    directory = Path(os.path.abspath(os.path.expanduser(text)))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise argparse.ArgumentTypeError(f"files cannot be saved in {directory}: {cause}") from None
    return directory


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="boxfleet-mcp",
        description="Serves a sandbox's tools to an MCP client, over standard input and output. "
        "It finds the fleet through BOXFLEET_URL and BOXFLEET_API_KEY, "
        "or BOXFLEET_BROKERS and BOXFLEET_BLOBS.",
        epilog="Example: boxfleet-mcp --session notes --output from-the-agent",
    )
    add = parser.add_argument
    add("-s", "--session", help="the session; default: a new one, which is deleted at exit")
    add("--tenant", help="its tenant")
    add("--profile", help="its kind of sandbox")
    add(
        "--tools",
        type=_tool_names,
        default=TOOLS,
        metavar="NAME,...",
        help="serve only these tools",
    )
    add(
        "--output",
        type=_writable_directory,
        metavar="DIR",
        help="for the outbox's files; default: a new directory",
    )
    add(
        "--replace-any-skill",
        action="store_true",
        help="let register replace skills that no model registered",
    )
    add("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main() -> None:
    options = _parser().parse_args()
    if not importlib.util.find_spec("mcp"):
        sys.exit("boxfleet-mcp: the MCP SDK is missing: pip install 'boxfleet[mcp]'")
    from ._mcp import serve

    logging.basicConfig(format="boxfleet-mcp: %(message)s")
    try:
        asyncio.run(serve(**vars(options)))
    except BoxfleetError as error:
        sys.exit(f"boxfleet-mcp: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
