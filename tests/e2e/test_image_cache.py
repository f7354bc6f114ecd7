"""Where bubblewrap's images come from, and the cache that a host's workers share."""

import contextlib
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from harness import images
from harness.client import expect_error, expect_ok
from harness.oci import (
    DistributionRegistry,
    OciImage,
    cached_images,
    entry,
    layer,
    replace_file,
    skopeo_env,
)
from harness.util import (
    BOXFLEET,
    PATIENCE,
    ROOT,
    children,
    is_running,
    process_name,
    public_folder,
    suspend,
    unique,
    wait_for,
)
from harness.web import Web

GUEST = str(images.STATIC_GUEST)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def versioned(version, size=0, **options):
    return OciImage(layer(entry("version", version.encode()), entry("big", bytes(size))), **options)


def write_folder(folder):
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=images.busybox().layer, check=True)
    return folder


def work_dirs(fleet, pattern="*"):
    return list(Path(fleet.config["state_dir"]).glob(f"images-*/work-*/{pattern}"))


def unpacks(fleet):
    return sum(daemon.log().count("unpacked the image") for daemon in fleet.daemons)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with contextlib.closing(DistributionRegistry(tmp_path_factory.mktemp("registry"))) as server:
        yield server


class SlowRegistry:
    """Serves one image, and holds its last layer back until `released` is set."""

    def __init__(self, image, folder):
        self.image, self.asked, self.released = image, threading.Event(), threading.Event()
        self.held = image.manifest["layers"][-1]["digest"]
        self.web = Web(self.answer)
        host = self.web.url.removeprefix("http://")
        self.reference, self.env = f"{host}/slow:1", skopeo_env(folder / "home", host)

    def answer(self, request):
        name = request.path.rpartition("/")[2]
        if name == self.held:
            self.asked.set()
            self.released.wait(PATIENCE)
        descriptor = self.image.descriptor if "/manifests/" in request.path else {"digest": name}
        body = self.image.files.get(self.image.file_of(descriptor), b"{}")
        request.reply(200, body, {"Content-Type": descriptor.get("mediaType")})

    def close(self):
        self.released.set()
        self.web.close()


@pytest.fixture
def slow(tmp_path):
    with contextlib.closing(SlowRegistry(versioned("slow"), tmp_path)) as server:
        yield server


def test_a_host_pulls_an_image_once_with_the_users_login(new_fleet, registry):
    image = versioned("1", compression="tar+gzip").join(versioned("foreign", architecture="s390x"))
    reference = registry.push(image, "team/app:1")
    profiles = {pull: {"image": reference, "pull": pull} for pull in ("missing", "always", "never")}
    profiles["digest"] = {"image": f"{reference}@{image.descriptor['digest']}"}
    profiles["typo"] = {"image": reference + "0"}
    fleet = new_fleet(guest=GUEST, env=registry.env, profiles=profiles)

    def version(profile):
        return fleet.session(profile=profile).sh("cat /version")

    never = fleet.session(profile="never").exec("true")
    expect_error(never, "failed", "sandbox_failed", reference, '"pull"')
    jobs = [fleet.session(profile="missing").job("exec", command="cat /version") for _ in range(6)]
    results = [expect_ok(fleet.client.result(job)) for job in fleet.client.send_many(jobs)]
    assert {(result["worker"], result["stdout"]) for result in results} == {
        ("w1", "1"),
        ("w2", "1"),
    }
    assert [version(profile) for profile in ("never", "always", "digest")] == ["1"] * 3
    assert (registry.downloads(image.manifest["layers"][1]), unpacks(fleet)) == (1, 1)
    assert cached_images(fleet) == {image.id}

    registry.push(versioned("2", compression="tar+zstd"), "team/app:1")
    assert [version(name) for name in ("missing", "always", "missing", "digest")] == [*"1221"]
    typo = fleet.session(profile="typo").exec("true")
    expect_error(typo, "failed", "sandbox_failed", reference + "0", "manifest unknown")


@pytest.mark.exhaustive
def test_a_pull_without_a_login_says_so(new_fleet, registry, tmp_path):
    profiles = {"default": {"image": registry.push(versioned("private"), "private")}}
    env = skopeo_env(tmp_path / "home", registry.host)
    fleet = new_fleet(workers=1, guest=GUEST, env=env, profiles=profiles)
    result = fleet.session().exec("true")
    expect_error(result, "failed", "sandbox_failed", "authentication required", "skopeo login")


