"""The ordered warm job of this build against that of another, for `--against`."""

import statistics

from bench.figures import figure, ratio, row
from bench.rig import Rig, trips
from harness.fleet import Fleet
from harness.util import BOXFLEET

ROUND_JOBS = 20


def fleet_of(program):
    """A Fleet whose daemons run `program`, which finds its guest in its own directory."""
    replace_program = ["sh", "-c", 'shift; exec "$0" "$@"', program]

    class FleetOfBuild(Fleet):
        def start(self, role, name, *flags, **env):
            return super().start(role, name, *flags, wrapper=replace_program, **env)

    return FleetOfBuild


def measure_pair(rig, programs, order):
    """Starts a fleet of each program, and returns each one's times over alternating rounds."""
    times = {name: [] for name in order}
    with Rig(rig.brokers, rig.room(), rig.short) as pair:
        clients = {name: pair.fleet(fleet_of(programs[name])).client for name in order}
        for client in clients.values():
            trips(client, rig.size(300, 5))
        for number in range(rig.size(40, 2)):
            for name in reversed(order) if number % 2 else order:
                times[name] += trips(clients[name], ROUND_JOBS)
    return times


def against(rig):
    """Two fleets of one build differ a little, so the spread is taken over new pairs of fleets."""
    programs = {"this build": BOXFLEET, "the other": rig.other_build / "boxfleet"}
    names = list(programs)
    pairs = [
        measure_pair(rig, programs, names[::-1] if number % 2 else names)
        for number in range(rig.size(6, 2))
    ]
    both = [figure(name, [times[name] for times in pairs]) for name in names]
    medians = ([statistics.median(times[name]) for name in names] for times in pairs)
    ratios = sorted(ours / theirs for ours, theirs in medians)
    detail = f"the ratio in each pair of fleets: {', '.join(f'{one:.3f}' for one in ratios)}"
    work = "Warm `true`, relative to another build"
    yield row(work, ratio(*both), "x", detail, both, at_most=1)
