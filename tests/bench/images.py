"""What an image and root cost on bubblewrap, against the default sandbox."""

import os
import subprocess
from functools import partial

import pytest

from bench.commands import first_trip, warm_turns
from bench.figures import in_turns, ratio, row
from bench.growth import idle_cost
from bench.load import Load
from bench.rig import CLOSE, TRUE, timed, trips
from harness import debian, images

IMAGE_BYTES = 1 << 30
FILES_PER_FOLDER, FILE_BYTES = 20, 32 << 10


class LargeImage:
    """A folder with the least Debian system, and small files that bring it to 1 GiB."""

    def __init__(self, rig):
        if os.geteuid() != 0:
            pytest.skip("sandboxes with root need root")
        self.path = rig.room()
        base = images.busybox() if rig.short else debian.image()
        subprocess.run(["tar", "--numeric-owner", "-xC", self.path], input=base.layer, check=True)
        missing = rig.size(IMAGE_BYTES - len(base.layer), 1 << 20)
        for number in range(missing // FILE_BYTES):
            folder = self.path / f"opt/filler/{number // FILES_PER_FOLDER}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / str(number)).write_bytes(os.urandom(FILE_BYTES))


def fleet_with_image(rig):
    image = {"image": str(rig.shared(LargeImage).path)}
    profiles = {"default": {}, "image": image, "root": image | {"root": True}}
    return rig.fleet(workers=1, profiles=profiles, guest=str(images.STATIC_GUEST))


def first_results(rig, fleet):
    def after_warm_jobs(profile):
        """Those give the last start's background work time to finish."""
        trips(fleet.client, rig.size(25, 3))
        return [first_trip(fleet, profile)]

    contenders = {name: partial(after_warm_jobs, name) for name in ("default", "image", "root")}
    default, *others = in_turns(rig.size(40, 2), contenders)
    for figure, setting in zip(others, ("", " and `root`"), strict=True):
        work = f"A first result with a cached image of 1 GiB{setting}, relative to the default"
        yield row(work, ratio(figure, default), "x", figures=[figure, default], at_most=2)


def warm_results(rig, fleet):
    def in_profile(profile, fields):
        return partial(trips, fleet.client, session=profile, fields=fields | {"profile": profile})

    write = {"type": "exec", "command": "echo x > file"}
    kinds = {
        "Warm `true`": (TRUE, TRUE),
        "A small saved write": (write, write),
        "The same in /etc": (write | {"command": "echo x > /etc/file", "user": "root"}, write),
    }
    for name, (with_root, without) in kinds.items():
        contenders = {
            "root": in_profile("root", with_root),
            "without": in_profile("image", without),
        }
        both = warm_turns(rig, contenders, rounds=15)
        most = 1.05 if with_root == without else None  # what two equal sandboxes may differ by
        work = f"{name} with `root`, relative to the same image without"
        yield row(work, ratio(*both), "x", figures=both, at_most=most)


def image(rig):
    fleet = fleet_with_image(rig)
    took, _ = timed(first_trip, fleet, "image")
    yield row("The first result of all, which waits for the image to be cached", took / 1000, "s")
    yield from first_results(rig, fleet)
    yield from warm_results(rig, fleet)


def image_density(rig):
    count = rig.size(1000, 12)
    profile = {"image": str(rig.shared(LargeImage).path), "root": True}
    settings = {"capacity": count + 1, "guest": str(images.STATIC_GUEST)}
    fleet = rig.fleet(workers=1, profiles={"default": profile}, **settings)
    live = Load(fleet, count)
    for each in idle_cost(rig, fleet, live):
        yield each | {"work": f"{each['work']}, with an image and `root`"}
    live.each(CLOSE)


SUITES = {"image": image, "image-density": image_density}