@pytest.mark.exhaustive
def test_a_failed_pull_starts_with_its_cause(new_fleet, registry, tmp_path):
    def error_of(image, env):
        profiles = {"default": {"choices": {"images": [f"{registry.host}/*"]}}}
        session = new_fleet(guest=GUEST, env=env, profiles=profiles).session()
        expect_ok(session.op("configure", image=image))
        message = expect_error(session.exec("true"), "failed", "sandbox_failed")["error"]["message"]
        assert "level=" not in message and "login" not in message
        return message

    typo = registry.push(versioned("1"), "app:1") + "0"
    assert error_of(typo, registry.env).startswith(f"the image {typo}: the registry has no such")
    plain = error_of(typo, skopeo_env(tmp_path / "home", "other.invalid"))
    assert plain.startswith(f"the image {typo}: the registry has no TLS")
    assert "registries.conf" in plain


def test_a_pull_outlasts_a_cancel_and_start_sec(new_fleet, slow):
    patient = {"image": slow.reference}
    profiles = {"default": patient, "hasty": patient | {"start_sec": 0.3}}
    fleet = new_fleet(workers=1, guest=GUEST, env=slow.env, profiles=profiles)
    session = fleet.session()
    job = session.start("true")
    assert slow.asked.wait(PATIENCE)
    expect_ok(session.run("cancel", all=True))
    assert fleet.client.result(job)["status"] == "cancelled"
    hasty = fleet.session(profile="hasty").exec("true")
    expect_error(hasty, "failed", "sandbox_failed", slow.reference, "still being loaded")

    slow.released.set()
    wait_for(lambda: cached_images(fleet), "the pull to end without a job")
    assert session.sh("cat /version") == "slow"
    assert sum(slow.held in line for line in slow.web.seen) == 1


def test_a_manifest_cannot_make_the_worker_fetch_a_url(new_fleet, slow):
    profiles = {"default": {"image": slow.reference}}
    fleet = new_fleet(workers=1, guest=GUEST, env=slow.env, profiles=profiles)
    for key in ("urls", "URLs", "url\u017f"):
        slow.image = versioned("foreign")
        slow.image.manifest["layers"][1][key] = [f"{slow.web.url}/elsewhere"]
        slow.image.seal()
        expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "refers to URLs")
    assert not any("elsewhere" in line for line in slow.web.seen)


def test_a_session_chooses_an_image_but_never_a_path(new_fleet, registry, tmp_path):
    reference = registry.push(versioned("chosen"), "tasks/one:1")
    archive = replace_file(tmp_path / "own.tar", versioned("own").archive())
    profiles = {"default": {"image": archive, "choices": {"images": ["*"]}}}
    fleet = new_fleet(workers=1, guest=GUEST, env=registry.env, profiles=profiles)
    session = fleet.session()
    other = replace_file(tmp_path / "other.tar", versioned("other").archive())
    for path in (other, "./other.tar", f"oci-archive:{other}", f"dir:{tmp_path}", "docker://a"):
        assert session.op("configure", image=path)["status"] == "rejected"
    assert session.sh("cat /version") == "own"
    expect_ok(session.op("configure", image=reference))
    assert session.sh("cat /version") == "chosen"


@pytest.mark.exhaustive
def test_skopeo_dies_with_its_worker(new_fleet, slow):
    profiles = {"default": {"image": slow.reference}}
    fleet = new_fleet(workers=1, guest=GUEST, env=slow.env, profiles=profiles)
    fleet.session().start("true")
    assert slow.asked.wait(PATIENCE)
    (skopeo,) = [pid for pid in children(fleet.workers[0].pid) if process_name(pid) == "skopeo"]
    fleet.workers[0].kill()
    wait_for(lambda: not is_running(skopeo), "skopeo to end", PATIENCE / 2)


@pytest.mark.exhaustive
def test_a_stalled_pull_fails_and_does_not_keep_a_worker_from_stopping(new_fleet, slow):
    profiles = {"default": {"image": slow.reference, "start_sec": 0.5}}
    fleet = new_fleet(workers=1, guest=GUEST, env=slow.env, profiles=profiles, stall_sec=3)
    expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "still being loaded")
    wait_for(lambda: "sent nothing for stall_sec" in fleet.workers[0].log(), "the pull to fail")
    assert not work_dirs(fleet)

    expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "still being loaded")
    fleet.workers[0].stop()
    assert fleet.workers[0].log().count("sent nothing") == 1 and not work_dirs(fleet)


