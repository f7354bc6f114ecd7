"""The profile's user_name, home and writable_dirs."""

import pytest

from harness import images
from harness.client import expect_ok

ACCOUNT = {"user_name": "user", "home": "/home/user"}
# As Debian's does, the profile resets PATH. The image has both the name and the id for others.
FILES = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/srv:/bin/sh\nuser:x:7:7::/:",
    "etc/group": b"root:x:0:\nuser:x:7:\nnode:x:1000:\n",
    "etc/profile": b"PATH=/bin\nfor script in /etc/profile.d/*.sh; do . $script; done\n",
    "etc/profile.d": None,
}


def stock_image():
    return images.Image("stock", images.busybox_files() | FILES, Env=["PATH=/bin"])


def check_account(fleet, **profile):
    """Returns the session, and a fork of it."""
    session = fleet.session(**profile)
    who = "whoami; id -gn; echo $USER $LOGNAME $HOME ~ ~user; cd; pwd -P; stat -c '%U %G' ."
    expected = "user\nuser\nuser user /home/user /home/user /home/user\n/home/user\nuser user\n"
    assert session.sh(who) == session.sh(who, user="user") == expected

    session.sh("cd; mkdir -p .local/bin; echo 'echo mine' > .local/bin/tool; chmod +x .local/bin/*")
    login = session.exec("sh -l -c 'tool; echo $PATH'; echo $PATH")
    said, inside, outside = login["stdout"].splitlines()
    assert (said, inside, login["stderr"]) == ("mine", outside, "")

    expect_ok(session.file("write", path="/home/user/a/b", content="kept", user="user"))
    entry = expect_ok(session.file("stat", path="/home/user/a/b"))["entry"]
    assert (entry["owner"], entry["group"]) == ("user", "user")
    files = "cd; stat -c '%U %a' a a/b; cat a/b"
    state = expect_ok(session.exec(files))
    assert state["stdout"] == "user 755\nuser 644\nkept"

    fork = fleet.session()
    expect_ok(fork.snapshot("restore", snapshot=state["snapshot"]))
    expect_ok(session.op("hibernate"))
    for each in (session, fork):
        assert each.sh(f"{who}; {files}") == expected + state["stdout"]
    return session, fork


@pytest.mark.root
def test_with_root_any_image_gets_the_user_its_home_and_writable_dirs(new_fleet, site):
    profile = site.root_profile(stock_image()) | ACCOUNT | {"writable_dirs": ["/code", "/bin"]}
    session, fork = check_account(new_fleet(workers=1, profiles={"default": profile}))
    assert fork.sh("ls /workspace; id -un node; sh -l -c 'sudo whoami'") == "user\nroot\n"
    owners = "touch /code/a /bin/b; stat -c %U /code /bin /bin/busybox /home"
    assert session.sh(owners) == "user\nuser\nroot\nroot\n"
    assert not session.sh("sudo -i sh -c 'echo $PATH'").startswith("/home")


@pytest.mark.parametrize("site", ["bubblewrap"], indirect=True)
def test_without_root_the_home_is_the_workspace(new_fleet, site):
    on_image = ACCOUNT | {"image": site.root_profile(stock_image())["image"]}
    profiles = {"default": {}, "host": ACCOUNT, "image": on_image}
    fleet = new_fleet(workers=1, profiles=profiles, guest=str(images.STATIC_GUEST))
    for profile in ("host", "image"):
        _, fork = check_account(fleet, profile=profile)
        assert fork.sh("cat /workspace/a/b") == "kept"
    assert fleet.session().sh("whoami; echo ~ $SANDBOX_PATH") == "sandbox\n/workspace\n"
