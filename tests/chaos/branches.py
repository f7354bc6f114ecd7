"""Clients that save, fork, undo, purge and close. Each waits for one job before it sends the next,
in a pair of sessions of its own."""

import threading
import time
from random import Random

from chaos.history import Job

PAUSE_SEC = 0.3


class StoppedError(Exception):
    pass


class Brancher:
    def __init__(self, load, seed: float):
        self.load, self.random = load, Random(seed)
        self.sessions = [load.name_session("b") for _ in range(2)]
        self.names: list[str] = []  # those that may exist
        self.is_over = threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.is_over.set()
        self.thread.join()

    def _await(self, job: Job) -> Job:
        while not job.answer and not self.is_over.is_set():
            time.sleep(0.02)
        if self.is_over.wait(PAUSE_SEC):
            raise StoppedError
        return job

    def _do(self, session: str, kind: str, **attributes) -> Job:
        return self._await(self.load.send(session, kind, **attributes))

    def _name(self, session: str) -> str | None:
        self.names.append(f"{session}-{len(self.load.history.jobs[session])}")
        job = self._do(session, "save", snapshot=self.names[-1])
        return job.snapshot if job.is_saved else None

    def _undo(self, session: str) -> None:
        before = self._do(session, "step")
        self._do(session, "step")
        if before.is_saved:
            self._do(session, "restore", snapshot=before.get("snapshot"))
        self._do(session, self.random.choice(["step", "purge"]))

    def _fork(self, old: str, new: str) -> None:
        """Its source goes just before or after it, and collections run all the while."""
        step = self._do(old, "step")
        name = self._name(old) if self.random.random() < 0.6 else None
        if name:
            self._do(old, "close")
        if source := name or step.get("snapshot"):
            is_raced = self.random.random() < 0.3
            fork = self.load.send(new, "restore", snapshot=source, may_miss=is_raced)
            if not is_raced:
                self._await(fork)
        if name:
            self._do(old, "delete", snapshot=name)
            self.names.remove(name)
        else:
            self._do(old, "close")
        self._do(new, "step")

    def _run(self) -> None:
        try:
            while True:
                self._fork(*self.sessions)
                self.sessions.reverse()
                self._undo(self.sessions[0])
        except StoppedError:
            pass
