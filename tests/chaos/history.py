"""What a run leaves for the checker."""

from dataclasses import dataclass, field


@dataclass
class Job:
    """`number` counts its session's jobs. A command prints that of the one before it."""

    session: str
    number: int
    kind: str  # exec, activate, put, collect or hibernate
    sent_at: float = 0.0
    answered_at: float = 0.0
    answer: dict | None = None  # the first
    later: list = field(default_factory=list)  # the statuses and exit codes of the others

    @property
    def id(self):
        return f"{self.session}-{self.number}"

    @property
    def exit_code(self):
        return self.number % 3


@dataclass
class Mark:
    """A line that a command appended to its session's file on the host, at its start or end."""

    is_end: bool
    number: int
    sandbox: str


@dataclass
class History:
    jobs: dict = field(default_factory=dict)  # each session's, in order
    marks: dict = field(default_factory=dict)
    kills: dict = field(default_factory=dict)  # when each session's sandboxes were killed


def read_marks(folder):
    def parse(line):
        kind, number, sandbox = line.split()
        return Mark(kind == "end", int(number), sandbox)

    return {path.name: [*map(parse, path.read_text().splitlines())] for path in folder.iterdir()}
