"""Ticks every millisecond, and rewrites a file at every tenth tick.

When its input ends, it prints the time of each tick.
"""

import select
import sys
import time
from pathlib import Path

MAX_TICKS = 60_000  # which fit in what a sandbox keeps of a process's output

ticks = [time.monotonic()]
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.001)[0] and len(ticks) < MAX_TICKS:
    if len(ticks) % 10 == 0:
        Path(sys.argv[1]).write_text(str(len(ticks)))
    ticks.append(time.monotonic())
ticks.append(time.monotonic())
print(*(f"{tick:.4f}" for tick in ticks))
