"""What a bubblewrap sandbox sees of an image's layers, and what hostile ones can do."""

import contextlib
import gzip
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import images
from harness.client import expect_error
from harness.fleet import Fleet
from harness.oci import (
    COMPRESSORS,
    OciImage,
    cached_images,
    directory,
    entry,
    hard_link,
    layer,
    replace_file,
    symlink,
)
from harness.util import public_folder

CACHE_BYTES = 200 << 20
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def host():
    """A directory of the host that any user may write, with a file `bait`, and shared/file."""
    with public_folder() as folder:
        (folder / "shared").mkdir()
        (folder / "shared/file").write_text("shared\n")
        (folder / "outside").mkdir()
        (folder / "outside/bait").write_text("bait")
        subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
        yield folder


@pytest.fixture(scope="module")
def fleet(brokers, tmp_path_factory, host):
    """Its profiles have the archive that `run_image` last wrote."""
    folder = tmp_path_factory.mktemp("fleet")
    plain = {"image": replace_file(folder / "image.tar", b"")}
    mounts = [
        {"source": str(host / "shared"), "target": "/mnt/rw", "mode": "rw"},
        {"source": str(host / "shared"), "target": "/data/deep/ro"},
        {"source": str(host / "shared/file"), "target": "/etc/app.conf"},
    ]
    profiles = {"default": plain, "mounted": plain | {"mounts": mounts}}
    if os.geteuid() == 0:
        profiles |= {f"root-{name}": keys | {"root": True} for name, keys in profiles.items()}
    settings = {"guest": str(images.STATIC_GUEST), "image_cache_bytes": CACHE_BYTES}
    with contextlib.closing(
        Fleet(brokers, folder, workers=1, profiles=profiles, **settings)
    ) as made:
        yield made


@pytest.fixture
def run_image(fleet, host):
    """Gives a new session of an image or an archive. No test may change the host's files."""

    def state():
        paths = [path for top in host.iterdir() for path in (top, *top.rglob("*"))]
        return {path: path.lstat().st_ctime_ns for path in paths}

    def run(image, profile="default"):
        archive = image if isinstance(image, bytes) else image.archive()
        replace_file(fleet.folder / "image.tar", archive)
        return fleet.session(profile=profile)

    before = state()
    yield run
    assert state() == before
    assert not list(Path(fleet.config["state_dir"]).glob("images-*/work-*/*"))


def expect_refusal(fleet, session, *words):
    before = cached_images(fleet)
    expect_error(session.exec("true"), "failed", "sandbox_failed", "image.tar", *words)
    assert cached_images(fleet) == before


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_later_layers_add_replace_and_remove(run_image, compression):
    lower = layer(
        *(entry(f"t/{name}", b"old") for name in ("kept", "gone", "file", "dir/a", "tree/a/b")),
        *(entry(f"t/opaque/{name}", b"old") for name in ("a", "sub/a", "other/a")),
        symlink("t/lib", "/t/real"),
        directory("t/real", mtime=86400),
    )
    upper = layer(
        entry("t/.wh.gone"),
        entry("t/.wh.tree"),
        entry("t/opaque/sub/early", b"new"),
        entry("t/opaque/.wh..wh..opq"),
        entry("t/opaque/late", b"new"),
        entry("t/own", b"new"),
        entry("t/.wh.own"),
        directory("t/file"),
        entry("t/dir", b"new"),
        entry("t/lib/é", compression.encode()),
        hard_link("t/second", "t/kept"),
    )
    session = run_image(OciImage(lower, upper, compression=compression))
    assert session.sh("cd /t; find . -type f | sort | xargs grep .").split() == [
        "./dir:new",
        "./kept:old",
        "./opaque/late:new",
        "./opaque/sub/early:new",
        "./own:new",
        f"./real/é:{compression}",
        "./second:old",
    ]
    assert session.sh("cd /t; ls -A . file opaque; stat -c %h kept; stat -c %Y real").split() == [
        *(".:", "dir", "file", "kept", "lib", "opaque", "own", "real", "second"),
        *("file:", "opaque:", "late", "sub", "2", "86400"),
    ]


def test_archives_of_each_kind(fleet, run_image):
    saved = images.Image("saved", images.busybox_files() | {"kind": b"saved"})
    assert run_image(saved.archive()).sh("cat /kind") == "saved"
    assert images.digest(saved.config) in cached_images(fleet)

    foreign = OciImage(layer(entry("kind", b"foreign")), architecture="s390x")
    both = OciImage(layer(entry("kind", b"native"))).join(foreign).archive()
    halves = [gzip.compress(half, 1) for half in (both[:5000], both[5000:])]
    assert run_image(b"".join(halves)).sh("cat /kind") == "native"

    expect_refusal(fleet, run_image(foreign), "s390x", f"linux/{images.ARCHITECTURE}")
    foreign.set_index(foreign.descriptor, OciImage().descriptor)
    expect_refusal(fleet, run_image(foreign), "several images")
    expect_refusal(fleet, run_image(images.busybox().layer), "neither an OCI archive")


