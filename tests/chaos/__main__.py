"""Runs a fleet under load and a seeded schedule of faults, and checks what happened."""

import argparse
import contextlib
import dataclasses
import io
import json
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from chaos import broker_faults, checker, leaks, schedule
from chaos.disk_faults import WORKSPACE_MB
from chaos.faults import SPARED, Faults
from chaos.floods import MAX_PENDING_BYTES, MAX_PENDING_JOBS
from chaos.history import FILE_KINDS, SHARED_KINDS
from chaos.jobs import tenant_of
from chaos.load import Load
from chaos.parallel_checker import measure_overlap
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.kafka_cluster import KafkaCluster
from harness.servers import Kafka, Sentinels
from harness.util import public_folder

SESSIONS = 40
LONG_RUN_SEC = 300
STEP_SEC = 1
GC_GRACE_SEC = 15  # longer than any pause of a worker that is registering a skill


def parse():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3000, help="at least this many")
    parser.add_argument("--faults", type=int, help="at least this many; by default one of each")
    parser.add_argument("--rate", type=float, default=100, help="jobs a second")
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=1, help="how many to run")
    parser.add_argument(
        "--only",
        action="extend",
        nargs="+",
        choices=schedule.FAULTS,
        metavar="FAULT",
        help=f"any of {', '.join(schedule.FAULTS)}",
    )
    parser.add_argument(
        "--off",
        choices=["fencing", "ledger", "prefix"],
        help="switch a safeguard off, to see the checker notice",
    )
    parser.add_argument("--patience", type=float, default=60, help="seconds with no answer")
    parser.add_argument("--logs", type=Path, metavar="FILE", help="keep the daemons' logs")
    parser.add_argument("--history", type=Path, metavar="FILE", help="keep each job, as JSON Lines")
    options = parser.parse_args()
    unfit = schedule.NEED_THREE_BROKERS if options.brokers == 1 else schedule.NEED_OWN_KAFKA
    if wrong := unfit.keys() & (options.only or ()):
        parser.error(f"not with --brokers {options.brokers}: {', '.join(sorted(wrong))}")
    options.only = options.only or [name for name in schedule.FAULTS if name not in unfit]
    if os.geteuid() != 0 and (left_out := schedule.NEED_ROOT.keys() & options.only):
        options.only = [name for name in options.only if name not in left_out]
        if not options.only:
            parser.error("these faults need root")
        print(f"left out, as they need root: {', '.join(sorted(left_out))}")
    options.faults = len(options.only) if options.faults is None else options.faults
    return options


def open_fleet(options, brokers, folder, marks):
    profile = {"idle_sec": 4, "checkpoint_sec": 2, "workspace_mb": WORKSPACE_MB}
    profile["mounts"] = [{"source": str(marks), "target": "/marks", "mode": "rw"}]
    return Fleet(
        brokers,
        folder,
        schedulers=2,
        workers=3,
        server=Sentinels,
        env={"BOXFLEET_FAULT_OFF": options.off or ""},
        lease_sec=3,
        capacity=12,
        max_pending_jobs=MAX_PENDING_JOBS,
        max_pending_bytes=MAX_PENDING_BYTES,
        kafka={"heartbeat.interval.ms": 300, "session.timeout.ms": 4000},
        gc_interval_sec=1,
        gc_grace_sec=GC_GRACE_SEC,
        profiles={
            "default": profile | {"warm": 1, "history_sec": 1},
            "branching": profile,
            "remote": profile,
        },
    )


def run(options, load, faults):
    """Returns what the faults saw go wrong, as when the fleet did not come back."""
    random, troubles = Random(options.seed), []
    is_enough, is_over = threading.Event(), threading.Event()

    def strike():
        try:
            for names in schedule.steps(random, options.only):
                time.sleep(STEP_SEC)
                if is_enough.is_set() and faults.done.total() >= options.faults:
                    break
                print(f"{load.answered:>7} of {len(load.by_id):>7} answered: {' and '.join(names)}")
                schedule.strike(faults, names, random)
        except Exception as trouble:
            troubles.append(f"stuck: {trouble!r}")
        is_over.set()

    def goes_on(sent):
        if sent >= options.jobs:
            is_enough.set()
        return not is_over.is_set()

    threading.Thread(target=strike, daemon=True).start()
    load.run(options.rate, goes_on)
    if load.await_answers(options.patience):
        load.send_last_jobs()
        load.await_answers(options.patience)
    return troubles + faults.violations


def check_store(fleet):
    verified = fleet.cli("snapshot", "verify")
    if verified.returncode:
        yield f"snapshot damaged: {verified.stdout[-2000:]}{verified.stderr[-2000:]}"
    lines = [line for daemon in fleet.daemons for line in daemon.log().splitlines()]
    yield from (f"snapshot damaged: {line}" for line in lines if "from a backup" in line)
    if not any("from the blob store" in line for line in lines):
        yield "not exercised: no collection removed anything"


