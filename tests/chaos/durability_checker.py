"""Checks that what a result reports as saved is never lost, whatever later results report."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos.history import WRITE_FAILED, History, Job

# The kinds of job that change the workspace, apart from the parallel ones.
CHANGING_KINDS = ("activate", "exec", "put", "collect", "write", "append", "edit")
READING_KINDS = ("read", "shared_read", "journal")


def with_doubt(jobs: list[Job]) -> Iterator[tuple[Job, bool]]:
    """Yields each job, and whether the workspace may differ from what the jobs before it left. A
    lost sandbox is no excuse if their changes were saved."""
    is_saved = False
    for job in jobs:
        is_unknown = job.is_ordered and not job.is_told
        yield job, is_unknown or (not is_saved and (job.lost_workspace or not job.is_told))
        if is_unknown or (job.kind in CHANGING_KINDS and not job.error_code):
            is_saved = job.is_saved and not is_unknown


def precedes(write: Job, read: Job) -> bool:
    if write.is_ordered and read.is_ordered:
        return write.number < read.number
    return write.answered_at < read.sent_at


def check_entries(jobs: list[Job]) -> Iterator[str]:
    """Each of these jobs adds its number to a file, which only `write` empties."""
    saved: dict[str, list[Job]] = defaultdict(list)
    for job in (job for job in jobs if job.path):
        if job.kind == "write":
            saved[job.path].clear()
        if job.kind not in READING_KINDS:
            if job.is_saved and job.get("exit_code") != WRITE_FAILED:
                saved[job.path].append(job)
        elif job.is_told:
            found = Counter((job.get("content") or "").split())
            if job.kind == "journal" and max(found.values(), default=0) > 1:
                yield f"written twice: {job.id} read the entry {found.most_common(1)[0][0]}"
            for write in saved[job.path]:
                if precedes(write, job) and str(write.number) not in found:
                    yield f"saved write lost: {job.id} did not find the entry of {write.id}"


def check_repeats(session: str, history: History) -> Iterator[str]:
    """For a session that lost its node and Redis at once. Other jobs than these may run again."""
    runs = Counter(mark.number for mark in history.marks.get(session, []) if not mark.is_end)
    for job in history.jobs[session]:
        if job.is_saved and job.answered_at <= history.blackouts[session] and runs[job.number] > 1:
            yield f"saved job ran again: {job.id}"