@pytest.mark.exhaustive
def test_a_crash_leaves_no_half_image(new_fleet, tmp_path):
    image = OciImage(layer(*(entry(f"many/{n}") for n in range(20_000))))
    profiles = {"default": {"image": image.write_layout(tmp_path / "layout")}}
    fleet = new_fleet(workers=1, guest=GUEST, profiles=profiles, lease_sec=2)
    job = fleet.session().start("ls /many | wc -l")
    wait_for(lambda: work_dirs(fleet, "rootfs/many"), "the unpacking")
    suspend(fleet.workers[0])
    assert not cached_images(fleet)
    fleet.workers[0].kill()
    fleet.add("worker", "w2")
    assert expect_ok(fleet.client.result(job))["stdout"] == "20000\n"
    wait_for(lambda: not work_dirs(fleet, "."), "the work directories to go")


@pytest.mark.exhaustive
def test_the_least_recently_used_image_is_evicted_but_none_in_use(new_fleet, tmp_path):
    made = {name: versioned(name, 20 << 20, compression="tar+zstd") for name in "abc"}
    profiles = {name: {"image": made[name].write_layout(tmp_path / name)} for name in made}
    fleet = new_fleet(workers=1, guest=GUEST, profiles=profiles, image_cache_bytes=55 << 20)

    def start(name):
        session = fleet.session(profile=name)
        assert session.sh("cat /version") == name
        return session

    def close(session):
        sandbox = fleet.session_record(session)["sandbox"]
        expect_ok(session.op("close"))
        wait_for(lambda: sandbox not in fleet.site.sandboxes(fleet), "the sandbox to go")

    for name in "abac":
        close(start(name))
    assert cached_images(fleet) == {made["a"].id, made["c"].id} and unpacks(fleet) == 3

    first, second = start("a"), start("c")
    fleet.workers[0].stop()
    fleet.add("worker", "w2")
    first.sh("true"), second.sh("true")
    full = fleet.session(profile="b").exec("true")
    expect_error(full, "failed", "sandbox_failed", "do not fit in image_cache_bytes")
    close(second)
    start("b")
    assert cached_images(fleet) == {made["a"].id, made["b"].id}
    assert first.sh("cat /version") == "a"


@pytest.mark.exhaustive
def test_a_sandbox_holds_its_image_without_its_worker(new_fleet, tmp_path):
    made = {name: versioned(name, 20 << 20, compression="tar+zstd") for name in "ab"}
    profiles = {name: {"image": made[name].write_layout(tmp_path / name)} for name in made}
    fleet = new_fleet(workers=1, guest=GUEST, profiles=profiles, lease_sec=2)
    held = fleet.session(profile="a")
    held.spawn("p", "sleep 600")
    unused = fleet.session(profile="b")
    unused.sh("true")
    expect_ok(unused.op("close"))
    fleet.workers[0].kill()
    fleet.add("worker", "w2", "--image-cache-bytes", "1")
    assert fleet.session(profile="a").sh("cat /version") == "a"
    wait_for(lambda: cached_images(fleet) == {made["a"].id}, "the unused image to go")
    assert held.sh("cat /version") == "a" and held.sleepers(600) == 1


@needs_root
@pytest.mark.exhaustive
def test_images_leave_the_disks_reserve_alone(new_fleet, tmp_path):
    sizes = {"a": 20, "b": 20, "huge": 80}
    made = {n: versioned(n, size << 20, compression="tar+zstd") for n, size in sizes.items()}
    profiles = {
        name: {"image": made[name].write_layout(tmp_path / name), "workspace_mb": 0}
        for name in made
    }
    with public_folder() as disk:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=56m", "tmpfs", disk], check=True)
        try:
            fleet = new_fleet(workers=1, guest=GUEST, profiles=profiles, state_dir=str(disk))
            for name in "ab":
                session = fleet.session(profile=name)
                assert session.sh("cat /version") == name
                assert cached_images(fleet) == {made[name].id}
                expect_ok(session.op("close"))
                wait_for(lambda: not fleet.site.sandboxes(fleet), "the sandbox to go")
            result = fleet.session(profile="huge").exec("true")
            expect_error(result, "failed", "disk_full", "outside its reserve")
            assert not work_dirs(fleet)
            fleet.workers[0].stop()
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def documented_id(folder):
    command = re.search(r"```sh\n(\{ find.*?)```", (ROOT / "docs/images.md").read_text(), re.S)[1]
    return "sha256:" + subprocess.check_output(["sh", "-c", command], cwd=folder, text=True)[:64]


