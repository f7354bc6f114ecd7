"""The file job's stat, mkdir, move and remove."""

from harness.client import expect_error, expect_ok


def test_stat_describes_an_entry_as_the_stat_command_does(session):
    session.sh("echo text > f; chmod 640 f; touch -d 2001-02-03T04:05:06.789Z f; ln -s f link")
    uid, gid, owner, group = session.sh("stat -c '%u %g %U %G' f").split()
    entry = expect_ok(session.file("stat", "f"))["entry"]
    assert entry == {
        "name": "f",
        "type": "file",
        "size": 5,
        "mode": 0o640,
        "uid": int(uid),
        "gid": int(gid),
        "owner": uid if owner == "UNKNOWN" else owner,
        "group": gid if group == "UNKNOWN" else group,
        "modified_at": "2001-02-03T04:05:06.789Z",
    }
    link = session.file("stat", "link")["entry"]
    assert (link["type"], link["target"], link["target_type"]) == ("link", "f", "file")
    assert session.file("stat", "link", follow=True)["entry"] == entry
    assert session.file("read", ".", details=True)["entries"][-2:] == [entry, link]
    assert session.file("stat", "/")["entry"]["name"] == "/"

    session.sh("rm f")
    assert "target_type" not in session.file("stat", "link")["entry"]
    expect_error(session.file("stat", "link", follow=True), "rejected", "not_found")
    expect_error(session.file("stat", "LINK"), "rejected", "not_found", "did you mean")


def test_mkdir_makes_parents_and_says_whether_it_made_anything(session):
    made = expect_ok(session.file("mkdir", "/tmp/a/b", permissions="1777"))
    assert (made["created"], made["entry"]["mode"]) == (True, 0o1777)
    assert session.sh("stat -c %a /tmp/a /tmp/a/b; touch file").split() == ["755", "1777"]
    assert expect_ok(session.file("mkdir", "/tmp/a/b"))["created"] is False
    expect_error(session.file("mkdir", "file"), "rejected", "file_exists")
    expect_error(session.file("mkdir", "file/d"), "rejected", "invalid_path")
    expect_error(session.file("mkdir", "/usr/d"), "rejected", "permission_denied")
    for bad in ("888", "rwx", "17777", "-1"):
        expect_error(
            session.file("mkdir", "d", permissions=bad), "rejected", "invalid_job", "octal"
        )


def test_a_write_can_set_permissions(session):
    for fields, mode in [({}, "755"), ({}, "600"), ({"mode": "append"}, "666")]:
        expect_ok(session.file("write", "f", content="x", permissions=mode, **fields))
        assert session.sh("stat -c %a f") == f"{mode}\n"


def test_move_replaces_only_when_asked(session):
    for top in ("/workspace", "/tmp"):
        session.sh(f"echo a > a; mkdir -p d {top}/full/x; echo b > {top}/b; ln -s a link")
        expect_error(session.file("move", "a", to=f"{top}/b"), "rejected", "file_exists", "replace")
        refused = session.file("move", "d", to=f"{top}/full", replace=True)
        expect_error(refused, "rejected", "file_exists", "not empty")
        expect_error(
            session.file("move", "d", to=f"{top}/b", replace=True), "rejected", "invalid_path"
        )
        assert expect_ok(session.file("move", "link", to=f"{top}/l"))["entry"]["target"] == "a"
        expect_ok(session.file("move", "a", to=f"{top}/b", replace=True))
        assert session.sh(f"cat {top}/b; test ! -e a; find /tmp . -name '.boxfleet-*'") == "a\n"


def test_a_move_that_fails_changes_nothing(session):
    session.sh("mkdir d; echo kept > d/a; touch d/shut; chmod 0 d/shut")
    expect_error(session.file("move", "d", to="/tmp/x/y"), "rejected", "permission_denied", "shut")
    expect_error(session.file("move", "d", to="d/x/y"), "rejected", "invalid_path", "itself")
    expect_error(session.file("move", "d", to="/tmp/"), "rejected", "invalid_path", "slash")
    expect_error(session.file("move", "absent", to="/tmp/x/y"), "rejected", "not_found")
    for path in ("/usr/bin/true", "/workspace", "/"):
        expect_error(session.file("move", path, to="/tmp/x"), "rejected", "permission_denied")
    assert session.sh("ls -A /tmp; ls -A d; cat d/a") == "a\nshut\nkept\n"


