"""Reads a history, and yields a sentence for each promise that was broken."""

import base64
from collections import Counter

from chaos.branch_checker import check_branches
from chaos.durability_checker import check_entries, check_repeats, with_doubt
from chaos.file_checker import check_files
from chaos.history import BYPASSING_KINDS, FILE_KINDS, UNNAMED, WRITE_FAILED, History
from chaos.parallel_checker import check_parallel
from chaos.process_checker import check_processes

# Whether such a rejection is right depends on earlier jobs, so other checks judge it.
REJECTIONS = dict.fromkeys(FILE_KINDS, ("not_found", "no_match"))
REJECTIONS |= dict.fromkeys(BYPASSING_KINDS, ("not_found", "process_closed"))
REJECTIONS |= dict.fromkeys(("shared_read", "journal", "delete"), ("not_found",))


def check_marks(session, marks, jobs):
    """Only ordered commands keep an order, but all run in the session's latest sandbox."""
    begun = Counter(mark.number for mark in marks if not mark.is_end)
    for number in sorted(n for n, count in begun.items() if count > 1 and not jobs[n].may_retry):
        yield f"ran twice: {session}-{number}"
    latest = None
    for mark in (mark for mark in marks if not jobs[mark.number].is_parallel):
        if not mark.is_end and latest and mark.number < latest.number:
            yield f"out of order: {session}-{mark.number} began after {session}-{latest.number}"
        if mark.is_end and (mark.number, mark.sandbox) != (latest.number, latest.sandbox):
            yield f"in two places: {session}-{mark.number} ended after {latest.number} began"
        latest = latest if mark.is_end else mark
    for mark in (mark for mark in marks if mark.sandbox != UNNAMED):
        if not mark.is_end:
            latest = mark
        elif mark.sandbox != latest.sandbox:
            yield f"in two places: {session}-{mark.number} ended in a replaced sandbox"


def may_fail(job, history):
    """A job may find no room on a bad disk, and `hibernate` a dead sandbox. No start may fail."""
    if job.error_code in REJECTIONS.get(job.kind, ()):
        return True
    if job.kind == "restore" and job.error_code == "not_found":
        return job.may_miss
    if job.error_code == "cancelled":
        return job.is_to_cancel
    if job.kind == "hibernate" and job.error_code == "sandbox_failed":
        return history.met_bad_disk(job) or history.found_killed_sandbox(job)
    return job.error_code == "disk_full" and history.met_bad_disk(job)


def check_answer(job, begun, ended, history):
    answer = job.answer
    if answer is None:
        yield f"no answer: {job.id}"
        return
    # Reading a process changes nothing, so it is done again once Redis has lost its result.
    first = answer["status"], answer.get("exit_code")
    may_differ = job.kind == "output" or job.session in history.blackouts
    if not may_differ and any(other != first for other in job.later):
        yield f"answers differ: {job.id} ({job.kind}) was {answer['status']}, and then {job.later}"
    if answer["status"] not in ("completed", "lost") and not may_fail(job, history):
        yield f"not done: {job.id} ({job.kind}) is {answer['status']}: {answer['error']['message']}"
    elif job.kind in ("exec", "parallel") and answer["status"] == "completed":
        if job.number not in begun or job.number not in ended:
            yield f"completed with no mark: {job.id}"
        excused = WRITE_FAILED if history.met_bad_disk(job) else job.exit_code
        if answer["exit_code"] not in (job.exit_code, excused):
            yield f"wrong exit code: {job.id} has {answer['exit_code']}"


def check_wait(job):
    """For the jobs that a fault sends to see that it harms no bystander."""
    if job.max_wait is None or not job.answer:
        return
    if (waited := job.answered_at - job.sent_at) > job.max_wait:
        yield f"starved: {job.id} waited {waited:.1f} s"
    if job.get("status") != "completed" or job.get("exit_code") == WRITE_FAILED:
        yield f"bystander harmed: {job.id} is {job.get('status')} on {job.get('worker')}"


def check_stream(job):
    """The chunks that came before the result add up to its output, or it says that they do not."""
    if job.chunks is None or job.get("status") not in ("completed", "cancelled"):
        return
    chunks = sorted(set(job.chunks))
    seqs = [chunk.seq for chunk in chunks]
    if len(set(seqs)) < len(seqs):
        yield f"chunks differ: {job.id} has two with one seq"
    elif job.get("stream_truncated") or job.get("output_dropped"):
        return
    elif seqs != list(range(len(seqs))):
        yield f"gap in stream: {job.id} has the chunks {seqs}"
    else:
        last_run = [chunk for chunk in chunks if chunk.attempt == (job.get("attempt") or 1)]
        for channel in ("stdout", "stderr"):
            text = "".join(chunk.data for chunk in last_run if chunk.channel == channel)
            if text != (job.get(channel) or ""):
                yield f"gap in stream: {job.id} streamed {text!r} of {job.get(channel)!r}"