@needs_root
def test_a_folder_with_a_bind_mount_is_refused(new_fleet, tmp_path):
    folder, home = write_folder(tmp_path / "root"), tmp_path / "home"
    home.mkdir()
    (folder / "home").mkdir()
    fleet = new_fleet(workers=0, guest=GUEST, profiles={"default": {"image": str(folder)}})
    script = f'mount --bind {home} {folder}/home && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    fleet.await_ready(fleet.start("worker", "w1", wrapper=wrapper))
    expect_error(fleet.session().exec("true"), "failed", "sandbox_failed", "home is a bind mount")


def test_a_folder_is_copied_and_its_changes_are_noticed(new_fleet, tmp_path):
    folder = write_folder(tmp_path / "root")
    (folder / "bin/version").write_text("1")
    (folder / "bin/a-b c").hardlink_to(folder / "bin/version")
    os.mkfifo(folder / "pipe")
    fleet = new_fleet(workers=1, guest=GUEST, profiles={"default": {"image": str(folder)}})
    first = fleet.session()
    assert first.sh("cat /bin/version; stat -c %h /bin/version; test ! -e /pipe") == "12\n"
    assert cached_images(fleet) == {documented_id(folder)}

    (folder / "bin/version").write_text("2")
    wait_for(lambda: "has changed" in fleet.workers[0].log(), "the worker to notice")
    assert fleet.session().sh("cat /bin/version") == "2"
    (folder / "bin/version").write_text("3")
    folder.touch()
    assert fleet.session().sh("cat /bin/version") == "3"
    assert first.sh("cat /bin/version") == "1"

    fleet.workers[0].stop()
    (folder / "bin/version").write_text("4")
    fleet.add("worker", "w2")
    assert fleet.session().sh("cat /bin/version") == "4"


@needs_root
def test_a_worker_without_root_unpacks_as_itself(new_fleet):
    user = 61234
    closed = {"uid": 5, "mode": 0}
    lower = layer(entry("closed", kind=b"5", **closed), entry("su", mode=0o4755))
    image = OciImage(lower, layer(entry("closed/file", b"read", **closed)))
    with public_folder() as folder:
        for program in (BOXFLEET, images.STATIC_GUEST):
            shutil.copy(program, folder)
        mounts = [{"source": str(folder), "target": "/not/there"}]
        profile = {"image": replace_file(folder / "image.tar", image.archive()), "mounts": mounts}
        places = {name: str(folder / name) for name in ("state_dir", "blobs")}
        fleet = new_fleet(workers=0, profiles={"default": profile}, **places)
        shutil.copy(fleet.config_path, folder)
        subprocess.run(["chown", "-R", f"{user}:{user}", folder], check=True)
        script = f'exec {folder}/boxfleet worker --config {folder}/boxfleet.yaml --id "$5"'
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        worker = fleet.add("worker", "w1", wrapper=[*as_user, "sh", "-c", script])
        shown = fleet.session().sh("cat /closed/file; stat -c ' %a' /su; ls /not/there/image.tar")
        assert shown == "read 755\n/not/there/image.tar\n"
        cache = folder / f"state_dir/images-{user}"
        assert {path.lstat().st_uid for path in cache.rglob("*")} == {user}
        worker.stop()


def test_a_worker_refuses_an_image_that_cannot_work(fleet, tmp_path):
    def refusal(image, **env):
        return fleet.refusal_of({"image": str(image)}, **env)

    assert "No such file" in refusal(tmp_path / "missing.tar")
    assert "contains state_dir" in refusal(fleet.folder)
    for other_transport in (f"oci:{tmp_path}", f"dir:{tmp_path}", "docker://a/b", "--help"):
        assert "not a reference" in refusal(other_transport)
    assert "install the package skopeo" in refusal(f"127.0.0.1:1/{unique()}", PATH=str(tmp_path))


@needs_root
@pytest.mark.exhaustive
def test_dockers_own_formats_keep_the_images_id(new_fleet, engine, registry, tmp_path):
    made = {
        name: images.Image(unique(), images.busybox_files(), Env=[f"A={name}"]) for name in "ab"
    }
    for name, image in made.items():
        (tmp_path / name).write_bytes(
            subprocess.check_output(engine.argv("save", engine.load(image)))
        )
    reference = f"{registry.host}/saved:1"
    push = ["skopeo", "copy", "-q", f"docker-archive:{tmp_path}/b", f"docker://{reference}"]
    subprocess.run(push, env=os.environ | registry.env, check=True)
    profiles = {"a": {"image": str(tmp_path / "a")}, "b": {"image": reference}}
    fleet = new_fleet(workers=1, guest=GUEST, env=registry.env, profiles=profiles)
    assert [fleet.session(profile=name).sh("printf $A") for name in made] == [*made]
    assert cached_images(fleet) == {images.digest(image.config) for image in made.values()}
