"""Seeded random histories of one session, with its invariants checked after each step."""

import json
from collections import Counter
from random import Random

import pytest

from coord.support import DONE, SANDBOX, SESSION, claims_of, describe, held

STEPS = 300
NO_SANDBOX = {"sandbox": "", "guest_instance": ""}


class Simulation:
    """Plays a scheduler and the worker w1, which acts only on what `take` has told it."""

    def __init__(self, coord, random):
        self.coord, self.random = coord, random
        self.records, self.ended = {}, {}  # by id
        self.results = Counter()  # by ticket
        self.owner, self.last_seq, self.claims = None, 0, {}  # the worker's memory
        self.finished, self.connection = set(), 0

    def new_record(self):
        coord, name = self.coord, f"j{len(self.records)}"
        process = {"process": self.random.choice("pq")}
        more = {"expires_ms": coord.now_ms() + 600_000} if self.random.random() < 0.2 else {}
        retry = {"retry": self.random.random() < 0.5}
        self.records[name] = self.random.choice(
            [
                coord.record(name, **retry, **more),
                coord.parallel(name, **retry, **more),
                coord.parallel(name, **retry, **more),
                coord.exclusive(name, **more),
                coord.process_record(name, "start", **process, **more),
                coord.process_record(name, "start", parallel=True, **process, **more),
                coord.process_record(name, "write", **process, **more),
                coord.process_record(name, "read", **process, **more),
            ]
        )
        return self.records[name]

    def jobs(self):
        """The hash of each job that had not ended at the last call."""
        names = [name for name in self.records if name not in self.ended]
        pipeline = self.coord.redis.pipeline()
        for name in names:
            pipeline.hgetall(f"bf:_job:t:{name}")
        jobs = dict(zip(names, pipeline.execute(), strict=True))
        self.ended |= {name: job["outcome"] for name, job in jobs.items() if job["state"] == "done"}
        return jobs

    def unfinished(self):
        return [name for name, job in self.jobs().items() if job["state"] != "done"]

    def admit(self):
        self.coord.admit(*[self.new_record() for _ in range(self.random.randint(1, 3))])

    def assign(self):
        if self.coord.scan().sessions:
            self.coord.assign()

    def take(self):
        reply = self.coord.take(connection=self.connection)
        for entry in (entry for entry in reply.entries if entry.kind in ("job", "session")):
            if not self.owner or self.owner["fence"] != entry.fence:
                self.forget()
                self.owner = {"session": SESSION, "fence": entry.fence}
            if entry.kind == "job" and entry.seq > self.last_seq:
                name = json.loads(entry.job.body)["id"]
                assert name not in self.finished and name not in self.claims
                self.claims[name] = claims_of([entry])[name]
            self.last_seq = max(self.last_seq, entry.seq)

    def lose_take(self):
        self.coord.take(connection=self.connection)
        self.connection += 1

    def forget(self):
        self.owner, self.last_seq, self.claims = None, 0, {}

    def finish(self):
        if self.claims:
            name = self.random.choice(list(self.claims))
            claim = self.claims.pop(name)
            verdicts = [self.coord.finish(claim).verdict for _ in range(2)]
            assert verdicts == ["ok", "not_running"]
            self.finished.add(name)

    def cancel(self):
        if names := self.unfinished():
            self.coord.run("job_cancel", job=f"t:{self.random.choice(names)}")

    def cancel_all(self):
        self.coord.admit(self.coord.record(f"c{next(self.coord.numbers)}", type="cancel"))

    def expire(self):
        for job in self.coord.redis.zrange("bf:_expiries", 0, 0):
            self.coord.redis.hset(f"bf:_job:{job}", "expires", 1)
            self.coord.redis.zadd("bf:_expiries", {job: 1})
        if self.random.random() < 0.5:
            self.coord.scheduler_heartbeat()

    def start_sandbox(self):
        if self.owner:
            self.coord.run("session_update", fields=SANDBOX, **self.owner)

    def leave(self):
        if self.owner:
            jobs = [held(c, sent_to=self.random.choice([None, "g"])) for c in self.claims.values()]
            args = {"fields": NO_SANDBOX, "jobs": jobs, "job_id": next(iter(self.claims), None)}
            if self.coord.leave(self.owner, **args) == "ok":
                self.forget()

    def restart_worker(self):
        self.coord.run("worker_leave", boot="boot")
        self.forget()
        self.check()
        if self.random.random() < 0.5:  # the sandbox dies too
            self.coord.redis.zadd("bf:orphans:host", {SESSION: 1}, xx=True)
            self.coord.run_maintenance()
        self.coord.join("w1")

    def drain_or_resume(self):
        self.coord.worker_heartbeat(status={"state": self.random.choice(["ready", "draining"])})

    def recover(self):
        """Redis has restarted with its data."""
        self.coord.redis.hset("bf:meta", "server", "0123")
        self.coord.run("check_server")
        self.coord.worker_heartbeat()
        if self.owner:
            jobs = [describe(c, self.records[name]) for name, c in self.claims.items()]
            reply = self.coord.announce(self.owner | {"seq": self.last_seq}, jobs=jobs)
            assert set(self.claims) <= set(reply.running or ())
        self.coord.worker_heartbeat()
        self.coord.end_recovery()
        self.coord.admit(*[self.records[name] for name in self.unfinished()])

    def check(self):
        coord, session, jobs = self.coord, self.coord.session(), self.jobs()
        self.results.update(ticket for kind, ticket, _ in coord.inbox() if kind == "result")
        queued = {name: job for name, job in jobs.items() if job["state"] == "queued"}
        running = {name: job for name, job in jobs.items() if job["state"] == "running"}
        assert int(session.get("queued", 0)) == len(queued)
        assert int(coord.redis.hget("bf:_tenant:t", "queued") or 0) == len(queued)
        assert int(session.get("queued_bytes", 0)) == sum(len(j["body"]) for j in queued.values())
        assert coord.queue() == [f"t:{name}" for name, j in queued.items() if "parallel" not in j]
        ordered = [name for name, job in running.items() if "parallel" not in job]
        assert ordered == ([session.job] if "job" in session else [])

        listed = [
            f"t:{name}"
            for name, job in (queued | running).items()
            if "parallel" in job or "process" in job or job["class"] == "exclusive"
        ]
        assert sorted(coord.listed()) == sorted(listed)
        assert int(session.get("listed", 0)) == len(listed)

        by_process = Counter(j.get("process") for j in running.values() if j.get("op") != "read")
        assert by_process["p"] <= 1 and by_process["q"] <= 1
        is_busy = any(job["class"] != "request" for job in running.values())
        if "worker" in session:
            assert (session.state == "busy") == is_busy
            assert session.state != "idle" or all(j["class"] == "request" for j in queued.values())
        elif session.get("state") != "orphaned":
            assert not running and (not queued or session.state == "waiting")

    def run_to_the_end(self):
        """With no new job to wake it, the session must get through all that it has."""
        if self.coord.redis.hget("bf:worker:w1", "state") != "ready":
            self.coord.worker_heartbeat()
        for _ in range(len(self.unfinished()) + 2):
            for step in (self.assign, self.take, self.finish, self.check):
                step()
        assert self.unfinished() == []


@pytest.mark.parametrize("seed", range(4))
def test_no_job_is_lost_repeated_stuck_or_miscounted(coord, seed):
    random = Random(seed)
    fleet = Simulation(coord, random)
    weights = {fleet.admit: 12, fleet.assign: 15, fleet.take: 25, fleet.finish: 25}
    weights |= {fleet.cancel: 4, fleet.expire: 3, fleet.lose_take: 3, fleet.start_sandbox: 5}
    weights |= {fleet.leave: 2, fleet.restart_worker: 2, fleet.drain_or_resume: 1}
    weights |= {fleet.recover: 1, fleet.cancel_all: 0.5, fleet.run_to_the_end: 2}
    for step in random.choices(list(weights), list(weights.values()), k=STEPS):
        step()
        fleet.check()
    fleet.run_to_the_end()

    assert {fleet.results[record["ticket"]] for record in fleet.records.values()} == {1}
    assert {name: coord.job(name).outcome for name in fleet.records} == fleet.ended
    assert fleet.finished == {name for name in fleet.ended if fleet.ended[name] == DONE} != set()
