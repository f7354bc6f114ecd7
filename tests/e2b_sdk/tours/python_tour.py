"""Every public method of the installed `e2b`. The last test finds those that are left out."""

import datetime
import fnmatch
import io
import os
import time
import urllib.request

import e2b
import pytest
import recorder
from recorder import IS_ASYNC, api

Sandbox, Template, Volume, Secret = map(api, ("Sandbox", "Template", "Volume", "Secret"))
IS_NEW = Secret is not None
URL = os.environ["E2B_API_URL"]
PATIENCE = float(os.environ["TOUR_PATIENCE"])

# These only prepare for calls that are refused, or need what those would give.
UNSUPPORTED = [
    "Template.from_*",
    "Template.skip_cache",
    "Template.to_*",
    "Secret.fill",
    "Secret.iam_token",
    "Volume.*_file",
    "Volume.exists",
    "Volume.make_dir",
    "Volume.remove",
    "Volume.update_metadata",
    "Volume.name",
    "Volume.token",
    "Volume.volume_id",
    "SecretPaginator.has_next",
    "SecretPaginator.next_token",
    "Template*Paginator.has_next",
    "Template*Paginator.next_token",
]


@pytest.fixture(scope="module")
def box():
    made = Sandbox.create(metadata={"tour": "a b&c"}, envs={"KEPT": "1"}, timeout=3000)
    yield made
    made.kill()


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def fetch(url, data=None, headers=None):
    assert url.startswith(URL)
    request = urllib.request.Request(url, data, headers or {})
    with urllib.request.urlopen(request, timeout=PATIENCE) as reply:
        return reply.read()


def refused(function, *arguments, **options):
    with pytest.raises(Exception, match="not supported"):
        function(*arguments, **options)


def test_a_sandbox_is_described_and_listed(box):
    info = box.get_info()
    assert (info.sandbox_id, info.metadata) == (box.sandbox_id, {"tour": "a b&c"})
    assert info.state == "running" and box.is_running()
    box.set_timeout(6000)
    assert box.get_info().end_at - info.end_at > datetime.timedelta(seconds=2900)
    assert Sandbox.connect(box.sandbox_id).commands.run("echo $KEPT").stdout == "1\n"
    pages = Sandbox.list(query=e2b.SandboxQuery(metadata={"tour": "a b&c"}))
    assert pages.has_next and [each.sandbox_id for each in pages.next_items()] == [box.sandbox_id]
    assert not pages.has_next and not pages.next_token
    sample = eventually(box.get_metrics)[-1]
    assert 0 < sample.mem_used < sample.mem_total and sample.cpu_count == info.cpu_count
    assert box.sandbox_domain == box.connection_config.domain == os.environ["E2B_DOMAIN"]
    assert box.envd_api_url == box.envd_direct_url == URL
    if IS_NEW:
        box.set_paused_retention(86400)
        assert box.get_info().lifecycle["paused_retention"] == 86400
    box.update_network({"allow_internet_access": False})
    assert box.commands.run("echo on").stdout == "on\n"


def test_commands(box):
    seen = []
    options = {"envs": {"A": "é"}, "cwd": "/tmp", "on_stdout": seen.append}
    done = box.commands.run("echo $A $PWD $(id -un); echo no >&2", **options)
    assert (done.stdout, done.stderr, done.exit_code) == ("é /tmp user\n", "no\n", 0)
    assert "".join(seen) == done.stdout
    assert box.commands.run("id -un; pwd", user="root").stdout == "root\n/root\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("exit 3")
    assert failure.value.exit_code == 3
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1000", timeout=1)

    cat = box.commands.run("cat", background=True, stdin=True)
    cat.send_stdin("a")
    box.commands.send_stdin(cat.pid, "b")
    cat.close_stdin()
    assert cat.wait().stdout == "ab"
    if IS_ASYNC:
        assert (cat.stdout, cat.stderr, cat.exit_code, cat.error or None) == ("ab", "", 0, None)

    first = box.commands.run("tac", background=True, stdin=True)
    first.disconnect()
    assert first.pid in [each.pid for each in box.commands.list()]
    again = box.commands.connect(first.pid)
    if IS_NEW:
        stream_input(box.commands, first.pid, "1\n", "2\n")
    else:
        box.commands.send_stdin(first.pid, "1\n2\n")
    box.commands.close_stdin(first.pid)
    assert again.wait().stdout == "2\n1\n"

    for kill in (lambda each: each.kill(), lambda each: box.commands.kill(each.pid)):
        sleeper = box.commands.run("sleep 1000", background=True)
        assert kill(sleeper)
        with pytest.raises(e2b.CommandExitException):
            sleeper.wait()
        assert not box.commands.kill(sleeper.pid)


