"""Replays the jobs of branches.py on a model, in which a state is the ids that step.sh prints."""

from collections import defaultdict
from collections.abc import Iterator

from chaos.history import WRITE_FAILED, Job

State = tuple[str, ...]
EMPTY: State = ()


class Model:
    """A job whose outcome is unknown leaves several states possible."""

    def __init__(self) -> None:
        self.present: dict[str, set[State]] = defaultdict(lambda: {EMPTY})  # by session
        self.unsaved: dict[str, set[State]] = defaultdict(set)  # what a lost sandbox may leave
        self.snapshots: dict[str, set[State]] = {}  # by id or name

    def outcomes(self, job: Job, before: set[State]) -> set[State]:
        if job.kind == "step":
            return {(*state, job.id) for state in before}
        if job.kind == "restore":
            return self.snapshots[job.snapshot]
        return {EMPTY} if job.kind == "close" else before

    def apply(self, job: Job) -> Iterator[str]:
        before = self.present[job.session] | self.unsaved[job.session]
        after = self.outcomes(job, before)
        if job.get("status") == "rejected":
            return
        if job.get("status") != "completed" or job.get("exit_code") == WRITE_FAILED:
            self.present[job.session] = before | after
            if job.get("snapshot"):
                self.snapshots[job.get("snapshot")] = before | after
            return
        if job.kind == "step" and not job.get("output_dropped"):
            found = tuple(job.get("stdout").split())
            if job.get("exit_code"):
                yield f"snapshot damaged: {job.id} says {job.get('stderr')!r}"
            elif found not in after:
                yield f"wrong snapshot: {job.id} found {found[-5:]} in place of {max(after)[-5:]}"
            after = after if job.get("exit_code") else {found}
        self.present[job.session] = after
        self.unsaved[job.session] = set() if job.is_saved or job.kind == "close" else before
        if job.is_saved:
            self.snapshots[job.get("snapshot")] = after
        if job.kind == "save":
            self.snapshots[job.snapshot] = after


def check_branches(jobs: list[Job]) -> Iterator[str]:
    """`jobs` are of all such sessions."""
    model = Model()
    for job in sorted(jobs, key=lambda job: job.sent_at):
        yield from model.apply(job)
