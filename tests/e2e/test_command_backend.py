"""What is particular to the command backend, mostly with examples/ssh and a real sshd."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from harness.client import expect_error, expect_ok
from harness.fleet import Fleet
from harness.images import STATIC_GUEST
from harness.sites import Ssh
from harness.ssh import EXAMPLE as EXAMPLE_DIR
from harness.ssh import example_profile
from harness.util import (
    HOLD,
    command_line,
    descendants,
    given_time,
    is_running,
    peak_mib,
    process_name,
    public_folder,
    stat_fields,
    unique,
    wait_for,
)

EXAMPLE = example_profile()
START_LIMITS = (3, 12, 48)
IDLE = {"backend": "command"} | {key: ["true", "{name}"] for key in ("create", "attach", "destroy")}


def script(text, *arguments):
    """A command that is this shell script. Braces in it are literal."""
    return ["sh", "-c", text.replace("{", "{{").replace("}", "}}"), "sh", *arguments]


@pytest.fixture(scope="module")
def site():
    with public_folder() as folder, contextlib.closing(Ssh(folder)) as made:
        yield made


@pytest.fixture(scope="module")
def fleet(brokers, site, tmp_path_factory):
    folder = site.folder
    (folder / "acme").mkdir()
    (folder / "acme").chmod(0o777)
    mounts = [
        {"source": f"{folder}/{{tenant}}", "target": f"/{mode}", "mode": mode}
        for mode in ("ro", "rw")
    ]
    words = ["{fleet}", "{name}:{tenant}", "{{name}} $HOME *", "", "-v={mount}", "{image}"]
    words += ["{cpus} {memory_mb} {pids} {workspace_mb}"]
    blocked = f'[ ! -e {folder}/blocked ] || {{ echo no route >&2; exit 255; }}; exec "$@"'
    profiles = {
        "default": {},
        "host": {"image": None, "mounts": mounts},
        "missing": {"image": "/no/such/image"},
        "recording": {
            "create": script(f'cat > {folder}/input; printf "%s\\n" "$@" > {folder}/words', *words),
            "attach": script("echo the door is locked >&2", "{name}"),
            **{"mounts": mounts, "image": "i", "cpus": 0.5, "memory_mb": 64, "pids": 7},
            **{"list": ["true", "{fleet}"], "reach": "recording"},
        },
        "noisy": {
            "create": script(
                r"yes | head -c 200000000 >&2; printf 'bad \377 end\n' >&2; exit 3",
                "{fleet}{name}",
            )
        },
        "stuck": {
            "create": script(f"sleep 600 & echo $! > {folder}/stuck; wait", "{fleet}{name}"),
            "start_sec": 5,
        },
        "counted": {
            "list": script(f'"$@" || {{ echo >> {folder}/lists; exit 1; }}', *EXAMPLE["list"]),
            "reach": "counted",
        },
    }
    profiles["cramped"] = profiles["recording"] | {"workspace_mb": 5}
    listless = {"attach": script(blocked, *EXAMPLE["attach"]), "list": None, "reach": "listless"}
    profiles |= {f"listless-{sec}": listless | {"start_sec": sec} for sec in START_LIMITS}
    made = Fleet(brokers, tmp_path_factory.mktemp("fleet"), site=site, workers=1, profiles=profiles)
    with contextlib.closing(made):
        yield made


def test_create_gets_its_placeholders_and_the_guest_and_no_shell(site, fleet):
    result = fleet.session("$(touch x)", tenant="acme", profile="recording").exec("true")
    expect_error(result, "failed", "sandbox_failed", "the door is locked")
    mark, name, *rest = (site.folder / "words").read_text().splitlines()
    assert mark == fleet.config["fleet"] and name.startswith("bf-") and name.endswith(":acme")
    mounts = [f"-v={site.folder}/acme:/{mode}:{mode}" for mode in ("ro", "rw")]
    assert rest == ["{name} $HOME *", "", *mounts, "i", "0.5 64 7 0"]
    with open(fleet.config["guest"], "rb") as guest:
        assert (site.folder / "input").read_bytes() == guest.read()


def test_create_is_asked_for_the_room_that_the_saved_files_need(site, fleet):
    session = fleet.session(tenant="acme")
    saved = expect_ok(session.exec("head -c 21000000 /dev/urandom > big"))["snapshot"]
    fork = fleet.session(tenant="acme", profile="cramped")
    expect_ok(fork.run("snapshot", op="restore", snapshot=saved))
    expect_error(fork.exec("true"), "failed", "sandbox_failed", "the door is locked")
    assert 20 < int((site.folder / "words").read_text().split()[-1]) < 200


def test_the_example_confines_a_sandbox_and_gives_it_its_mounts(site, fleet):
    session = fleet.session(tenant="acme", profile="host")
    assert session.sh("echo $0; echo shared > /rw/file; cat /ro/file") == "bash\nshared\n"
    assert (site.folder / "acme/file").stat().st_uid != 0
    for path in ("/ro/x", "/usr/x", "/x"):
        assert "Read-only" in session.exec(f"touch {path}")["stderr"]
    assert session.sh("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    assert session.run("exec", argv=["ls", "/proc/self/fd"])["stdout"] == "0\n1\n2\n3\n"
    assert "SSH" not in session.sh("env")
    assert session.sh("find / -path /usr -prune -o -type s -print 2>/dev/null; true") == ""


def test_a_create_that_keeps_the_environment_gives_jobs_no_aws_login(site, new_fleet):
    careless = site.folder / "careless-host"
    careless.write_text((EXAMPLE_DIR / "boxfleet-host").read_text().replace(" env -i ", " env "))
    keys = ("create", "attach", "identify", "destroy", "list")
    local = {key: ["sh", str(careless), *EXAMPLE[key][4:]] for key in keys}
    local["create"] = script('[ "$AWS_ROLE_ARN" ] && AWS_OWN=1 exec "$@"', *local["create"])
    env = {"AWS_ROLE_ARN": "r", "AWS_SECRET_ACCESS_KEY": "s", "BOXFLEET_S3_SESSION_TOKEN": "t"}
    env |= {"BOXFLEET_HOST_DIR": str(site.home), "INHERITED": "1"}
    fleet = new_fleet(site=site, workers=1, env=env, profiles={"default": local})
    seen = fleet.session().sh("env").splitlines()
    assert "INHERITED=1" in seen
    assert [line for line in seen if "AWS_" in line or "BOXFLEET_S3" in line] == ["AWS_OWN=1"]


def test_a_failed_create_says_why_and_leaves_nothing(site, fleet):
    before = site.sandboxes(fleet)
    result = fleet.session(profile="missing").exec("true")
    expect_error(result, "failed", "sandbox_failed", "create", "/no/such/image is not a folder")
    result = fleet.session(tenant="nobody", profile="host").exec("true")
    expect_error(result, "failed", "sandbox_failed", f"{site.folder}/nobody")
    wait_for(lambda: site.sandboxes(fleet) == before, "the half-made sandbox to go")


def test_only_the_end_of_a_flood_of_errors_is_kept(fleet):
    before = peak_mib(fleet.workers[0].pid)
    result = fleet.session(profile="noisy").exec("true")
    expect_error(result, "failed", "sandbox_failed", "exited with 3", "y y bad \ufffd end")
    assert peak_mib(fleet.workers[0].pid) - before < 32


def test_a_command_that_does_not_end_is_killed_with_its_children(site, fleet):
    result = fleet.session(profile="stuck").exec("true")
    expect_error(result, "failed", "sandbox_failed", "start_sec")
    child = int((site.folder / "stuck").read_text())
    wait_for(lambda: not is_running(child), "the child to be killed")


def test_all_jobs_share_one_attach_and_a_disconnected_one_is_reaped(site, fleet):
    session = fleet.session()
    session.sh("true")
    sandbox = fleet.session_record(session)["sandbox"]

    def attaches():
        return [pid for pid in descendants(fleet.workers[0].pid) if sandbox in command_line(pid)]

    [first] = attaches()
    session.sh("true")
    assert attaches() == [first] and site.cut(fleet, session)
    assert session.exec("true")["sandbox_state"] == "reused"
    wait_for(lambda: stat_fields(first) is None, "the first attach to be reaped")


def test_a_dead_sandbox_is_replaced_and_destroyed(site, fleet):
    session = fleet.session()
    job = session.start(f"mkdir -p shut/in; chmod 000 shut; {HOLD}")
    sandbox = fleet.await_file(session, "begun").parent.parent.name
    cgroups = site.cgroups(fleet, sandbox)
    os.kill(site.guest_pid(fleet, sandbox), signal.SIGKILL)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    assert expect_ok(session.exec("true"))["sandbox_state"] in ("reset", "restored")
    wait_for(lambda: sandbox not in site.sandboxes(fleet), "the dead sandbox to go")
    assert not any(cgroup.exists() for cgroup in cgroups)


def test_while_sshd_is_down_a_failing_list_does_not_count_as_a_lost_sandbox(site, fleet):
    session = fleet.session(profile="counted")
    job = session.start(f"{HOLD}; exit 9")
    workspace = fleet.await_file(session, "begun").parent
    lists = site.folder / "lists"
    site.sshd.stop()
    try:
        assert site.cut(fleet, session)
        wait_for(lambda: lists.exists() and len(lists.read_text()) > 4, "several lists to fail")
    finally:
        site.sshd.start()
    (workspace / "go").touch()
    assert fleet.client.result(job)["exit_code"] == 9


def test_without_list_a_sandbox_that_never_answers_counts_as_gone(site, fleet):
    session = given_time(
        lambda seconds: fleet.session(profile=f"listless-{seconds}"),
        lambda session: session.exec("true")["ok"],
        START_LIMITS,
    )
    job = session.start(HOLD)
    sandbox = fleet.await_file(session, "begun").parent.parent.name
    guest = site.guest_pid(fleet, sandbox)
    (site.folder / "blocked").touch()
    assert site.cut(fleet, session)
    expect_error(fleet.client.result(job), "lost", "sandbox_lost")
    wait_for(lambda: not is_running(guest), "the sandbox to be destroyed")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"create": ["true", "{name}", "{session}"]}, ["{session} is not", "{tenant}"]),
        ({"attach": ["true", "{name}", "{tenant}"]}, ["attach", "{tenant} is not"]),
        ({"list": ["true", "{fleet}", "{name}"]}, ["list", "{name} is not"]),
        ({"destroy": ["true", "{name}", '{"a": 1']}, ["destroy", "stray brace", "{{"]),
        ({"destroy": ["true"]}, ["destroy", "add {name}"]),
        ({"destroy": None}, ["needs `destroy`"]),
        ({"attach": [unique(), "{name}"]}, ["attach", "there is no program"]),
        ({"list": ["true", "{fleet}"]}, ["must both use {fleet}"]),
        ({"mounts": [{"source": "/a", "target": "/b"}]}, ["must use {mount}"]),
    ],
    ids=lambda value: json.dumps(list(value)[0]),
)
def test_a_wrong_profile_stops_the_worker(fleet, changes, words):
    refusal = fleet.refusal_of(IDLE | changes)
    assert all(word in refusal for word in words), refusal


@pytest.mark.parametrize("args", [("list", "fleet"), ("destroy", "fleet", "bf-1")])
def test_the_example_does_not_read_an_error_as_no_sandbox(tmp_path, args):
    def run(home):
        env = {"PATH": os.environ["PATH"], "BOXFLEET_HOST_DIR": str(tmp_path / home)}
        return subprocess.run([EXAMPLE_DIR / "boxfleet-host", *args], env=env, capture_output=True)

    (tmp_path / "loop").symlink_to("loop")
    assert (run("missing").returncode, run("missing").stdout) == (0, b"")
    assert run("loop").returncode != 0


def test_the_example_destroys_a_sandbox_that_is_still_being_created():
    with public_folder() as home:
        env = {"PATH": os.environ["PATH"], "BOXFLEET_HOST_DIR": str(home)}

        def start(verb, **options):
            argv = [EXAMPLE_DIR / "boxfleet-host", verb, "fleet", "bf-1"]
            return subprocess.Popen(argv, env=env, **options)

        with start("create", stdin=subprocess.PIPE) as create:
            wait_for((home / "fleet/bf-1/boxfleet/boxfleet-guest").exists, "it to read the guest")
            with start("destroy") as destroy:
                wait_for(lambda: "flock" in map(process_name, descendants(destroy.pid)), "a wait")
                create.communicate(STATIC_GUEST.read_bytes())
        assert (create.returncode, destroy.returncode) == (0, 0) and not list(home.iterdir())
