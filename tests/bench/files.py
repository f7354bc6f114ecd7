"""The `file` job, beside the commands that it replaces."""

from bench.commands import warm_turns
from bench.figures import in_turns, ratio, row
from bench.load import READ, WRITE
from bench.rig import exchange, trip, trips
from harness.client import expect_ok

LINE = "def handler_{0}(request):\n    return respond(request, status={0})\n"
TEXT = "".join(LINE.format(number) for number in range(64))  # 4 KiB
PATTERNS = {"a word": "needle_42", "an expression": "ne+dle_[0-9]+"}


def plant_tree(workspace, count):
    """Returns how many of the files match."""
    for number in range(count):
        folder = workspace / f"tree/d{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_text(TEXT + "needle_42\n" * (number % 1000 == 0))
    return len(range(0, count, 1000))


def files(rig):
    fleet, count = rig.fleet(profiles={"default": {"checkpoint_sec": 0}}), rig.size(20_000, 200)
    client = fleet.client
    trip(client, "warm", WRITE)
    trip(client, "warm", READ, content=WRITE["content"])
    contenders = {
        "read": lambda n: trips(client, n, fields=READ),
        "`true`": lambda n: trips(client, n),
    }
    both = warm_turns(rig, contenders, rounds=10)
    yield row(
        "A `file` read, relative to a warm `true`", ratio(*both), "x", figures=both, at_most=1
    )

    def search(job, matches_of):
        def run():
            took, result = exchange(client, {"session": "warm"} | job)
            assert len(matches_of(expect_ok(result))) == planted
            return [took]

        run()
        return run

    planted = plant_tree(fleet.workspace(fleet.session("warm")), count)
    for kind, pattern in PATTERNS.items():
        ours = {"type": "file", "op": "grep", "path": "tree", "pattern": pattern}
        theirs = {"type": "exec", "command": f"grep -rnE '{pattern}' tree"}
        contenders = {
            "boxfleet": search(ours, lambda result: result["matches"]),
            "`grep -r`": search(theirs, lambda result: result["stdout"].splitlines()),
        }
        both = in_turns(rig.size(7, 1), contenders)
        work = f"`file` grep for {kind} in {count:,} files, relative to `grep -r`"
        yield row(work, ratio(*both), "x", figures=both, at_most=2)
