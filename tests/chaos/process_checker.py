"""Compares the results of a session's `process` jobs with what each process logged on the host."""

from collections import defaultdict
from collections.abc import Iterator

from chaos.history import Job

MAX_PROCESSES = 16  # beyond so many in a session, one that has ended may be removed


def has_new_sandbox(job: Job) -> bool:
    return job.get("sandbox_state") not in (None, "reused")


def until_next_sandbox(jobs: list[Job], start: Job) -> Iterator[Job]:
    """The jobs that may have ended after `start`, and not after the first ordered one that surely
    has a later sandbox. Process requests are left out."""
    last = None
    for job in jobs:
        if last and job.sent_at > last.answered_at:
            return
        if job.is_ordered and start.is_ordered:
            may_follow = follows = job.number > start.number
        else:
            may_follow, follows = job.answered_at >= start.sent_at, job.sent_at > start.answered_at
        if may_follow and job is not start and (job.is_parallel or (job.is_ordered and not last)):
            yield job
            if job.is_ordered and follows and has_new_sandbox(job):
                last = job


def end_was_reported(jobs: list[Job], start: Job) -> bool:
    return any(
        job.get("processes_lost") or job.may_hide_loss for job in until_next_sandbox(jobs, start)
    )


def may_be_forgotten(jobs: list[Job], start: Job, read: Job) -> bool:
    """It is not if its sandbox outlived the read, and had room for it."""
    starts, witness = 0, None
    for job in until_next_sandbox(jobs, start):
        if witness and (job.is_ordered or job.sent_at > witness.answered_at):
            continue
        starts += job.kind == "start"
        if not job.is_told or has_new_sandbox(job) or job.kind == "hibernate":
            return True
        if job.is_ordered and job.get("sandbox_state") and job.sent_at > read.answered_at:
            witness = job
    return not witness or starts >= MAX_PROCESSES


def check_process(jobs: list[Job], start: Job, others: list[Job], log: list[str]) -> Iterator[str]:
    writes = [job for job in others if job.kind != "output"]
    lines = [entry for entry in log if entry.isdigit()]
    if log.count("start") > 1:
        yield f"ran twice: {start.id}"
    elif len(set(lines)) < len(lines):
        yield f"written twice: the process of {start.id} got {lines}"
    elif lines != sorted(lines, key=int):
        yield f"out of order: the process of {start.id} got {lines}"
    if any(str(job.number) in lines for job in writes if job.get("status") == "rejected"):
        yield f"rejected but done: the process of {start.id} got {lines}"
    if start.get("status") != "completed" or not all(job.answer for job in others):
        return

    has_all = lines == [str(job.number) for job in writes]
    if not has_all and not end_was_reported(jobs, start):
        yield f"process lost untold: that of {start.id} logged {log}"
    elif str(writes[-1].number) in lines and not has_all:
        yield f"input lost: the process of {start.id} got {lines}"

    printed = "".join(f"{line}\n" for line in lines)
    for read in (job for job in others if job.kind == "output" and job.is_told):
        if read.error_code:
            if not may_be_forgotten(jobs, start, read):
                yield f"process lost untold: {read.id} did not find that of {start.id}"
            continue
        is_whole = read.get("exit_code") == 0 and not read.get("truncated")
        stdout = read.get("stdout")
        if stdout != printed if is_whole else not printed.startswith(stdout):
            yield f"wrong output: {read.id} read {stdout!r} of {printed!r}"


def check_processes(jobs: list[Job], logs: dict[int, list[str]]) -> Iterator[str]:
    by_process = defaultdict(list)
    for job in jobs:
        if job.process is not None:
            by_process[job.process].append(job)
    for number, (start, *others) in by_process.items():
        yield from check_process(jobs, start, others, logs.get(number, []))
