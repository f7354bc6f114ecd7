"""After random changes, every way of restoring gives the tree that was live, through a fleet."""

import json
import os
import random
from pathlib import Path

import pytest

from harness import random_changes
from harness.client import expect_ok

SEED_COUNT = int(os.environ.get("BOXFLEET_TEST_SEEDS", "4"))
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, SEED_COUNT))]
CHANGE = ["python3", "-Sc", Path(random_changes.__file__).read_text()]
LIST = """
import hashlib, json, os, stat
listing, first_names = {}, {}
for path in sorted(
    os.path.join(parent, name)
    for root in ("/workspace", "/tmp")
    for parent, directories, files in os.walk(root)
    for name in directories + files
):
    status = os.lstat(path)
    entry = listing[ascii(path)] = [status.st_mode, status.st_mtime_ns]
    if stat.S_ISLNK(status.st_mode):
        entry.append(ascii(os.readlink(path)))
        continue
    entry.append({name: os.getxattr(path, name).hex() for name in os.listxattr(path)})
    if stat.S_ISREG(status.st_mode):
        entry.append(hashlib.sha256(open(path, "rb").read()).hexdigest())
        entry.append(first_names.setdefault(status.st_ino, ascii(path)))
print(json.dumps({path: entry for path, entry in listing.items() if ".boxfleet" not in path}))
"""


def look(session):
    """The live tree, and the snapshot that is said to hold it."""
    result = expect_ok(session.run("exec", argv=["python3", "-Sc", LIST], output_limit=500_000))
    return json.loads(result["stdout"]), result["snapshot"]


@pytest.mark.parametrize("seed", SEEDS)
def test_forks_undo_and_hibernation_give_the_tree_that_was_live(fleet, session, seed):
    rng, states = random.Random(seed), []
    session.sh("head -c 5M /dev/urandom > large")  # so that forks share it, where they can
    for _ in range(20):
        line = f"{rng.getrandbits(32)} {rng.choice([1, 5, 40])}\n"
        assert expect_ok(session.run("exec", argv=CHANGE, stdin=line))["saved"]
        states.append(look(session))
        tree, snapshot = rng.choice(states)
        way = rng.choice(["undo", "fork", "hibernate", "go on"])
        if way == "hibernate":
            tree = states[-1][0]
            expect_ok(session.op("hibernate"))
        elif way == "fork":
            expect_ok(session.op("hibernate"))
            session = fleet.session(tenant=session.common["tenant"])
        if way in ("undo", "fork"):
            expect_ok(session.run("snapshot", op="restore", snapshot=snapshot))
        assert way == "go on" or look(session)[0] == tree, way
