"""Reads a history, and yields a sentence for each promise that was broken."""

import base64
from collections import Counter

from chaos.history import History


def check_marks(session, marks):
    """These hold at any moment, also while jobs are still running."""
    begun = Counter(mark.number for mark in marks if not mark.is_end)
    for number in sorted(n for n, count in begun.items() if count > 1):
        yield f"ran twice: {session}-{number}"
    latest = None
    for mark in marks:
        if not mark.is_end and latest and mark.number < latest.number:
            yield f"out of order: {session}-{mark.number} began after {session}-{latest.number}"
        if mark.is_end and (mark.number, mark.sandbox) != (latest.number, latest.sandbox):
            yield f"in two places: {session}-{mark.number} ended after {latest.number} began"
        latest = latest if mark.is_end else mark


def check_answer(job, begun, ended):
    answer = job.answer
    if answer is None:
        yield f"no answer: {job.id}"
        return
    if any(other != (answer["status"], answer.get("exit_code")) for other in job.later):
        yield f"answers differ: {job.id} was {answer['status']}, and then {job.later}"
    if answer["status"] not in ("completed", "lost"):
        yield f"not done: {job.id} is {answer['status']}: {answer['error']['message']}"
    elif job.kind == "exec" and answer["status"] == "completed":
        if job.number not in begun or job.number not in ended:
            yield f"completed with no mark: {job.id}"
        if answer["exit_code"] != job.exit_code:
            yield f"wrong exit code: {job.id} has {answer['exit_code']}"


def check_losses(jobs, kills):
    """Each killed sandbox excuses one lost job, and one workspace that is not whole."""

    def unexcused(is_loss):
        left = sorted(kills)
        for job in jobs:
            if not job.answer or not is_loss(job.answer):
                continue
            if left and left[0] <= job.answered_at:
                left.pop(0)
            else:
                yield job

    for job in unexcused(lambda answer: answer["status"] == "lost"):
        yield f"lost while its sandbox lived: {job.id}: {job.answer['error']['message']}"
    for job in unexcused(lambda answer: answer.get("sandbox_state") in ("rolled_back", "reset")):
        yield f"workspace lost while its sandbox lived: {job.id} is {job.answer['sandbox_state']}"


def check_workspace(jobs):
    """Unless a result says otherwise, each job finds what the last one left, and its skill."""
    last, inbox, outbox = "none", None, None  # None where it cannot be known
    for job in jobs:
        answer = job.answer or {}
        is_told = answer.get("status") == "completed" and not answer.get("output_dropped")
        if not is_told or answer.get("sandbox_state") in ("rolled_back", "reset"):
            last = inbox = outbox = None
        elif answer.get("sandbox_state") == "created" and last != "none":
            yield f"workspace lost untold: {job.id} says created"
        if not is_told:
            continue
        if job.kind == "exec" and answer["stdout"].count(" ") == 1:
            found, skill = answer["stdout"].split()
            if last is not None and found != last:
                yield f"workspace lost untold: {job.id} found {found} in place of {last}"
            if skill != "skill":
                yield f"skill missing: {job.id}"
            last, outbox = str(job.number), inbox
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


def check(history: History):
    for session, jobs in history.jobs.items():
        marks = history.marks.get(session, [])
        begun = {mark.number for mark in marks if not mark.is_end}
        ended = {mark.number for mark in marks if mark.is_end}
        yield from check_marks(session, marks)
        for job in jobs:
            yield from check_answer(job, begun, ended)
        yield from check_losses(jobs, history.kills.get(session, []))
        yield from check_workspace(jobs)
