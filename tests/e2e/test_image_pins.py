"""A session with root stays on the image that its changes are based on, on every backend."""

import contextlib
import os

import pytest

from harness import images
from harness.client import expect_error, expect_ok
from harness.enclosure import run_tool
from harness.fleet import Fleet
from harness.oci import DistributionRegistry, OciImage, entry, layer
from harness.sites import SITES
from harness.util import unique

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
exhaustive = pytest.mark.exhaustive
SHOW = "cat /version /changed"


def new_image(version):
    """No server has it yet."""
    files = images.busybox_files() | {"version": version.encode()}
    return images.Image(unique("pinned"), files, Env=["PATH=/bin", f"ID={unique()}"])


@pytest.fixture
def fleet(brokers, open_site):
    """Has no worker until `move`, which leaves it with one, for a profile on a site."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(open_site("bubblewrap"))
        made = Fleet(brokers, home.folder, workers=0, site=home, guest=str(images.STATIC_GUEST))
        sites = {"bubblewrap": home}

        def site_of(backend):
            if backend not in sites:
                sites[backend] = stack.enter_context(open_site(backend))
                made.closers.callback(sites[backend].clean, made)
            return sites[backend]

        def move(site, *flags, env=(), **keys):
            for worker in made.workers:
                worker.stop()
            made.site = site
            made.config |= {"redis": made.server.socket_url}
            made.reconfigure(default=keys)
            made.workers = [made.add("worker", unique("w"), *flags, **site.env | dict(env))]

        made.site_of, made.move = site_of, move
        with contextlib.closing(made):
            yield made


def change_root(fleet):
    session = fleet.session()
    session.sh("printf ' changed' > /changed; echo kept > /workspace/file", user="root")
    expect_ok(session.op("hibernate"))
    return session


def resume(session):
    shown = session.sh(f"{SHOW}; touch /{unique()}", user="root")
    expect_ok(session.op("hibernate"))
    return shown


def expect_unavailable(session, *words):
    result = session.exec(SHOW)
    expect_error(result, "failed", "sandbox_failed", "not available", "session configure", *words)


def forget(fleet, site, image):
    """Removes an image from a site. Returns the flags for its next worker."""
    if site.profile.get("backend") == "docker":
        site.server.cli("rmi", image.name)
    elif site.profile.get("backend") == "kubernetes":
        remove = [*site.server.load_argv()[:-2], "rm", image.name, images.digest(image.config)]
        run_tool(remove)
    getattr(getattr(site, "server", None), "loaded", set()).discard(image)
    return ["--state-dir", fleet.folder / unique("state")]


@pytest.mark.parametrize(
    "backend",
    [name if name == "bubblewrap" else pytest.param(name, marks=exhaustive) for name in SITES],
)
def test_a_session_keeps_its_image_when_the_profile_gets_another(fleet, backend):
    site, old, new = fleet.site_of(backend), new_image("old"), new_image("new")
    fleet.move(site, **site.root_profile(old))
    session = change_root(fleet)

    fleet.move(site, **site.root_profile(new))
    assert fleet.session().sh("cat /version") == "new"
    if backend != "ssh":  # it has only the profile's folder
        assert resume(session) == "old changed"

    fleet.move(site, *forget(fleet, site, old), **site.root_profile(new))
    expect_unavailable(session, images.digest(old.config), images.digest(new.config))

    fleet.move(site, **site.root_profile(old))
    assert resume(session) == "old changed"


@exhaustive
def test_an_archives_image_is_recognised_from_bubblewrap_to_kubernetes_and_back(fleet):
    image, session = new_image("same"), None
    for backend in [*SITES, "bubblewrap"]:
        site = fleet.site_of(backend)
        fleet.move(site, **site.root_profile(image))
        session = session or change_root(fleet)
        assert resume(session) == "same changed"


@exhaustive
def test_the_ssh_example_gives_a_folder_the_id_that_bubblewrap_does(fleet):
    folder = fleet.site.unpack(new_image("folder"))
    fleet.move(fleet.site, root=True, image=folder)
    session = change_root(fleet)
    fleet.move(fleet.site_of("ssh"), root=True, image=folder)
    assert resume(session) == "folder changed"


@exhaustive
@pytest.mark.parametrize("backend", ["docker", "kubernetes"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_moved_tag_is_pulled_by_digest_on_another_backend(fleet, tmp_path, backend, is_first):
    """The bubblewrap worker joins the server's network, where the registry is."""
    other = fleet.site_of(backend)
    fleet.enter = other.server.enter
    with contextlib.closing(DistributionRegistry(tmp_path, fleet.enter)) as registry:
        other_keys = other.direct_way()
        if backend == "kubernetes":
            other.space.enforce("baseline")
            login = f"--from-file=.dockerconfigjson={registry.env['HOME']}/.docker/config.json"
            other.space.cli("create", "secret", "docker-registry", "login", login)
            other_keys["pod_template"] = other._template(imagePullSecrets=[{"name": "login"}])

        def push(version):
            files = layer(entry("version", version.encode()), entry(unique()))
            return registry.push(OciImage(files, compression="tar+gzip"), "app:1")

        def move(site, reference):
            keys = {"root": True, "image": reference, "pull": "missing"}
            keys |= other_keys if site is other else {}
            fleet.move(site, env=registry.env, **keys)

        sites = [other, fleet.site_of("bubblewrap")][:: 1 if is_first else -1]
        move(sites[0], push("old"))
        session = change_root(fleet)
        move(sites[1], push("new"))
        assert resume(session) == "old changed"
        assert fleet.session().sh("cat /version") == "new"
        move(sites[0], push("newer"))
        assert resume(session) == "old changed"


