"""Plays the daemons' part in each script's call."""

import hashlib
import itertools
import json
import subprocess

from harness.util import BUILD, ROOT, clean_env

SCRIPTS = sorted(path.stem for path in (ROOT / "coord/lua").glob("*.lua"))
LEASE_MS = 60_000
SESSION = "t:s"
PARTITION = "jobs:0"
DONE = '{"status":"completed","ok":true}'
SANDBOX = {"sandbox": "box", "guest_instance": "guest-1", "reach": "host", "profile": "default"}


def script_of_test(name):
    return max((s for s in SCRIPTS if name.startswith(f"test_{s}_")), key=len, default=None)


def owner_of(claim):
    return {"session": claim["session"], "fence": claim["fence"]}


def claims_of(entries):
    jobs = ((json.loads(e.job.body)["id"], e) for e in entries if e.kind == "job")
    return {
        name: {"session": entry.session, "fence": entry.fence, "id": name, "seq": entry.seq}
        for name, entry in jobs
    }


def held(claim, **fields):
    """A job as its worker describes it in `jobs`."""
    return {"id": claim["id"], "seq": claim["seq"], "attempts": 0} | fields


def describe(claim, record):
    """A job as its worker announces it."""
    names = ("type", "op", "class", "parallel", "process", "retry", "fingerprint")
    return held(claim, admitted="1", **{name: record[name] for name in names if name in record})


class Reply(dict):
    __getattr__ = dict.__getitem__


class Tool:
    """tests/coord/run_script.c"""

    def __init__(self, url):
        self.process = subprocess.Popen(
            [BUILD / "run_script", url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=clean_env(),
            text=True,
        )
        self.scripts = json.loads(self.process.stdout.readline())

    def run(self, script, daemon, args):
        request = {"script": script, "id": daemon, "args": args}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline(), object_hook=Reply)

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0


