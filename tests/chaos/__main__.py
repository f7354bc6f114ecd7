"""Runs a fleet under load and a seeded schedule of faults, and checks what happened."""

import argparse
import contextlib
import io
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from chaos import checker, leaks
from chaos.faults import ALONE, ON_PROCESSES, SPARED, Faults, schedule
from chaos.history import read_marks
from chaos.load import Load
from harness.client import expect_ok
from harness.fleet import Fleet
from harness.servers import Kafka, Sentinels
from harness.util import SKILL, public_folder

SESSIONS = 40
LONG_RUN_SEC = 300
STEP_SEC = 1


def parse():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3000, help="at least this many")
    parser.add_argument("--faults", type=int, default=16, help="at least this many")
    parser.add_argument("--rate", type=float, default=100, help="jobs a second")
    parser.add_argument(
        "--only",
        action="append",
        choices=ON_PROCESSES + ALONE,
        metavar="FAULT",
        help=f"one of {', '.join(ON_PROCESSES + ALONE)}; may be repeated",
    )
    parser.add_argument(
        "--off",
        choices=["fencing", "ledger", "prefix"],
        help="switch a safeguard off, to see the checker notice",
    )
    parser.add_argument("--patience", type=float, default=60, help="seconds with no answer")
    parser.add_argument("--logs", type=Path, metavar="FILE", help="keep the daemons' logs")
    options = parser.parse_args()
    options.only = options.only or ON_PROCESSES + ALONE
    return options


def open_fleet(options, brokers, folder, marks):
    profile = {"warm": 1, "idle_sec": 4, "checkpoint_sec": 2}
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
        kafka={"heartbeat.interval.ms": 300, "session.timeout.ms": 4000},
        profiles={"default": profile},
    )


def run(options, load, faults):
    """Returns what went wrong with the faults themselves: the fleet did not come back."""
    random, troubles = Random(options.seed), []
    is_enough, is_over = threading.Event(), threading.Event()

    def strike():
        try:
            for names in schedule(random, options.only):
                time.sleep(STEP_SEC)
                if is_enough.is_set() and faults.done.total() >= options.faults:
                    break
                print(f"{load.answered:>7} of {len(load.by_id):>7} answered: {' and '.join(names)}")
                faults.strike(names, [Random(random.random()) for _ in names])
        except Exception as trouble:
            troubles.append(f"stuck: {trouble!r}")
        is_over.set()

    def goes_on(sent):
        if sent >= options.jobs:
            is_enough.set()
        return not is_over.is_set()

    threading.Thread(target=strike, daemon=True).start()
    load.run(options.rate, goes_on)
    load.await_answers(options.patience)
    return troubles


def find_leaks(fleet, sessions, marks):
    closing = [{"type": "session", "op": "close", "session": session} for session in sessions]
    for job in fleet.client.send_many(closing):
        expect_ok(fleet.client.result(job))
    found = leaks.once_settled(lambda: leaks.of_live_fleet(fleet), 30)
    for daemon in fleet.daemons:
        if daemon.name.startswith("w"):
            daemon.stop()
    return found + leaks.once_settled(lambda: leaks.of_stopped_workers(fleet, marks), 15)


def report(load, faults, watch, seconds):
    answers = [job.answer for job in load.by_id.values() if job.answer]
    print(f"\n{len(load.by_id)} jobs in {seconds:.0f} s; {load.sent_twice} sent again")
    for title, counts in (
        (f"{faults.done.total()} faults", faults.done),
        ("statuses", Counter(answer["status"] for answer in answers)),
        ("sandboxes", Counter(a["sandbox_state"] for a in answers if "sandbox_state" in a)),
    ):
        print(f"{title}: " + ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    for (name, what), (early, late) in watch.quarters().items():
        print(f"{name}: {early:.0f} {what} in the second quarter, {late:.0f} in the last")
    print(f"Redis: at most {watch.redis_peak >> 20} MiB, and {watch.redis_share:.0%} of its budget")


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
        kafka, brokers = None, os.environ.get("BOXFLEET_TEST_BROKERS")
        if not brokers or "restart_kafka" in options.only:
            kafka = Kafka(folder / "kafka")
            stack.callback(kafka.stop)
        fleet = open_fleet(options, kafka.brokers if kafka else brokers, folder, marks)
        stack.callback(close, fleet, options.logs, violations)
        expect_ok(fleet.client.run({"type": "register", "source": SKILL}))

        load = Load(fleet, SESSIONS, Random(options.seed))
        stack.callback(load.close)
        faults = Faults(fleet, kafka, load, marks)
        watch = leaks.Watch(fleet, [faults.daemons[name] for name in SPARED], SESSIONS)
        began = time.monotonic()
        violations += run(options, load, faults)
        seconds = time.monotonic() - began
        watch.stop()
        load.close()

        load.history.marks = read_marks(marks)
        violations += [*checker.check(load.history), *watch.check(seconds >= LONG_RUN_SEC)]
        violations += [] if violations else find_leaks(fleet, load.history.jobs, marks)
        report(load, faults, watch, seconds)

    kinds = Counter(violation.partition(":")[0] for violation in violations)
    for kind, count in kinds.items():
        examples = [violation for violation in violations if violation.startswith(kind)][:5]
        print(f"VIOLATION ({count} times)", *examples, sep="\n  ")
    print(f"{len(violations)} violations" if violations else "no violation")
    return bool(violations)


sys.exit(main())
