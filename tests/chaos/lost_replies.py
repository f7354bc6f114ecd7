"""Loses a reply to each Redis script, for an extra scheduler, an extra worker and the commands."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from random import Random

from chaos import floods, kafka_faults
from chaos.faults import Faults, holds_within
from chaos.redis_proxy import RedisProxy, read_scripts
from harness.gateway import Gateway
from harness.util import BUILD, PATIENCE, unique, wait_for

SCHEDULER, WORKER = "s3", "w4"
MAX_TRIES = 10
REWIND_SEC = 15
UNBLOCKED_TICKS = 13  # a stream of more chunks would wait for its scheduler
GC = ("gc", "--dry-run", "--attachment-retain-sec", "1")
LIST = {"type": "session", "op": "list", "limit": 1}

# No ordinary job makes a daemon run these. Each has a step of its own below.
RARE_SCRIPTS = {"hold", "rewind", "session_announce", "drain", "worker_leave", "scheduler_leave"}


def scripts_of_build() -> dict[str, bytes]:
    """From the sources that the build was made of, which may be another commit's."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    [sources] = re.findall(r"(?m)^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)$", cache)
    return read_scripts(Path(sources) / "coord/lua")


def run_command(faults: Faults, proxy: RedisProxy, *words: str) -> None:
    """A command that loses its connection says so, and an operator runs it again."""
    for _ in range(MAX_TRIES):
        done = faults.fleet.cli(*words, "--redis", proxy.url)
        if done.returncode == 0 or "has already ended" in done.stderr:
            return
        if not re.search("is not available|other collectors", done.stdout + done.stderr):
            break
    faults.violations.append(f"command failed: boxfleet {' '.join(words)}: {done.stderr.strip()}")


def leave_expired_record(faults: Faults) -> None:
    """gc asks Redis about such a session."""
    record = {"format": 2, "session": "s", "expires_ms": 1, "fields": {"skills": ""}}
    written = faults.fleet.folder / "expired.json"
    written.write_text(json.dumps(record))
    path = faults.fleet.blobs / f"expired/sessions/{hashlib.sha256(b's').hexdigest()}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    written.rename(path)


def close_new_session(faults: Faults) -> None:
    """A worker with a quota tells Redis of the garbage, and the list is a script of its own.

    The session is not in the history.
    """
    common = {"session": unique("e")}
    for job in (
        {"type": "exec", "command": "touch file"},
        LIST,
        {"type": "session", "op": "close"},
    ):
        faults.load.produce("e0", json.dumps({"id": unique("j")} | common | job))


def run_new_session(faults: Faults, partition: int) -> str:
    """The extra worker is likely to get it, as it has the fewest. Returns its name."""
    load = faults.load
    session = load.open_session("n", partition)
    for kind in ("new_skill", "put", "exec", "collect", "write", "append", "edit", "read"):
        load.send(session, kind)
    load.send(session, "verbose")
    load.send(session, "exec", is_streamed=True, ticks=2)
    for _ in range(2):
        load.send_parallel(session, 2, is_streamed=True)
    last = load.send(session, "hibernate")
    holds_within(faults.patience, lambda: last.answer)
    return session


def run_gc(faults: Faults, proxy: RedisProxy) -> None:
    leave_expired_record(faults)
    for tenant in ("expired", "default"):
        run_command(faults, proxy, *GC, "--tenant", tenant)


def run_commands(faults: Faults, proxy: RedisProxy, session: str) -> None:
    for words in (
        ("session", "list"),
        ("session", "kill", session),
        ("job", "show", f"{session}-0"),
        ("job", "cancel", f"{session}-0"),
        ("tenant", "suspend", "unused"),
        ("tenant", "resume", "unused"),
        ("doctor", "redis"),
    ):
        run_command(faults, proxy, *words)
    run_gc(faults, proxy)