def stream_input(owner, pid, *parts):
    if not IS_ASYNC:
        owner.stream_input(pid, iter(parts))
        return
    handle = owner.stream_input(pid)
    for part in parts:
        handle.send(part)
    handle.close()


def test_terminals(box):
    screen = []
    listen = {"on_data": screen.append} if IS_ASYNC else {}
    first = box.pty.create(e2b.PtySize(rows=24, cols=80), **listen)
    first.disconnect()
    again = box.pty.connect(first.pid, **listen)
    box.pty.resize(first.pid, e2b.PtySize(rows=30, cols=100))
    if IS_NEW:
        stream_input(box.pty, first.pid, b"true", b"\n")
    box.pty.send_stdin(first.pid, b"stty size; exit\n")
    assert again.wait(**{} if IS_ASYNC else {"on_pty": screen.append}).exit_code == 0
    assert b"30 100" in b"".join(screen)
    other = box.pty.create(e2b.PtySize(rows=24, cols=80), **listen)
    assert box.pty.kill(other.pid)
    with pytest.raises(e2b.CommandExitException):
        other.wait()


def test_files(box):
    files = box.files
    assert files.write("d/a.txt", "é", metadata={"k": "v"}).path == "/home/user/d/a.txt"
    assert files.read("~/d/a.txt") == files.read("d/a.txt", gzip=True) == "é"
    data = os.urandom(300_000)
    files.write("d/big", io.BytesIO(data), use_octet_stream=True, gzip=True)
    assert files.read("d/big", format="bytes") == data
    both = files.write_files([{"path": f"d/e/{name}", "data": name} for name in "xy"])
    assert [each.name for each in both] == ["x", "y"]
    info = files.get_info("d/a.txt")
    assert (info.size, info.mode, info.owner, info.metadata) == (2, 0o644, "user", {"k": "v"})
    assert files.make_dir("d/f") and not files.make_dir("d/f")
    assert files.rename("d/e/y", "d/f/z").path == "/home/user/d/f/z"
    names = [each.name for each in files.list("d", depth=2)]
    assert sorted(names) == ["a.txt", "big", "e", "f", "x", "z"]
    files.remove("d/e")
    assert files.exists("d/f/z") and not files.exists("d/e")
    with pytest.raises(e2b.NotFoundException):
        files.read("d/e/x")

    events = []
    watch = files.watch_dir("d/f", *[events.append] * IS_ASYNC)
    files.write("d/f/new", "1")

    def has_seen_write():
        events.extend([] if IS_ASYNC else watch.get_new_events())
        return ("new", e2b.FilesystemEventType.WRITE) in [(e.name, e.type) for e in events]

    eventually(has_seen_write)
    watch.stop()


def test_signed_urls_and_hosts(box):
    form = (
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\nup\r\n--b--\r\n'
    )
    url = box.upload_url("www/page", use_signature_expiration=1000)
    fetch(url, form, {"Content-Type": "multipart/form-data; boundary=b"})
    assert fetch(box.download_url("www/page")) == b"up"

    server = box.commands.run("python3 -m http.server -b 127.0.0.1 -d www 8000", background=True)
    box.commands.run("until curl -s 127.0.0.1:8000; do sleep 0.1; done")
    headers = {"Host": box.get_host(8000)}
    headers["E2B-Traffic-Access-Token"] = box.traffic_access_token or ""
    assert fetch(f"{URL}/page", headers=headers) == b"up"
    server.kill()


