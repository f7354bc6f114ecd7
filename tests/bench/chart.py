"""The README's chart: a group of bars for each comparison, each group on a linear scale from 0."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from bench.figures import Row, number

PANELS = {
    "swerex": "A warm command, there and back",
    "langbot_warm": "A warm command in a Docker container",
    "langbot_skill": "Adding a skill to a live session, and running it",
    "langbot_rate": "Commands a second in 64 Docker containers",
}
LABELS = {"SWE-ReX": "SWE-ReX over HTTP"}
WIDTH, MARGIN, BARS_AT, LONGEST = 760, 8, 170, 490
TITLE, LINE, BAR, GAP = 32, 26, 16, 22


def panel(title: str, row: Row, top: int) -> Iterator[str]:
    is_time = row["figures"][0]["unit"] == "ms"
    figures = sorted(row["figures"], key=lambda one: one["median"], reverse=not is_time)
    most = max(one["median"] for one in figures)
    note = f"median; {'less' if is_time else 'more'} is better"
    yield f'<text class="title" x="{MARGIN}" y="{top + 15}">{escape(title)}</text>'
    yield f'<text class="end" x="{WIDTH - MARGIN}" y="{top + 15}">{note}</text>'
    yield f'<line x1="{MARGIN}" x2="{WIDTH - MARGIN}" y1="{top + 23.5}" y2="{top + 23.5}"/>'
    for index, one in enumerate(figures):
        y, length = top + TITLE + index * LINE, max(LONGEST * one["median"] / most, 1)
        name = escape(LABELS.get(one["name"], one["name"]))
        value = number(one["median"]) + (" ms" if is_time else "")
        yield '<g class="ours">' if one["name"] == "boxfleet" else "<g>"
        yield f' <text class="end" x="{BARS_AT - 10}" y="{y + 13}">{name}</text>'
        yield f' <rect x="{BARS_AT}" y="{y}" width="{length:.1f}" height="{BAR}" rx="2"/>'
        yield f' <text x="{BARS_AT + length + 8:.1f}" y="{y + 13}">{value}</text>'
        yield "</g>"


def draw(rows: dict[str, Row]) -> str:
    parts: list[str] = []
    top = MARGIN
    for key, title in PANELS.items():
        if key in rows:
            parts += panel(title, rows[key], top)
            top += TITLE + LINE * len(rows[key]["figures"]) + GAP
    if not parts:
        raise ValueError("the chart needs figures of swerex or langbot, taken without --short")
    height, style = top - GAP, Path(__file__).with_suffix(".css").read_text()
    frame = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} role="img">'
    head = ["<title>boxfleet beside other sandbox systems</title>", f"<style>\n{style}</style>"]
    return "\n".join([start, *head, *parts, "</svg>\n"])