def test_the_sandbox_is_like_a_read_only_container(run_image):
    accounts = layer(entry("etc/passwd", b"root:x:0:0::/root:/bin/sh"), entry("tmp/left"))
    env = ["PATH=/opt/bin:/bin", "HOME=/root", "A=b=c d", "LD_PRELOAD=/none.so", "=", "BARE"]
    session = run_image(OciImage(accounts, Env=env))
    assert session.sh('echo "${PATH%%:/workspace*}|$HOME|$A|$LANG|$LD_PRELOAD|${BARE-unset}"') == (
        "/opt/bin:/bin|/workspace|b=c d|C.UTF-8|/none.so|unset\n"
    )
    assert session.sh("id; cut -d: -f1 /etc/passwd; hostname -i").split() == [
        *("uid=1000(sandbox)", "gid=1000(sandbox)", "root", "sandbox", "127.0.0.1")
    ]
    paths = "/x /bin/x /etc/passwd /boxfleet/x /sys/x /var/x /var/tmp/x /tmp/y /workspace/x"
    writable = session.sh(f"for f in {paths}; do touch $f 2>/dev/null && echo $f; done")
    assert writable.split() == ["/var/tmp/x", "/tmp/y", "/workspace/x"]
    assert not session.exec("ls /usr/bin || ls /tmp/left")["ok"]


def test_the_images_own_user_keeps_its_name_and_private_files(run_image):
    private = {"uid": 1000, "gid": 1000, "mode": 0o700}
    files = layer(
        entry("etc/passwd", b"app:x:1000:1000::/home/app:/bin/sh\n"),
        directory("home/app", **private),
        entry("home/app/key", b"mine", **private),
    )
    session = run_image(OciImage(files))
    assert session.sh("whoami; wc -l </etc/passwd; cat /home/app/key") == "app\n1\nmine"


def test_mounts_need_no_mount_points_in_the_image(run_image):
    files = layer(
        entry("etc/kept", b"kept\n"),
        symlink("etc/link", "kept"),
        symlink("data", "srv/data"),
        entry("srv/data/beside", b"beside\n"),
    )
    session = run_image(OciImage(files), "mounted")
    shown = "/mnt/rw/file /data/deep/ro/file /etc/app.conf /etc/link /data/beside"
    assert session.sh(f"cat {shown}; whoami").split() == [
        *["shared"] * 3,
        "kept",
        "beside",
        "sandbox",
    ]
    paths = "/ /mnt /data /data/deep /data/deep/ro /etc /etc/kept /etc/app.conf /tmp"
    modes = session.sh(f"for f in {paths}; do touch -c $f 2>/dev/null && echo $f; done; true")
    assert modes.split() == ["/tmp"]
    assert session.sh("grep ' /mnt/rw ' /proc/mounts").split()[3].startswith("rw,")


@pytest.mark.parametrize("profile", ["mounted", pytest.param("root-mounted", marks=needs_root)])
def test_an_images_symlinks_cannot_redirect_mounts(run_image, host, profile):
    """While bwrap makes the mounts, the host's root is at /oldroot."""
    outside = f"/oldroot{host}/outside"
    links = [symlink(name, outside) for name in ("data", "workspace", "tmp", "dev", "boxfleet")]
    links += [
        symlink("etc/passwd", f"{outside}/bait"),
        symlink("etc/hosts", f"../../..{outside}/h"),
    ]
    links += [symlink("etc/app.conf", f"{outside}/conf"), symlink("var", "/proc/self/root")]
    session = run_image(OciImage(layer(*links)), profile)
    assert session.sh("cat /data/deep/ro/file /etc/app.conf && touch a /tmp/a") == "shared\n" * 2
    assert "bait" not in session.sh("cat /etc/passwd")

    for target in ("/mnt/rw", "/workspace", "/proc/1"):
        result = run_image(OciImage(layer(symlink("data", target))), profile).exec("true")
        expect_error(result, "failed", "sandbox_failed", "/data/deep/ro", "symbolic links")