def test_git(box):
    git = box.git
    git.configure_user("A", "a@example.invalid")
    git.dangerously_authenticate("name", "secret", host="example.invalid")
    assert "name:secret@example.invalid" in box.files.read(".git-credentials")
    git.set_config("pull.ff", "only")
    assert git.get_config("pull.ff") == "only"
    git.init("/tmp/origin", bare=True, initial_branch="main")
    git.init("/tmp/one", initial_branch="main")
    git.remote_add("/tmp/one", "origin", "/tmp/origin")
    assert git.remote_get("/tmp/one", "origin") == "/tmp/origin"

    def publish(text):
        box.files.write("/tmp/one/f", text)
        git.add("/tmp/one")
        git.commit("/tmp/one", text)
        git.push("/tmp/one", remote="origin", branch="main")

    publish("1")
    git.clone("/tmp/origin", path="/tmp/two")
    publish("2")
    git.pull("/tmp/two")
    box.files.write("/tmp/two/f", "changed")
    assert not git.status("/tmp/two").is_clean
    git.restore("/tmp/two", ["f"])
    assert box.files.read("/tmp/two/f") == "2"
    git.create_branch("/tmp/two", "side")
    git.reset("/tmp/two", mode="hard", target="HEAD~")
    assert box.files.read("/tmp/two/f") == "1"
    git.checkout_branch("/tmp/two", "main")
    git.delete_branch("/tmp/two", "side")
    assert git.branches("/tmp/two").branches == ["main"]


def test_pauses_snapshots_and_forks(box):
    box.files.write("kept", "1")
    for pause in (box.pause, box.beta_pause):
        pause()
        assert box.get_info().state == "paused" and not box.is_running()
        assert box.connect().files.read("kept") == "1"
    snapshot = box.create_snapshot().snapshot_id
    pages = box.list_snapshots()
    assert [each.snapshot_id for each in pages.next_items()] == [snapshot]
    assert not pages.has_next and not pages.next_token
    for copy in [Sandbox.create(snapshot), *(box.fork() if IS_NEW else [])]:
        assert copy.files.read("kept") == "1"
        assert copy.kill() and not copy.is_running() and not Sandbox.kill(copy.sandbox_id)
    assert Sandbox.delete_snapshot(snapshot) and not Sandbox.delete_snapshot(snapshot)


def test_what_is_not_supported_says_so(box):
    template = e2b.Template().from_base_image()
    for build in (Template.build, Template.build_in_background):
        refused(build, template, "name")
    refused(Template.get_build_status, e2b.BuildInfo("t", "b", "name", "name"))
    refused(Template.assign_tags, "name", "tag")
    refused(Template.remove_tags, "name", "tag")
    refused(Template.get_tags, "name")
    assert Template.exists("base") and not Template.alias_exists("unknown")

    for function in (Volume.create, Volume.connect, Volume.destroy, Volume.get_info):
        refused(function, "name")
    refused(Volume.list)

    refused(Sandbox.create, mcp={"duckduckgo": {}})
    assert box.get_mcp_url() == f"https://{box.get_host(50005)}/mcp"
    with pytest.raises(e2b.NotFoundException):
        box.get_mcp_token()

    if IS_NEW:
        refused(Template.get_info, "name")
        assert not Template.delete("unknown")
        for pages in (Template.list(), Template.list_builds("name"), Secret.list()):
            refused(pages.next_items)
        for function in (Secret.create, Secret.update):
            refused(function, "name", "value")
        for function in (Secret.get_info, Secret.exists, Secret.destroy):
            refused(function, "name")


def test_no_public_method_is_left_out():
    members = recorder.public_members()
    assert {"Sandbox.create", "Commands.run", "Filesystem.read", "Git.clone"} <= members
    listed = {name for pattern in UNSUPPORTED for name in fnmatch.filter(members, pattern)}
    assert not " ".join(sorted(members - recorder.used - listed))