class Coord:
    def __init__(self, tool, redis):
        self.tool, self.redis = tool, redis
        self.ran, self.repeated = set(), set()
        self.epochs, self.backup = {}, ""  # what the daemons remember
        self.numbers = itertools.count(1)
        self.to_repeat = None

    def run(self, script, daemon="w1", /, **args):
        self.ran.add(script)
        if self.to_repeat and self.to_repeat[0] == script:
            (_, ignored), self.to_repeat = self.to_repeat, None
            self.repeated.add(script)
            self.run(script, daemon, **args)
            before = self.dump(ignored)
            reply = self.run(script, daemon, **args)
            assert self.dump(ignored) == before
            return reply
        reply = self.tool.run(script, daemon, args)
        assert reply.verdict != "error", reply.error
        return reply

    def lose_reply(self, script, ignoring=()):
        """The next call runs twice, and the second run must change nothing.

        `ignoring` names the keys and fields that it may change.
        """
        self.to_repeat = script, set(ignoring)

    def dump(self, ignored=()):
        read = {
            "string": self.redis.get,
            "hash": lambda key: {
                name: value
                for name, value in self.redis.hgetall(key).items()
                if name not in ignored
            },
            "list": lambda key: self.redis.lrange(key, 0, -1),
            "set": self.redis.smembers,
            "zset": lambda key: self.redis.zrange(key, 0, -1, withscores=True),
            "stream": self.redis.xrange,
        }
        keys = (key for key in self.redis.keys("bf:*") if key[3:] not in ignored)
        return {key: read[self.redis.type(key)](key) for key in keys}

    def now_ms(self):
        seconds, microseconds = self.redis.time()
        return seconds * 1000 + microseconds // 1000

    def session(self, name=SESSION):
        return Reply(self.redis.hgetall(f"bf:session:{name}"))

    def job(self, name):
        return Reply(self.redis.hgetall(f"bf:_job:t:{name}"))

    def error_of(self, name):
        return json.loads(self.job(name).outcome)["error"]["code"]

    def queue(self, name=SESSION):
        return self.redis.lrange(f"bf:_queue:{name}", 0, -1)

    def listed(self, name=SESSION):
        return self.redis.lrange(f"bf:_parallel:{name}", 0, -1)

    def inbox(self, scheduler="s1"):
        """Takes the (kind, ticket, data) of its messages, other than requests for placement."""
        entries = self.redis.xrange(f"bf:_inbox:{scheduler}")
        self.redis.xtrim(f"bf:_inbox:{scheduler}", maxlen=0, approximate=False)
        flat = [tuple(itertools.chain(*fields.items()))[:3] for _, fields in entries]
        return [message for message in flat if message[0] != "place"]

    def scheduler_heartbeat(self, name="s1", **more):
        args = {"epoch": self.epochs.get(name), "backup": self.backup, "lease_ms": LEASE_MS}
        reply = self.run("scheduler_heartbeat", name, **args | {"remember_sec": 3600} | more)
        self.epochs[name], self.backup = reply.epoch, reply.backup
        return reply

    def worker_heartbeat(self, name="w1", status=(), **more):
        usual = {"state": "ready", "profiles": "default", "reaches": "host", "capacity": 4}
        status = usual | {"beat_number": next(self.numbers), "grace_ms": LEASE_MS} | dict(status)
        args = {"boot": "boot", "epoch": self.epochs.get(name), "lease_ms": LEASE_MS}
        reply = self.run("worker_heartbeat", name, **args | {"status": status} | more)
        self.epochs[name] = reply.epoch
        return reply

    def join(self, name, **status):
        return self.worker_heartbeat(name, status, is_joining=True)

    def run_maintenance(self):
        """A heartbeat of a scheduler that has been in contact for a whole lease."""
        self.redis.hset("bf:scheduler:s1", "steady_since", 0)
        return self.scheduler_heartbeat()

    def begin_recovery(self):
        self.redis.flushall()
        self.scheduler_heartbeat()
        assert self.worker_heartbeat().verdict == "announce"

    def end_recovery(self):
        self.redis.hset("bf:meta", "recovery_at", 0)
        self.scheduler_heartbeat()

    def record(self, name, session=SESSION, body=None, **more):
        """Its ticket is its offset."""
        offset = more.get("offset") or next(self.numbers)
        body = json.dumps({"id": name} | (body or {}))
        return {
            "ticket": str(offset),
            "partition": PARTITION,
            "offset": offset,
            "hold_until": offset,
            "sent_ms": self.now_ms(),
            "job": f"{session.partition(':')[0]}:{name}",
            "fingerprint": hashlib.sha256(body.encode()).hexdigest(),
            "session": session,
            "type": "exec",
            "class": "run",
            "body": body,
        } | more

    def parallel(self, name, **more):
        return self.record(name, parallel=True, **more)

    def exclusive(self, name, **more):
        return self.record(
            name, **{"type": "session", "op": "hibernate", "class": "exclusive"} | more
        )

    def process_record(self, name, op, **more):
        kind = {"class": "request", "parallel": True, "retry": op in ("read", "list")}
        kind = {"process": "p"} | (kind if op != "start" else {})
        return self.record(name, type="process", op=op, **kind | more)

    def admit(self, *records, **more):
        """A string stands for a plain job of that id."""
        records = [self.record(r) if isinstance(r, str) else r for r in records]
        limits = {"session_max_jobs": 10_000, "session_max_bytes": 1 << 30, "dropped_ticket": 0}
        return self.run("admit", "s1", batch=next(self.numbers), records=records, **limits | more)

    def scan(self, **more):
        args = {"no_worker_ms": LEASE_MS, "turn_ms": LEASE_MS} | more
        return self.run("placement_scan", "s1", **args)

    def assign(self, session=SESSION, worker="w1", profile="default"):
        placement = {"session": session, "profile": profile, "worker": worker}
        return self.run("placement_apply", "s1", placements=[placement])

    def take(self, worker="w1", **more):
        return self.run("take", worker, **{"boot": "boot"} | more)

    def taken(self, worker="w1", **more):
        """The kind of each entry, and the id of its job if it has one."""
        return [
            (entry.kind, json.loads(entry.job.body)["id"]) if entry.job.body else entry.kind
            for entry in self.take(worker, **more).entries
        ]

    def claims(self, worker="w1", **more):
        """Takes jobs. Returns the arguments of each for fenced scripts, by its id."""
        return claims_of(self.take(worker, **more).entries)

    def start(self, name="a", session=SESSION, sandbox=None, **more):
        """Runs a session's first job on w1. Returns its arguments for fenced scripts."""
        self.admit(self.record(name, session, **more))
        self.assign(session)
        [entry] = self.take().entries
        claim = {"session": session, "fence": entry.fence, "id": name, "seq": entry.seq}
        if sandbox:
            self.update(claim, fields=sandbox, sent_to=sandbox["guest_instance"])
        return claim

    def update(self, claim, attempts=0, sent_to=None, **more):
        job = held(claim, attempts=attempts, sent_to=sent_to)
        return self.run("session_update", **owner_of(claim) | more, jobs=[job])

    def leave(self, claim, worker="w1", **more):
        return self.run("session_leave", worker, **owner_of(claim) | more).verdict

    def announce(self, claim, worker="w1", **more):
        """In a recovery."""
        args = owner_of(claim) | {"seq": claim["seq"], "epoch": self.epochs["w1"]}
        return self.run("session_announce", worker, **args | more)

    def finish(self, claim, worker="w1", **more):
        return self.run("finish", worker, **claim | {"status": "completed", "outcome": DONE} | more)

    def idle(self, name="a", session=SESSION, **more):
        """Returns the same for a session whose first job has ended."""
        claim = self.start(name, session, **more)
        self.finish(claim)
        return claim

    def release(self, offset=1_000_000, **more):
        args = {"partition": PARTITION, "offset": offset, "remember_bytes": 1 << 30} | more
        return self.run("release", "s1", **args)