def use_gateway(faults: Faults, proxy: RedisProxy) -> None:
    """Its job is not in the history."""
    run_command(faults, proxy, "key", "create")
    key = faults.fleet.cli("key", "create").stdout.strip()
    gateway = Gateway(faults.fleet, "--redis", proxy.url, key=key)
    job = {"type": "exec", "session": unique("e"), "command": "sleep 0.2"}
    location = gateway.request("POST", "/v1/jobs?wait=0", job).headers["Location"]
    wait_for(lambda: gateway.request("GET", location).status == 200, "the gateway's job")
    gateway.run({"type": "session", "op": "close", "session": job["session"]})
    assert gateway.request("GET", "/", Host=f"80-{'0' * 32}.localhost").status == 502
    assert gateway.request("GET", f"/files?path=a&signature=v1_{'A' * 43}").status == 401
    gateway.daemon.stop()


def outlast_leases(faults: Faults, proxy: RedisProxy) -> None:
    """Only the reply to its next heartbeat tells a daemon that it was removed."""
    partition = wait_for(lambda: faults.partitions_of(SCHEDULER), "a partition")[0]
    session = faults.load.open_session("n", partition)
    job = faults.load.send(session, "exec", is_streamed=True, ticks=UNBLOCKED_TICKS)
    holds_within(faults.patience, lambda: job.chunks)
    proxy.cut_off()
    keys = (f"bf:scheduler:{SCHEDULER}", f"bf:worker:{WORKER}")
    wait_for(lambda: not faults.fleet.redis.exists(*keys), "the leases to end")
    wait_for(
        lambda: faults.fleet.redis.hget(f"bf:_job:default:{job.id}", "state") == "done", job.id
    )
    proxy.reopen("scheduler_heartbeat", "worker_heartbeat")

    # Once this scheduler has stopped, the partition's next owner would answer what it forgot.
    if not holds_within(faults.patience, lambda: job.answer):
        faults.violations.append(f"no answer: {job.id}, after a heartbeat's reply was lost")


def lose_records(faults: Faults, proxy: RedisProxy, random: Random) -> None:
    """The extra scheduler rewinds a partition only if it still has one when Kafka is back."""
    for _ in range(MAX_TRIES):
        wait_for(lambda: faults.partitions_of(SCHEDULER), "a partition")
        kafka_faults.truncate_log(faults, random)
        if holds_within(REWIND_SEC, lambda: proxy.dropped["rewind"]):
            return


def lose_replies(faults: Faults, random: Random) -> None:
    scripts = scripts_of_build()
    scripts.pop("migrate", None)  # it runs only on the keys of an earlier release
    if not faults.kafka:  # only a Kafka of the run's own can be made to lose records
        del scripts["rewind"]
    proxy = RedisProxy(faults.fleet.server.primary.port, scripts)
    through_proxy = ("--redis", proxy.url)
    worker_flags = ("--tenant-max-bytes", str(1 << 40))
    with (
        contextlib.closing(proxy),
        faults.extra_daemon("scheduler", SCHEDULER, *through_proxy),
        faults.extra_daemon("worker", WORKER, *through_proxy, *worker_flags),
    ):
        partition = wait_for(lambda: faults.partitions_of(SCHEDULER), "a partition")[0]
        close_new_session(faults)
        run_commands(faults, proxy, run_new_session(faults, partition))
        use_gateway(faults, proxy)
        for _ in range(MAX_TRIES):
            if set(proxy.missed()) <= RARE_SCRIPTS:
                break
            close_new_session(faults)
            run_new_session(faults, partition)
            run_gc(faults, proxy)
        if "hold" in proxy.missed():
            floods.flood(faults, partition, floods.send_large_jobs)
        if faults.kafka:
            lose_records(faults, proxy, random)

        faults.await_whole_fleet()
        faults.start_command(random, lambda name: faults.record(name).get("worker") == WORKER)
        faults.flush_redis(random)
        outlast_leases(faults, proxy)
        wait_for(lambda: faults.is_member(faults.daemons[WORKER]), f"{WORKER} to join again")
        run_command(faults, proxy, "drain", WORKER)
        faults.daemons[WORKER].process.wait(PATIENCE)

    faults.lost_replies += proxy.dropped
    faults.violations += [f"not exercised: no reply to {name} was lost" for name in proxy.missed()]
