"""Formats results as text for a model."""

from collections.abc import Callable, Iterator

from ._records import Json

# Less than a job's default, as every byte of it is paid for in each later request to the model.
OUTPUT_LIMIT = 30_000
CUT_MARK = b"\n[... cut ...]\n"
TOOLS_WITH_PARTIAL_OUTPUT = ("exec", "output", "code")
WORKSPACE_LOSSES = {
    "rolled_back": (
        "the sandbox was lost, and its files are back as they were last saved: the latest changes "
        "of an unfinished command or a background process may be missing"
    ),
    "reset": "the sandbox was lost, and all files in /workspace and /tmp with it",
}


class Excerpt:
    """The start and the end of a stream, within `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._is_truncated = False

    def add(self, text: str) -> None:
        data, room = text.encode(), self._half - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._is_truncated = self._is_truncated or len(tail) > self._half
        self._tail = tail[-self._half :]

    def __str__(self) -> str:
        mark = CUT_MARK if self._is_truncated else b""
        return (self._head + mark + self._tail).decode(errors="ignore")


def describe(tool: str, result: Json) -> str:
    """Remarks are in brackets, which sets them apart from the contents of files."""
    is_complete = result["status"] == "completed"
    formatter = _dropped if result.get("output_dropped") else _FORMATTERS[tool]
    lines = [*formatter(result)] if is_complete or tool in TOOLS_WITH_PARTIAL_OUTPUT else []
    if not is_complete:
        lines.append(f"Error: {result.get('error', {}).get('message', result['status'])}")
    return "\n".join([*lines, *remarks(result)])


def remarks(result: Json) -> list[str]:
    """What a model must know of any job's result: its warnings, and what the sandbox lost."""
    return [f"[{remark}]" for remark in _remarks(result)]


def losses(result: Json) -> Iterator[str]:
    if loss := WORKSPACE_LOSSES.get(result.get("sandbox_state", "")):
        yield loss
    if lost := result.get("processes_lost"):
        yield f"the sandbox was restarted, which ended: {', '.join(lost)}"


def _remarks(result: Json) -> Iterator[str]:
    yield from losses(result)
    if deactivated := result.get("deactivated"):
        yield f"these skills are no longer active: {', '.join(deactivated)}"
    if displaced := result.get("displaced_path"):
        yield f"the edited copy of a skill was moved to {displaced}"
    yield from result.get("warnings", ())


def _dropped(result: Json) -> Iterator[str]:
    yield "[this call has run before, and its output is no longer kept]"
    if result.get("exit_code"):
        yield f"[exit code {result['exit_code']}]"


def _streams(result: Json) -> Iterator[str]:
    for channel in ("stdout", "stderr"):
        if text := result.get(channel):
            if channel == "stderr":
                yield "[stderr]"
            yield text.removesuffix("\n")
        if result.get(f"{channel}_truncated") and (path := result.get(f"{channel}_path")):
            yield f"[{channel} was cut: all of it is in {path}]"
    if result.get("output_lossy"):
        yield (
            "[the output is not UTF-8, and each invalid byte is shown as \ufffd: if it is text, "
            "pipe it through `iconv -f ENCODING -t UTF-8`]"
        )


def _exec(result: Json) -> Iterator[str]:
    yield from _streams(result)
    if result.get("oom_killed"):
        yield "[killed for using too much memory]"
    elif result.get("signal") and result["status"] == "completed":
        yield f"[killed by signal {result['signal']}]"
    elif result.get("exit_code"):
        yield f"[exit code {result['exit_code']}]"
    elif result["ok"] and not (result["stdout"] or result["stderr"]):
        yield "[no output]"


def _code(result: Json) -> Iterator[str]:
    if result.get("context_reset"):
        yield "[the interpreter was restarted: the variables and imports of earlier cells are gone]"
    lines = [*_streams(result), *map(_cell_output, result.get("outputs", ()))]
    if exception := result.get("exception"):
        lines.append(exception["traceback"].removesuffix("\n"))
    excerpt = Excerpt(OUTPUT_LIMIT)
    excerpt.add("\n".join(lines))
    if text := str(excerpt):
        yield text
    elif result["ok"]:
        yield "[no output]"


def _cell_output(output: Json) -> str:
    for mime in ("text/markdown", "text/plain"):
        if mime in output:
            return str(output[mime])
    return f"[an output of the type {', '.join(output)}, which cannot be shown]"


def _start(result: Json) -> Iterator[str]:
    yield f"Started {result['name']} in the background."


def _output(result: Json) -> Iterator[str]:
    if dropped := result["dropped_bytes"]:
        yield f"[{dropped} bytes of output were dropped before they were read]"
    yield from _streams(result)
    if result["status"] != "completed":
        return
    if not (result["stdout"] or result["stderr"]):
        yield "[no new output]"
    if result.get("truncated"):
        yield "[there is more: call output again]"
    yield f"[{_process_state(result)}]"


def _stop(result: Json) -> Iterator[str]:
    yield f"{result['name']} is stopped."
    yield f"[{_process_state(result)}]"


def _process_state(result: Json) -> str:
    if result["running"]:
        return "still running"
    if result.get("oom_killed"):
        return "killed for using too much memory"
    if result.get("signal"):
        return f"killed by signal {result['signal']}"
    return f"exit code {result['exit_code']}"


def _read(result: Json) -> Iterator[str]:
    if "entries" in result:
        names = [entry["name"] + "/" * (entry["type"] == "folder") for entry in result["entries"]]
        yield from names or ["[the directory has no entries here]"]
    elif result.get("binary"):
        yield (
            f"[a binary file of {result['size']} bytes, or UTF-16 without a byte-order mark: "
            "look at it with a command]"
        )
        return
    else:
        yield result["content"].removesuffix("\n") if result["content"] else "[no lines]"
    if result.get("truncated_by") == "line":
        yield f"[this line is too long: it goes on at byte_offset {result['next_byte_offset']}]"
    yield from _more(result)


def _more(result: Json) -> Iterator[str]:
    if offset := result.get("next_offset"):
        yield f"[there is more: go on with offset {offset}]"


def _write(result: Json) -> Iterator[str]:
    yield f"Written. The file has {result['size']} bytes."


def _edit(result: Json) -> Iterator[str]:
    count = result["replaced"]
    yield f"Replaced {count} occurrence{'' if count == 1 else 's'}."


def _glob(result: Json) -> Iterator[str]:
    yield from result["matches"] or ["[no file matches]"]
    yield from _more(result)


def _grep(result: Json) -> Iterator[str]:
    lines = [
        f"{match['file']}:{match['line']}:{match['content']}{' [cut]' if match.get('cut') else ''}"
        for match in result["matches"]
    ]
    yield from lines or ["[no line matches]"]
    yield from _more(result)


def _activate(result: Json) -> Iterator[str]:
    name = result["skill_info"]["name"]
    yield f"The skill {name} is in {result['mount_path']}."
    yield f'To run commands in that directory, give exec "skill": "{name}".\n'
    yield result["instructions"]


def _register(result: Json) -> Iterator[str]:
    outcome = "is registered" if result["changed"] else "was already registered as it is"
    yield f"The skill {result['skill_info']['name']} {outcome}. Activate it to use it."


_FORMATTERS: dict[str, Callable[[Json], Iterator[str]]] = {
    "exec": _exec,
    "read": _read,
    "write": _write,
    "edit": _edit,
    "glob": _glob,
    "grep": _grep,
    "activate": _activate,
    "register": _register,
    "start": _start,
    "output": _output,
    "stop": _stop,
    "code": _code,
}
