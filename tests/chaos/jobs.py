"""The JSON of each kind of job. A session's name gives its tenant and its partition."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chaos.history import HEADER, Job
from harness.util import SKILL, b64

Fields = dict[str, Any]

COMMAND = (Path(__file__).parent / "job.sh").read_text()
PARALLEL_COMMAND = (Path(__file__).parent / "parallel.sh").read_text()
PROCESS = (Path(__file__).parent / "process.sh").read_text()
STEP = (Path(__file__).parent / "step.sh").read_text()
PADDING_BYTES = 64_000

# By the first letter of a session's name.
TENANTS = {"s": "default", "n": "default", "f": "flooding", "q": "quiet"}
TENANTS |= {"b": "branching", "r": "default"}
PROFILES = {"b": "branching", "r": "remote"}


def tenant_of(session: str) -> str:
    return TENANTS[session[0]]


def _exec(job: Job) -> Fields:
    env = {"session": job.session, "number": job.number, "code": job.exit_code, "ticks": job.ticks}
    env["journal"] = job.path or ""
    return {"type": "exec", "command": COMMAND, "env": env, "timeout_sec": 600}


def _retry(job: Job) -> Fields:
    command = f"echo first; sleep {job.ticks / 20}; echo second"
    return {"type": "exec", "command": command, "retry": True, "timeout_sec": 600}


def _new_skill(job: Job) -> Fields:
    text = f"---\nname: skill-{job.id}\ndescription: d\n---\n"
    return {"type": "register", "source": {"contents": {"SKILL.md": text}}}


def _file(op: str, **fields: Any) -> Fields:
    return {"type": "file", "op": op, "path": "notes", "timeout_sec": 600} | fields


def _process(job: Job, op: str, **fields: Any) -> Fields:
    return {"type": "process", "op": op, "name": f"p{job.process}"} | fields


def _attachment(op: str, **fields: Any) -> Fields:
    return {"type": "attachment", "op": op, "turn": "t"} | fields


FIELDS: dict[str, Callable[[Job], Fields]] = {
    "register": lambda job: {"type": "register", "source": SKILL},
    "new_skill": _new_skill,
    "activate": lambda job: {"type": "activate", "skill": "kept"},
    "exec": _exec,
    "retry": _retry,
    "parallel": lambda job: _exec(job) | {"command": PARALLEL_COMMAND, "retry": job.may_retry},
    "cancel": lambda job: {"type": "cancel", "target": f"{job.session}-{job.target}"},
    "verbose": lambda job: {"type": "exec", "command": "seq 400", "timeout_sec": 600},
    "put": lambda job: _attachment("put", files=[{"name": "file", "base64": b64(job.id)}]),
    "collect": lambda job: _attachment("collect"),
    "hibernate": lambda job: {"type": "session", "op": "hibernate"},
    "write": lambda job: _file("write", content=f"{HEADER}{job.number} "),
    "append": lambda job: _file("write", mode="append", content=f"{job.number} "),
    "edit": lambda job: _file("edit", old=HEADER, new=f"{HEADER}{job.number} "),
    "read": lambda job: _file("read"),
    "shared_append": lambda job: FIELDS["append"](job) | {"path": job.path},
    "shared_read": lambda job: _file("read", path=job.path),
    "journal": lambda job: _file("read", path=job.path),
    "step": lambda job: _exec(job) | {"command": STEP, "env": {"id": job.id}},
    "save": lambda job: {"type": "snapshot", "op": "save", "name": job.snapshot},
    "restore": lambda job: {"type": "snapshot", "op": "restore", "snapshot": job.snapshot},
    "delete": lambda job: {"type": "snapshot", "op": "delete", "snapshot": job.snapshot},
    "purge": lambda job: {"type": "snapshot", "op": "purge"},
    "close": lambda job: {"type": "session", "op": "close"},
    "start": lambda job: _process(
        job, "start", command=PROCESS, env={"session": job.session, "number": job.number}
    ),
    "input": lambda job: _process(job, "write", data=f"{job.number}\n"),
    "eof": lambda job: _process(job, "write", data=f"{job.number}\n", eof=True),
    "output": lambda job: _process(job, "read", wait_sec=1),
}


def encode(job: Job, is_padded: bool = False) -> str:
    fields: Fields = {"id": job.id, "session": job.session, "tenant": tenant_of(job.session)}
    fields |= FIELDS[job.kind](job)
    fields |= {"profile": PROFILES[job.session[0]]} if job.session[0] in PROFILES else {}
    fields |= {"parallel": True} if job.is_parallel else {}
    fields |= {"stream": True} if job.chunks is not None else {}
    fields |= {"stdin": "x" * PADDING_BYTES} if is_padded else {}
    return json.dumps(fields)
