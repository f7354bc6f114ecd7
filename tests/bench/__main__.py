import argparse
import contextlib
import json
import os
import tempfile
from pathlib import Path

from bench import commands, transfers
from harness.fleet import Fleet
from harness.servers import Kafka

SUITES = {
    "latency": commands.latency,
    "throughput": commands.throughput,
    "skill": transfers.skill,
    "attachment": transfers.attachment,
    "large": transfers.large,
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all but large")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")

    rows = []
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        scratch.chmod(0o755)
        if not (brokers := os.environ.get("BOXFLEET_TEST_BROKERS")):
            kafka = Kafka(scratch / "kafka")
            stack.callback(kafka.stop)
            brokers = kafka.brokers
        for name in args.suites or list(SUITES)[:-1]:
            (scratch / name).mkdir()
            fleet = Fleet(brokers, scratch / name, partitions=12, kafka={}, log_level="warning")
            with contextlib.closing(fleet):
                rows += SUITES[name](fleet)

    for row in rows:
        low, high = row.get("at_least", 0), row.get("at_most", float("inf"))
        target = f"at least {low}" if low else f"at most {high}"
        verdict = "met" if low <= row["value"] <= high else "MISSED"
        print(
            f"{row['work']:<46}{row['value']:8.2f}{row['unit']:<5}{target:<14}{verdict:<8}{row['detail']}"
        )
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))


main()
