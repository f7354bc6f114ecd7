"""The statistics that all suites share, and the form of a run's JSON."""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

VERSION = 1


class Figure(TypedDict):
    """Statistics over all rounds' samples. A spread is the minimum and maximum of the rounds."""

    name: str
    unit: str
    count: int
    median: float
    median_spread: list[float]
    p99: float
    p99_spread: list[float]


class Extras(TypedDict, total=False):
    at_most: float
    at_least: float
    figures: list[Figure]  # boxfleet's comes first
    key: str  # by which the chart and the sizing table find it


class Row(Extras):
    work: str
    value: float
    unit: str
    detail: str


class Suite(TypedDict):
    commit: str
    hardware: str
    date: str
    short: bool
    seconds: float
    rows: list[Row]
    trouble: str  # why it did not run to its end, or empty


class Run(TypedDict):
    v: int
    suites: dict[str, Suite]


def is_whole(suite: Suite) -> bool:
    return suite.keys() >= Suite.__required_keys__ and all(
        row.keys() >= Row.__required_keys__
        and all(one.keys() >= Figure.__required_keys__ for one in row.get("figures", []))
        for row in suite["rows"]
    )


def read_run(path: Path) -> Run:
    try:
        run: Run = json.loads(path.read_bytes())
        if run["v"] == VERSION and all(map(is_whole, run["suites"].values())):
            return run
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise ValueError(f"{path} does not hold a run of scripts/bench, in version {VERSION}")


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def figure(name: str, rounds: Sequence[Sequence[float]], unit: str = "ms") -> Figure:
    def spread(statistic: Callable[[Sequence[float]], float]) -> list[float]:
        return [min(map(statistic, rounds)), max(map(statistic, rounds))]

    samples = [sample for taken in rounds for sample in taken]
    return {
        "name": name,
        "unit": unit,
        "count": len(samples),
        "median": statistics.median(samples),
        "median_spread": spread(statistics.median),
        "p99": p99(samples),
        "p99_spread": spread(p99),
    }


def singles(name: str, samples: Sequence[float], unit: str = "ms") -> Figure:
    """For rounds of one sample each."""
    return figure(name, [[sample] for sample in samples], unit)


def in_turns(
    rounds: int, contenders: Mapping[str, Callable[[], Sequence[float]]], unit: str = "ms"
) -> list[Figure]:
    """Each contender gives the samples of one round. Who goes first changes with each round."""
    names = list(contenders)
    taken: dict[str, list[Sequence[float]]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            taken[name].append(contenders[name]())
    return [figure(name, taken[name], unit) for name in names]


def number(value: float) -> str:
    """Three significant digits, or the whole integer part if that is longer."""
    if value == round(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 10 else 2}f}"


def describe(one: Figure) -> str:
    def spread(ends: list[float]) -> str:
        return f" ({number(ends[0])} to {number(ends[1])})" if ends[0] != ends[1] else ""

    text = f"{one['name']} {number(one['median'])} {one['unit']}{spread(one['median_spread'])}"
    if one["count"] >= 100:
        text += f", p99 {number(one['p99'])}{spread(one['p99_spread'])}"
    return text


def row(
    work: str,
    value: float,
    unit: str,
    detail: str = "",
    figures: Sequence[Figure] = (),
    key: str = "",
    at_most: float | None = None,
    at_least: float | None = None,
) -> Row:
    detail = "; ".join(filter(None, [*map(describe, figures), detail]))
    made: Row = {"work": work, "value": value, "unit": unit, "detail": detail}
    if figures:
        made["figures"] = list(figures)
    if key:
        made["key"] = key
    if at_most is not None:
        made["at_most"] = at_most
    if at_least is not None:
        made["at_least"] = at_least
    return made


def ratio(one: Figure, other: Figure) -> float:
    return one["median"] / other["median"]


def amount(value: float, unit: str) -> str:
    unit = unit.strip()
    return number(value) + ("" if unit in ("x", "%", "") else " ") + unit


def target(one: Row) -> str:
    if "at_least" in one:
        return f"at least {one['at_least']:,.10g}"
    return f"at most {one['at_most']:,.10g}" if "at_most" in one else ""


def is_missed(one: Row) -> bool:
    return not one.get("at_least", -math.inf) <= one["value"] <= one.get("at_most", math.inf)