def check_losses(jobs, kills, history):
    """Each killed sandbox excuses one lost or repeated job of the queue, any number that bypass
    it, and one workspace that is not whole. A bad disk excuses those of its sandboxes.
    parallel_checker.py has the losses of parallel jobs."""

    def unexcused(losses):
        left = sorted(kills)
        for job in losses:
            if left and left[0] <= job.answered_at:
                left.pop(0)
            else:
                yield job

    lost, damaged, was_on_bad_disk = [], [], False
    on_bad_disk = [j for j in jobs if j.is_parallel and j.get("worker") in history.bad_disks]
    previous = None  # the last ordered job that used the sandbox
    for job in (job for job in jobs if not job.is_parallel):
        is_excused = history.met_bad_disk(job) or history.met_blackout(job)
        if job.kind in BYPASSING_KINDS:
            is_excused |= any(kill <= job.answered_at for kill in kills)
        if not is_excused and (job.get("status") == "lost" or job.get("attempt")):
            lost.append(job)
        is_excused |= any(other.may_end_between(previous or jobs[0], job) for other in on_bad_disk)
        if not is_excused and not was_on_bad_disk and job.lost_workspace:
            damaged.append(job)
        if job.get("sandbox_state") and job.kind not in BYPASSING_KINDS:
            previous, was_on_bad_disk = job, job.get("worker") in history.bad_disks

    for job in unexcused(lost):
        if job.get("status") == "lost":
            yield f"lost while its sandbox lived: {job.id}: {job.answer['error']['message']}"
        else:
            yield f"ran twice: {job.id} has attempt {job.get('attempt')}"
    for job in unexcused(damaged):
        yield f"workspace lost while its sandbox lived: {job.id} is {job.answer['sandbox_state']}"


def check_workspace(jobs):
    """Each job finds its skill and what the last one left, unless that was unsaved and a result
    reports its loss."""
    last, inbox, outbox = "none", None, None  # None where it cannot be known
    has_workspace, has_skill = False, True
    for job, is_in_doubt in with_doubt(jobs):
        answer = job.answer or {}
        if is_in_doubt:
            last = inbox = outbox = None
        elif answer.get("sandbox_state") == "created" and has_workspace:
            yield f"workspace lost untold: {job.id} says created"
        if job.kind == "activate":
            has_skill = answer.get("status") == "completed"
        if not job.is_told or job.is_parallel or answer["status"] == "rejected":
            continue
        has_workspace |= job.kind == "exec" or "sandbox_state" in answer
        if job.kind == "exec" and answer["stdout"].count(" ") == 1:
            found, skill = answer["stdout"].split()
            if last is not None and found != last:
                yield f"workspace lost untold: {job.id} found {found} in place of {last}"
            if has_skill and skill != "skill":
                yield f"skill missing: {job.id}"
            last, outbox = str(job.number), inbox
            if answer["exit_code"] == WRITE_FAILED:
                last = inbox = outbox = None
        elif job.kind == "exec":
            yield f"wrong output: {job.id} printed {answer['stdout']!r}"
            last = inbox = outbox = None
        elif job.kind == "put":
            inbox, outbox = job.id, None
        elif job.kind == "collect":
            files = [base64.b64decode(file["base64"]).decode() for file in answer["files"]]
            if outbox is not None and files != [outbox]:
                yield f"attachment lost: {job.id} returned {files} in place of {outbox}"
            inbox = outbox = None


def with_reports_of_loss(jobs):
    """The jobs that are not parallel. Only one result reports a lost workspace, so before each
    ordered job come the parallel ones that may have got that report in its stead."""
    reports = [job for job in jobs if job.is_parallel and job.may_hide_loss]
    merged, previous = [], None
    for job in (job for job in jobs if not job.is_parallel):
        if job.is_ordered:
            merged += [other for other in reports if other.may_end_between(previous or job, job)]
            previous = job
        merged.append(job)
    return merged


def check(history: History):
    branching = []
    for session, jobs in history.jobs.items():
        marks = history.marks.get(session, [])
        begun = {mark.number for mark in marks if not mark.is_end}
        ended = {mark.number for mark in marks if mark.is_end}
        for job in jobs:
            yield from check_answer(job, begun, ended, history)
            yield from check_wait(job)
            yield from check_stream(job)
        yield from check_entries(jobs)
        if session.startswith("b"):
            branching += jobs
            continue
        if session in history.blackouts:
            yield from check_repeats(session, history)
            continue
        yield from check_marks(session, marks, jobs)
        yield from check_losses(jobs, history.kills.get(session, []), history)
        yield from check_parallel(session, history)
        in_order = with_reports_of_loss(jobs)
        yield from check_workspace(in_order)
        yield from check_files(in_order)
        yield from check_processes(jobs, history.process_logs.get(session, {}))
    yield from check_branches(branching)
