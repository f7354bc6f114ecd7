"""chart.py FILE.csv FOLDER: draws the file's two columns as FOLDER/chart.svg."""

import csv
import html
import sys
from pathlib import Path

source, folder = map(Path, sys.argv[1:])
_, *lines = csv.reader(source.read_text().splitlines())
rows = [(html.escape(label), float(value)) for label, value in lines]
scale = 300 / max(value for _, value in rows)
bars = "".join(
    f'<text y="{30 * n + 20}">{label}</text>'
    f'<rect x="80" y="{30 * n + 5}" width="{value * scale:.0f}" height="20" fill="teal"/>'
    for n, (label, value) in enumerate(rows)
)
(folder / "chart.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="400" height="{30 * len(rows)}">{bars}</svg>\n'
)
print(f"total: {sum(value for _, value in rows):g}")
