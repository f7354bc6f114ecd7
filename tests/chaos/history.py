"""What a run leaves for the checker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Answer = dict[str, Any]

WRITE_FAILED = 99  # the exit code of job.sh if it cannot write to its workspace
UNNAMED = "unnamed"  # the sandbox in its marks if it cannot write to /dev/shm
FILE_KINDS = ("write", "append", "edit", "read")
BYPASSING_KINDS = ("input", "eof", "output")  # process jobs that bypass the session's queue
SHARED_KINDS = ("shared_append", "shared_read")  # parallel `file` jobs
MAX_BLACKOUT_SEC = 1  # from the time that `blackouts` has until Redis is flushed
JOBS_PER_SHARED_FILE = 500  # and for each journal

# The line that `write` starts a file with. Each `edit` inserts its number after it.
HEADER = "^ "


class Chunk(NamedTuple):
    seq: int
    channel: str
    data: str
    attempt: int = 1


@dataclass(slots=True)
class Job:
    """`number` counts its session's jobs. A command prints that of the one before it."""

    session: str
    number: int
    kind: str  # a key of chaos.jobs.FIELDS
    sent_at: float = 0.0
    answered_at: float = 0.0
    answer: Answer | None = None  # the first
    later: list[tuple[str, int | None]] = field(default_factory=list)  # statuses and exit codes
    ticks: int = 0  # how long its command runs, in twentieths of a second
    chunks: list[Chunk] | None = None  # if it is streamed, those that came before the answer
    process: int | None = None  # the number of the job that started the process it is about
    max_wait: float | None = None  # it must complete within this many seconds
    is_parallel: bool = False
    may_retry: bool = False  # for a parallel command
    is_to_cancel: bool = False  # the client cancels it at its first chunk
    target: int | None = None  # the number of the job that it cancels, or whose file it reads
    snapshot: str | None = None  # the id or name that it saves, restores or deletes
    may_miss: bool = False  # that snapshot is removed at the same time

    @property
    def id(self) -> str:
        return f"{self.session}-{self.number}"

    @property
    def exit_code(self) -> int:
        return self.number % 3

    @property
    def path(self) -> str | None:
        """The file that it adds its number to, or reads."""
        part = (self.number if self.target is None else self.target) // JOBS_PER_SHARED_FILE
        if self.kind in ("exec", "journal"):
            return f"journal-{part}"
        if self.kind in SHARED_KINDS:
            return f"shared-{part}"
        return "notes" if self.kind in FILE_KINDS else None

    @property
    def is_ordered(self) -> bool:
        return not self.is_parallel and self.kind not in (*BYPASSING_KINDS, "cancel")

    def may_end_between(self, first: "Job", last: "Job") -> bool:
        """Whether it may have ended after `first` began, and before `last` ended."""
        return self.answered_at >= first.sent_at and self.sent_at <= last.answered_at

    def get(self, key: str) -> Any:
        """A field of its answer, or None."""
        return (self.answer or {}).get(key)

    @property
    def error_code(self) -> str | None:
        return (self.get("error") or {}).get("code")

    @property
    def is_saved(self) -> bool:
        return self.get("status") == "completed" and self.get("saved") is True

    @property
    def lost_workspace(self) -> bool:
        return self.get("sandbox_state") in ("rolled_back", "reset")

    @property
    def is_told(self) -> bool:
        """Whether its result has all that the job was told about its sandbox."""
        has_result = self.get("status") in ("completed", "rejected", "cancelled")
        return has_result and not self.get("output_dropped")

    @property
    def may_hide_loss(self) -> bool:
        """Whether the report of a lost workspace went to this job, or may have."""
        return (self.is_ordered or self.is_parallel) and (self.lost_workspace or not self.is_told)


@dataclass(slots=True)
class Mark:
    """A line that a command appended to its session's file on the host, at its start or end."""

    is_end: bool
    number: int
    sandbox: str


@dataclass
class History:
    """All but `bad_disks` are by session."""

    jobs: dict[str, list[Job]] = field(default_factory=dict)  # in order
    marks: dict[str, list[Mark]] = field(default_factory=dict)
    kills: dict[str, list[float]] = field(default_factory=dict)  # when a sandbox was killed
    process_logs: dict[str, dict[int, list[str]]] = field(default_factory=dict)  # by process
    bad_disks: dict[str, float] = field(default_factory=dict)  # by worker, when its disk failed
    blackouts: dict[str, float] = field(default_factory=dict)  # when its node and Redis were lost

    def met_bad_disk(self, job: Job) -> bool:
        return job.answered_at >= self.bad_disks.get(job.get("worker"), float("inf"))

    def found_killed_sandbox(self, job: Job) -> bool:
        """Whether its session's sandbox was killed, and no job had got a new one since."""
        kills = [at for at in self.kills.get(job.session, []) if at <= job.answered_at]
        return bool(kills) and not any(
            other.get("sandbox_state") in ("created", "restored", "rolled_back", "reset")
            and other.sent_at > max(kills)
            and other.answered_at < job.answered_at
            for other in self.jobs[job.session]
        )

    def met_blackout(self, job: Job) -> bool:
        """A worker that is missing from a recovery may have had any session without an owner."""
        return job.error_code == "state_lost" and any(
            job.sent_at <= at + MAX_BLACKOUT_SEC and at <= job.answered_at
            for at in self.blackouts.values()
        )

    def read_marks(self, folder: Path) -> None:
        for session in self.jobs:
            self.marks[session] = [
                Mark(kind == "end", int(number), sandbox)
                for kind, number, sandbox in _read_rows(folder / session)
            ]
            logs = self.process_logs[session] = {}
            for number, entry in _read_rows(folder / f"{session}.processes"):
                logs.setdefault(int(number), []).append(entry)


def _read_rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []
