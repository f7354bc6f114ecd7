"""Replays a session's `file` jobs on a model of their file, and compares the results with it."""

from collections.abc import Iterator

from chaos.durability_checker import with_doubt
from chaos.history import FILE_KINDS, HEADER, Job

ABSENT = ""  # no job leaves the file empty


def expected_error(job: Job, content: str) -> str | None:
    if job.kind in ("read", "edit") and content == ABSENT:
        return "not_found"
    return "no_match" if job.kind == "edit" and HEADER not in content else None


def apply(job: Job, content: str) -> str:
    entry = f"{job.number} "
    return {
        "write": HEADER + entry,
        "append": content + entry,
        "edit": content.replace(HEADER, HEADER + entry),
        "read": content,
    }[job.kind]


def check_files(jobs: list[Job]) -> Iterator[str]:
    content: str | None = ABSENT  # None while it cannot be known
    for job, is_in_doubt in with_doubt(jobs):
        if is_in_doubt:
            content = None
        if not job.is_told or job.kind not in FILE_KINDS:
            continue

        if content is not None and job.error_code != expected_error(job, content):
            yield f"wrong file: {job.id} ({job.kind}) gave {job.error_code} on {content[-80:]!r}"
            content = None
        if job.error_code:
            continue
        if content is not None or job.kind == "write":
            content = apply(job, content or "")

        if job.kind == "read":
            found = job.get("content")
            if len(set(found.split())) < len(found.split()):
                yield f"written twice: {job.id} read {found[-200:]!r}"
            elif content is not None and found != content:
                yield f"wrong file: {job.id} read {found[-80:]!r} in place of {content[-80:]!r}"
            content = found or None
        elif content is not None and job.get("size") != len(content):
            yield f"wrong file: {job.id} left {job.get('size')} bytes in place of {len(content)}"
            content = None