@exhaustive
def test_a_pin_does_not_bring_back_an_image_that_sessions_may_no_longer_choose(fleet, tmp_path):
    site = fleet.site_of("bubblewrap")
    with contextlib.closing(DistributionRegistry(tmp_path)) as registry:
        own, chosen = (
            registry.push(OciImage(layer(entry("version", name.encode()))), f"{name}:1")
            for name in ("own", "chosen")
        )
        fleet.move(site, env=registry.env, root=True, image=own, choices={"images": [chosen]})
        session = fleet.session()
        expect_ok(session.op("configure", image=chosen))
        snapshot = expect_ok(session.exec("touch /changed", user="root"))["snapshot"]
        fleet.move(site, env=registry.env, root=True, image=own)
        fork = fleet.session()
        expect_ok(fork.snapshot("restore", snapshot=snapshot))
        result = fork.exec(SHOW)
        assert result["stdout"] == "own" and "were dropped" in str(result["warnings"])


@exhaustive
def test_nor_does_a_pin_that_a_stricter_worker_saves_from_an_adopted_sandbox(fleet, tmp_path):
    site = fleet.site_of("bubblewrap")
    with contextlib.closing(DistributionRegistry(tmp_path)) as registry:
        own, chosen = (
            registry.push(OciImage(layer(entry("version", name.encode()))), f"{name}:1")
            for name in ("own", "chosen")
        )
        fleet.move(site, env=registry.env, root=True, image=own, choices={"images": [chosen]})
        session = fleet.session()
        expect_ok(session.op("configure", image=chosen))
        script = "touch /changed started; until [ -e gate ]; do sleep 0.05; done"
        job = session.start(script, user="root")
        gate = fleet.await_file(session, "started").with_name("gate")
        fleet.workers.pop().kill()
        fleet.move(site, env=registry.env, root=True, image=own)
        gate.touch()

        fork = fleet.session()
        snapshot = expect_ok(fleet.client.result(job))["snapshot"]
        expect_ok(fork.snapshot("restore", snapshot=snapshot))
        result = fork.exec(SHOW)
        assert result["stdout"] == "own" and "were dropped" in str(result["warnings"])
