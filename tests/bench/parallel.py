"""Jobs marked `parallel`: a read beside a running command, and many commands at once."""

from functools import partial

from bench.commands import warm_turns
from bench.figures import in_turns, number, ratio, row
from bench.load import READ, WRITE, Load
from bench.rig import trip, trips

AT_ONCE = 64
PARALLEL_READ = READ | {"parallel": True}
PARALLEL_SLEEP = {"type": "exec", "command": "sleep 1", "parallel": True}


def read_beside_command(rig, fleet):
    """The command is ordered, and waits on a pipe so that it takes no CPU time from the reads."""
    client, busy = fleet.client, fleet.session("busy")
    for name in ("busy", "idle"):
        trip(client, name, WRITE)
    command = busy.start("mkfifo pipe; cat pipe")
    fleet.await_file(busy, "pipe")
    contenders = {
        "beside a command": partial(trips, client, session="busy", fields=PARALLEL_READ),
        "idle": partial(trips, client, session="idle", fields=PARALLEL_READ),
    }
    both = warm_turns(rig, contenders)
    busy.sh("echo still running >pipe", parallel=True)
    assert client.result(command)["stdout"] == "still running\n"
    work = "A parallel `file` read beside a running command, relative to one in an idle session"
    return row(work, ratio(*both), "x", figures=both, at_most=1.2)


def sleeps_at_once(rig, fleet):
    load = Load(fleet, 1, "sleeps")
    load.each()
    contenders = {
        f"all {AT_ONCE}": lambda: [load.run(AT_ONCE, PARALLEL_SLEEP).seconds],
        "one alone": lambda: [load.run(1, PARALLEL_SLEEP).seconds],
    }
    both = in_turns(rig.size(7, 1), contenders, "s")
    work = f"{AT_ONCE} parallel `sleep 1` in one session, from the first send to the last result"
    detail = f"{number(ratio(*both))}x the time of one"
    return row(work, both[0]["median"], "s", detail, both, at_most=1.5)


def parallel(rig):
    fleet = rig.fleet(workers=1)
    yield read_beside_command(rig, fleet)
    yield sleeps_at_once(rig, fleet)