def find_leaks(fleet, load, faults, marks):
    closing = [
        {"type": "session", "op": "close", "session": session, "tenant": tenant_of(session)}
        for session in load.history.jobs
    ]
    for job in fleet.client.send_many(closing):
        expect_ok(fleet.client.result(job))
    for name in (name for brancher in load.branchers for name in brancher.names):
        fleet.cli("snapshot", "rm", "--tenant", tenant_of(name), name)
    found = leaks.once_settled(lambda: leaks.of_live_fleet(fleet, faults.lost_reaches), 30)
    for daemon in fleet.daemons:
        if daemon.name.startswith("w"):
            daemon.stop()
    return found + leaks.once_settled(lambda: leaks.of_stopped_workers(fleet, marks), 15)


def type_of(job):
    if job.kind in ("save", "restore", "delete", "purge"):
        return "snapshot"
    if job.kind in (*FILE_KINDS, *SHARED_KINDS, "journal") or job.process is not None:
        return "file" if job.process is None else "process"
    return "exec" if job.kind in ("exec", "retry", "verbose", "parallel", "step") else "other"


def report(load, faults, watch, seconds):
    jobs = [job for job in load.by_id.values() if job.answer]
    streamed = [job for job in jobs if job.chunks is not None]
    print(f"\n{len(load.by_id)} jobs in {seconds:.0f} s; {load.sent_twice} sent again")
    for title, counts in (
        (f"{faults.done.total()} faults", faults.done),
        (f"lost replies to {len(faults.lost_replies)} scripts", faults.lost_replies),
        ("types", Counter(map(type_of, jobs))),
        ("parallel", Counter(type_of(job) for job in jobs if job.is_parallel)),
        ("results", Counter(job.error_code or job.get("status") for job in jobs)),
        ("saved", Counter(str(job.get("saved")).lower() for job in jobs if "saved" in job.answer)),
        ("streams", Counter("cut" if job.get("stream_truncated") else "whole" for job in streamed)),
        ("sandboxes", Counter(filter(None, (job.get("sandbox_state") for job in jobs)))),
    ):
        if counts:
            print(f"{title}: " + ", ".join(f"{n} {name}" for name, n in sorted(counts.items())))
    print(
        "overlap: {} parallel commands ran beside another, {} beside an ordered one,"
        " and at most {} at once".format(*measure_overlap(load.history))
    )
    if waits := [job.answered_at - job.sent_at for job in jobs if job.max_wait]:
        print(f"bystanders: {len(waits)} jobs, which took at most {max(waits):.1f} s")
    for (name, what), (early, late) in watch.quarters().items():
        print(f"{name}: {early:.0f} {what} in the second quarter, {late:.0f} in the last")
    print(f"Redis: at most {watch.redis_peak >> 20} MiB, and {watch.redis_share:.0%} of its budget")


def write_history(history, path):
    with path.open("w") as file:
        for jobs in history.jobs.values():
            file.writelines(json.dumps(dataclasses.asdict(job)) + "\n" for job in jobs)


def close(fleet, logs, violations):
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            fleet.close()
        except AssertionError as failure:
            violations.append(f"a daemon did not end cleanly: {failure}")
    if logs:
        lines = (line for daemon in fleet.daemons for line in daemon.log().splitlines(True))
        logs.write_text("".join(sorted(lines)))


def main():
    options, violations = parse(), []
    sys.stdout.reconfigure(line_buffering=True)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(public_folder())
        marks = folder / "marks"
        marks.mkdir()
        marks.chmod(0o777)
        kafka, cluster, brokers = None, None, os.environ.get("BOXFLEET_TEST_BROKERS")
        if options.brokers == 3:
            cluster = KafkaCluster(folder / "kafka")
            stack.callback(cluster.stop)
            brokers = cluster.brokers
        elif not brokers or schedule.NEED_OWN_KAFKA.keys() & options.only:
            kafka = Kafka(folder / "kafka")
            stack.callback(kafka.stop)
        fleet = open_fleet(options, kafka.brokers if kafka else brokers, folder, marks)
        stack.callback(close, fleet, options.logs, violations)

        load = Load(fleet, SESSIONS, Random(options.seed))
        stack.callback(load.close)
        faults = Faults(fleet, kafka, cluster, load, marks, options.patience)
        spared = [faults.daemons[name] for name in SPARED]
        watch = leaks.Watch(fleet, spared, load.history.jobs, load.unanswered_bytes)
        began = time.monotonic()
        violations += run(options, load, faults)
        seconds = time.monotonic() - began
        watch.stop()
        load.close()

        load.history.read_marks(marks)
        if options.history:
            write_history(load.history, options.history)
        violations += [*checker.check(load.history), *watch.check(seconds >= LONG_RUN_SEC)]
        violations += check_store(fleet)
        violations += broker_faults.check_no_loss(faults) if cluster else []
        if not measure_overlap(load.history)[1]:
            violations.append("not exercised: no parallel command ran beside an ordered one")
        violations += [] if violations else find_leaks(fleet, load, faults, marks)
        report(load, faults, watch, seconds)

    kinds = Counter(violation.partition(":")[0] for violation in violations)
    for kind, count in kinds.items():
        examples = [violation for violation in violations if violation.startswith(kind)][:5]
        print(f"VIOLATION ({count} times)", *examples, sep="\n  ")
    print(f"{len(violations)} violations" if violations else "no violation")
    return bool(violations)


sys.exit(main())
