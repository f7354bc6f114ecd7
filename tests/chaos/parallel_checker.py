"""Checks a session's parallel jobs, which keep every promise except that of order."""

from collections import Counter
from collections.abc import Iterator

from chaos.history import History, Job, Mark

KILL_DELAY_SEC = 1  # a kill's time is taken before the signal is sent


def check_output(job: Job) -> Iterator[str]:
    """A cancelled command has printed a prefix of what a completed one has."""
    if job.get("status") not in ("completed", "cancelled") or job.get("output_dropped"):
        return
    ticks = "".join(f"{job.number}.{tick}\n" for tick in range(job.ticks))
    for channel, whole in (("stdout", f"{job.id}\n"), ("stderr", ticks)):
        text = job.get(channel) or ""
        if text != whole if job.get("status") == "completed" else not whole.startswith(text):
            yield f"wrong output: {job.id} printed {text[-200:]!r} on {channel}"


def check_shared_files(jobs: list[Job], history: History) -> Iterator[str]:
    """A read finds each earlier entry once, unless a result reports a lost workspace."""
    losses = [job for job in jobs if job.may_hide_loss or history.met_bad_disk(job)]
    appends: dict[str, list[Job]] = {}
    for job in jobs:
        if job.kind == "shared_append":
            appends.setdefault(job.path, []).append(job)
    for read in (job for job in jobs if job.kind == "shared_read" and job.is_told):
        found = Counter((read.get("content") or "").split())
        if max(found.values(), default=0) > 1:
            yield f"written twice: {read.id} read {read.get('content')[-200:]!r}"
        for append in appends.get(read.path, ()):
            is_due = append.get("status") == "completed" and append.answered_at < read.sent_at
            if (
                is_due
                and str(append.number) not in found
                and not any(loss.may_end_between(append, read) for loss in losses)
            ):
                yield f"wrong file: {read.id} did not find the entry of {append.id}"


def met_killed_sandbox(job: Job, jobs: list[Job], kills: list[float]) -> bool:
    """Whether it was sent before any result had shown that a killed sandbox was replaced."""

    def replaced_at(kill: float) -> float:
        later = (other for other in jobs if other.sent_at > kill + KILL_DELAY_SEC)
        times = (other.answered_at for other in later if other.get("sandbox_state") == "reused")
        return min(times, default=float("inf"))

    return any(kill <= job.answered_at and job.sent_at <= replaced_at(kill) for kill in kills)


def check_losses(session: str, history: History) -> Iterator[str]:
    """A killed sandbox or a bad disk excuses all the parallel jobs that it may have had."""
    jobs, kills = history.jobs[session], history.kills.get(session, [])
    runs = Counter(mark.number for mark in history.marks.get(session, []) if not mark.is_end)
    on_bad_disk = [job for job in jobs if job.get("worker") in history.bad_disks]

    def is_excused(job: Job) -> bool:
        met_bad_disk = any(other.sent_at <= job.answered_at for other in on_bad_disk)
        return met_bad_disk or met_killed_sandbox(job, jobs, kills)

    for job in (job for job in jobs if job.is_parallel and job.answer):
        is_lost = job.get("status") == "lost"
        is_repeated = job.get("attempt") or (job.may_retry and runs[job.number] > 1)
        if job.get("attempt") and not job.may_retry:
            yield f"ran twice: {job.id} has attempt {job.get('attempt')}"
        elif job.may_retry and job.is_told and runs[job.number] > (job.get("attempt") or 1):
            yield f"ran twice: {job.id} does not report its {runs[job.number]} runs"
        elif not (is_lost or is_repeated or job.lost_workspace) or is_excused(job):
            continue
        elif is_lost:
            yield f"lost while its sandbox lived: {job.id}: {job.answer['error']['message']}"
        elif is_repeated:
            yield f"ran twice: {job.id}, while its sandbox lived"
        else:
            yield f"workspace lost while its sandbox lived: {job.id} is {job.get('sandbox_state')}"


def check_parallel(session: str, history: History) -> Iterator[str]:
    jobs = history.jobs[session]
    for job in jobs:
        if job.kind == "parallel":
            yield from check_output(job)
    yield from check_shared_files(jobs, history)
    yield from check_losses(session, history)


def running_at_each_start(marks: list[Mark]) -> Iterator[set[int]]:
    """The commands that ran when one began, with that one. Those that never ended do not count."""
    ended = {(mark.number, mark.sandbox) for mark in marks if mark.is_end}
    running: set[int] = set()
    for mark in (mark for mark in marks if (mark.number, mark.sandbox) in ended):
        if mark.is_end:
            running.discard(mark.number)
        else:
            running.add(mark.number)
            yield set(running)


def measure_overlap(history: History) -> tuple[int, int, int]:
    """How many parallel commands ran beside another, how many of them beside an ordered one, and
    the most commands that one session ran at once."""
    beside_any, beside_ordered, most = set(), set(), 0
    for session, marks in history.marks.items():
        jobs = history.jobs[session]
        for running in running_at_each_start(marks):
            parallel = {jobs[number].id for number in running if jobs[number].is_parallel}
            beside_any |= parallel if len(running) > 1 else set()
            beside_ordered |= parallel if len(running) > len(parallel) else set()
            most = max(most, len(running))
    return len(beside_any), len(beside_ordered), most