def test_paths_and_links_that_point_outside_stay_inside(fleet, run_image, host):
    outside = host / "outside"
    first = layer(
        entry(f"{outside}/absolute", b"1"),
        symlink("abs", outside),
        symlink("rel", "../" * 20 + str(outside)),
        symlink("to-bait", outside / "bait"),
        symlink("to-dir", outside),
        symlink("kept", outside / "bait"),
        hard_link("same", "kept"),
    )
    second = layer(
        entry("abs/.wh.bait"),
        entry("abs/a", b"2"),
        entry("rel/b", b"3"),
        entry("to-bait", b"4", mode=0o4777),
        directory("to-dir", mode=0o755, uid=7),
        entry("same", b"5"),
    )
    third = layer(entry("rel/.wh..wh..opq"), entry("rel/c", b"6"))
    for layers, names in ([first, second], "a absolute b"), ([first, second, third], "c"):
        image = OciImage(*layers)
        assert run_image(image).sh("cat /to-bait /same; ls /to-dir") == "45"
        inside = f"images-*/image-{image.id[7:]}/rootfs{outside}/*"
        assert sorted(p.name for p in Path(fleet.config["state_dir"]).glob(inside)) == names.split()


HOSTILE = {
    "dot-dot": (lambda out: [entry("../" * 20 + f"{out}/new")], '".."'),
    "link-to-host": (lambda out: [hard_link("a", out / "bait")], "linking it"),
    "link-by-dot-dot": (lambda out: [hard_link("a", "../" * 20 + f"{out}/bait")], '".."'),
    "link-by-symlink": (lambda out: [symlink("s", out), hard_link("a", "s/bait")], "linking it"),
    "whiteout-of-parent": (lambda out: [entry(".wh...")], "names no file"),
    "whiteout-of-itself": (lambda out: [entry("bin/.wh..")], "names no file"),
    "root-as-symlink": (lambda out: [symlink(".", out), entry("new")], "must be a directory"),
    "loop": (lambda out: [symlink("a", "b"), symlink("b", "a"), entry("a/new")], "loop"),
    "deep": (lambda out: [entry("d/" * 1000 + "new")], "too long"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_layer_is_refused(fleet, run_image, host, name):
    entries, words = HOSTILE[name]
    session = run_image(OciImage(layer(*entries(host / "outside"))))
    expect_refusal(fleet, session, "layer 2", words)


def test_bombs_are_refused(fleet, run_image):
    sparse = {"GNU.sparse.size": str(1 << 40), "GNU.sparse.map": f"{(1 << 40) - 1},1"}
    holes = layer(entry("holes", b"x", pax_headers=sparse | {"GNU.sparse.numblocks": "1"}))
    expect_refusal(fleet, run_image(OciImage(holes)), "larger than image_cache_bytes")
    padded = OciImage(layer(entry("a")) + bytes(20 << 20), compression="tar+zstd")
    expect_refusal(fleet, run_image(padded), "belong to no file")


@pytest.mark.parametrize("part", ["manifest", "config", "layer", "content"])
def test_each_digest_is_verified(fleet, run_image, part):
    image = OciImage(layer(entry("a", b"signed")), Env=["A=signed"])
    forged = image.files[image.file_of(image.manifest["layers"][1])].replace(b"signed", b"forged")
    if part == "content":
        image.manifest["layers"][1] = image.add(forged, "layer.v1.tar")
        image.seal()
    elif part == "layer":
        image.files[image.file_of(image.manifest["layers"][1])] = forged
    else:
        descriptor = image.descriptor if part == "manifest" else image.manifest["config"]
        image.files[image.file_of(descriptor)] += b" "
    expect_refusal(fleet, run_image(image), "damaged", "its digest is")


@needs_root
def test_owners_are_shifted_and_nothing_is_special(fleet, run_image):
    xattr = {"SCHILY.xattr.trusted.overlay.redirect": "/etc"}
    image = OciImage(
        layer(
            entry("t/su", mode=0o4755),
            entry("t/mail", mode=0o2750, uid=8, gid=9),
            entry("t/beyond", mode=0o6755, uid=1 << 16, gid=(1 << 32) - 1),
            directory("t/dir", pax_headers=xattr),
            entry("t/disk", kind=tarfile.BLKTYPE, devmajor=7, mode=0o666),
            entry("t/null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3, mode=0o666),
            entry("t/pipe", kind=tarfile.FIFOTYPE, mode=0o666),
        )
    )
    assert run_image(image, "root-default").sh("cd /t; stat -c '%n %a %u %g' *").splitlines() == [
        *("beyond 755 65534 65534", "dir 755 0 0", "mail 2750 8 9", "su 4755 0 0")
    ]
    (cache,) = Path(fleet.config["state_dir"]).glob("images-*")
    stored = cache / image.id.replace("sha256:", "image-") / "rootfs/t"
    assert (stored / "mail").stat().st_uid == int(cache.name.removeprefix("images-")) + 8
    assert not os.listxattr(stored / "dir")
    assert (cache.stat().st_uid, cache.stat().st_mode & 0o777) == (0, 0o700)