def test_remove_takes_a_link_itself_and_a_tree_only_when_asked(session):
    session.sh("mkdir -p kept empty d/shut; touch kept/f d/shut/f; chmod 500 d/shut")
    session.sh("ln -s kept link; ln -s ../kept d/link")
    expect_error(session.file("remove", "d"), "rejected", "invalid_path", "recursive")
    for path, fields in [("link", {}), ("empty", {}), ("d", {"recursive": True})]:
        expect_ok(session.file("remove", path, **fields))
    expect_error(session.file("remove", "d"), "rejected", "not_found")
    for path in ("/workspace", "/usr/bin"):
        expect_error(session.file("remove", path, recursive=True), "rejected", "permission_denied")
    assert not session.file("remove", "/", recursive=True)["ok"]
    assert session.sh("find [a-z]*") == "kept\nkept/f\n"


def test_their_changes_are_saved(session):
    session.sh("mkdir /tmp/d; echo moved > /tmp/d/f; touch gone")
    before = session.exec("true")["snapshot"]
    expect_ok(session.file("mkdir", "made"))
    expect_ok(session.file("move", "/tmp/d", to="d"))
    after = expect_ok(session.file("remove", "gone"))["snapshot"]
    changes = session.snapshot("diff", **{"from": before, "to": after})["changes"]
    assert {
        ("/workspace/d/f", "added"),
        ("/workspace/gone", "removed"),
        ("/tmp/d/f", "removed"),
    } <= {(change["path"], change["change"]) for change in changes}


def test_a_list_pages_through_a_tree_that_changes(session):
    session.sh(
        "mkdir -p t/a/b/deep t/a-z t/shut/x; touch t/a/b/f t/a/c t/a-z/$(printf '\\377') t/z"
    )
    session.sh("ln -s a t/link; chmod 0 t/shut; ln -s t top")
    whole = expect_ok(session.file("list", "top", depth=2))
    below = ["a", "a/b", "a/c", "a-z", "a-z/\ufffd", "link", "shut", "z"]
    assert [e["path"] for e in whole["entries"]] == [f"/workspace/top/{p}" for p in below]
    assert "shut" in whole["warnings"][0] and not whole["truncated"]
    link = whole["entries"][5]
    assert (link["target_path"], link["target_mode"], link["own_size"]) == (
        "/workspace/t/a",
        0o755,
        1,
    )

    seen, page = [], {"cursor": None}
    while "cursor" in page:
        page = expect_ok(session.file("list", "top", depth=2, limit=1, cursor=page["cursor"]))
        seen += [entry["path"].removeprefix("/workspace/top/") for entry in page["entries"]]
        if seen[-1] == "a/c":
            session.sh("rm -r t/a")
    assert seen == below
    top = [entry["path"] for entry in session.file("list", "/", depth=2, limit=10000)["entries"]]
    assert "/proc" in top and "/proc/self" not in top
    expect_error(session.file("list", "t/z"), "rejected", "invalid_path")
    expect_error(session.file("list", "t", cursor="!"), "rejected", "invalid_job", "cursor")


def test_a_write_replaces_the_extended_attributes(session):
    def write(xattrs, **fields):
        expect_ok(session.file("write", "d/f", content="x", xattrs=xattrs, **fields))
        return session.file("stat", "d/f")["entry"].get("xattrs")

    assert write({"user.a": "é", "user.b": ""}) == {"user.a": "é", "user.b": ""}
    assert write(None, mode="append") == {"user.a": "é", "user.b": ""}
    session.sh("chmod 500 d")  # so that it is written in place
    assert write({"user.c": "3"}) == {"user.c": "3"}
    assert write({}) is None
    refused = session.file("write", "f", content="", xattrs={"security.capability": "x"})
    expect_error(refused, "rejected", "invalid_job", "user.")


def test_privileged_gives_nothing_without_root(session):
    session.sh("echo secret > f; chmod 0 f")
    expect_error(session.file("read", "f", privileged=True), "rejected", "permission_denied")
