"""Skills in a session: staging, editing, aliases and Python environments."""

import hashlib
import tempfile
from pathlib import Path

import pytest

from harness.channel import ChannelProxy
from harness.client import expect_error, expect_ok
from harness.skills import contents, inline, skill_md, tar_of, wheel

pytestmark = pytest.mark.both_builds


@pytest.fixture
def author(session):
    """A session with the skill `pdf` active."""
    expect_ok(session.register(contents(run="#!/bin/sh\necho one\n", old="old", keep="keep")))
    expect_ok(session.activate("pdf"))
    return session


def test_only_the_difference_is_staged(fleet, author):
    expect_ok(author.register(contents("other")))
    inode = author.sh("stat -c %i .skills/pdf")
    second = expect_ok(author.activate("other"))
    assert second["active"] == ["other", "pdf"] and second["staged_bytes"] > 0
    again = expect_ok(author.activate("pdf"))
    assert (again["staged_bytes"], again["modified"]) == (0, False)
    assert author.sh("stat -c %i .skills/pdf") == inode

    digests = fleet.redis.hgetall(f"bf:skills:{author.common['tenant']}")
    pairs = "".join(f"{name}\0{digests[name]}\0" for name in sorted(digests))
    assert again["mount_signature"] == "sha256:" + hashlib.sha256(pairs.encode()).hexdigest()


def test_deactivate(author):
    result = expect_ok(author.run("deactivate", skill="pdf"))
    assert (result["active"], result["changed"]) == ([], True) and "displaced_path" not in result
    assert author.sh("ls .skills") == ""
    assert not expect_ok(author.run("deactivate", skill="pdf"))["changed"]
    expect_error(author.run("deactivate", skill="typo"), "rejected", "skill_not_found", "pdf")
    for fields in ({"skill": "pdf"}, {"workdir": "/workspace/.skills/pdf/sub"}):
        expect_error(author.exec("true", **fields), "rejected", "skill_not_active", '"pdf"')


def test_a_removed_skill_is_back_before_the_next_command(author):
    author.sh("rm -rf /workspace/.[a-z]*")
    assert author.sh("./run", skill="pdf") == "one\n"
    author.sh("rm SKILL.md; echo mine > keep", skill="pdf")
    assert author.sh("head -1 SKILL.md; cat keep", skill="pdf") == "---\nmine\n"
    author.sh("rm SKILL.md; mkdir SKILL.md", skill="pdf")
    result = expect_ok(author.exec("head -1 SKILL.md", skill="pdf"))
    assert author.sh(f"cat {result['displaced_path']}/keep") == "mine\n"


def test_activating_the_same_digest_keeps_edits_and_brings_back_files(author):
    author.sh("echo KEEP > keep; rm old", skill="pdf")
    assert expect_ok(author.activate("pdf"))["modified"]
    assert author.sh("cat keep old", skill="pdf") == "KEEP\nold"
    assert expect_ok(author.activate("pdf"))["staged_bytes"] == 0


def test_the_authoring_loop(fleet, author):
    reader = fleet.session(tenant=author.common["tenant"])
    first = expect_ok(reader.activate("pdf"))["skill_info"]["digest"]
    author.sh(
        r"sed -i s/one/two/ run; rm old; printf '#!/bin/sh\necho new' > new; mkdir .git",
        skill="pdf",
    )
    result = expect_ok(author.register({"path": "/workspace/.skills/pdf"}, if_digest=first))
    assert result["changed"] and "displaced_path" not in result
    assert author.sh("./run; ./new; ls -d .git", skill="pdf") == "two\nnew\n.git\n"
    again = expect_ok(author.activate("pdf"))
    assert (again["staged_bytes"], again["modified"]) == (0, False)

    # Another session keeps its version until it activates again.
    assert reader.sh("./run", skill="pdf") == "one\n"
    assert expect_ok(reader.activate("pdf", digest=first))["staged_bytes"] == 0
    assert "displaced_path" not in expect_ok(reader.activate("pdf"))
    assert reader.sh("./run; ls", skill="pdf") == "two\nSKILL.md\nkeep\nnew\nrun\n"
    expect_error(reader.activate("pdf", digest=first), "rejected", "skill_not_found", "digest")


@pytest.mark.parametrize(
    "edit", ["echo -n KEEP > keep", "chmod +x keep", "touch extra", "mkdir .git"]
)
@pytest.mark.parametrize("ending", ["replace", "deactivate", "hide"])
def test_an_edited_copy_is_never_discarded(author, edit, ending):
    author.sh(edit, skill="pdf")
    before = author.sh("ls -lA --time-style=full-iso", skill="pdf")
    if ending == "replace":
        result = author.register(contents(run="#!/bin/sh\necho two\n"), replace=True)
        assert author.sh("./run; ls", skill="pdf") == "two\nSKILL.md\nrun\n"
    elif ending == "deactivate":
        result = author.run("deactivate", skill="pdf")
    else:
        result = author.exec("true", visible=[])
    assert (
        author.sh("ls -lA --time-style=full-iso", workdir=expect_ok(result)["displaced_path"])
        == before
    )


def test_caches_are_no_edit(author):
    author.sh("mkdir __pycache__; touch __pycache__/a.pyc", skill="pdf")
    assert "displaced_path" not in expect_ok(author.run("deactivate", skill="pdf"))


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_package_is_never_staged_and_registering_repairs_it(fleet, session, damage):
    source = contents(data="x" * 600_000)
    expect_ok(session.register(source))
    stored = (fleet.blobs / session.common["tenant"] / "skills").iterdir()
    package = max(stored, key=lambda path: path.stat().st_size)
    if damage == "remove":
        package.unlink()
    else:
        data = package.read_bytes()
        package.write_bytes(data.replace(b"xx", b"xy", 1) if damage == "flip" else data[:1024])

    expect_error(session.activate("pdf"), "failed", "store_failed", "register it again")
    assert session.sh("ls -A .skills .boxfleet/tmp 2>/dev/null | grep -v :; true").strip() == ""
    expect_ok(session.register(source))
    expect_ok(session.activate("pdf"))
    assert session.sh("tr -d x < data", skill="pdf") == ""


def test_disconnected_staging_starts_over(fleet, session):
    expect_ok(session.register(contents(**{f"f{n}": "x" * 5000 for n in range(600)})))
    session.sh("true")
    proxy = ChannelProxy(fleet, session, cut_after=1_500_000, cut_upload=True)
    assert expect_ok(session.activate("pdf"))["sandbox_state"] == "reused"
    assert proxy.connections == 2
    assert session.sh("cat .skills/pdf/f* | wc -c; ls .boxfleet") == "3000000\nskills\n"


def test_aliases(session):
    aliases = ["/skills/pdf", "C:\\skills\\pdf", "skill://pdf"]
    expect_ok(session.register(contents(**{"a": "A", "sub/b c": "B"}), aliases=aliases))
    expect_error(session.exec("cat /skills/pdf/a"), "rejected", "skill_not_active", "/skills/pdf")
    expect_ok(session.activate("pdf"))

    result = session.exec("echo /skills/pdf-tools /skills/pdf/a")
    assert result["stdout"] == "/skills/pdf-tools /workspace/.skills/pdf/a\n"
    assert result["rewritten"] == [{"from": "/skills/pdf", "to": "/workspace/.skills/pdf"}]
    assert session.sh(r'cat "c:\skills\pdf\sub\b c" skill://pdf/a') == "BA"
    assert session.run("exec", argv=["cat", "C:\\skills\\pdf\\sub\\b c"])["stdout"] == "B"
    assert session.sh("pwd", workdir="C:/skills/pdf/sub") == "/workspace/.skills/pdf/sub\n"

    # A new version keeps them unless it gives its own.
    assert session.register(contents(), replace=True)["skill_info"]["aliases"] == aliases
    assert (
        "skill pdf has the alias"
        in session.register(contents("twin"), aliases=aliases)["warnings"][0]
    )
    assert session.register(contents(), aliases=aliases[:1])["changed"]
    expect_error(
        session.register(contents(), aliases=["/usr"]), "rejected", "invalid_job", "aliases"
    )


def activate_with_wheels(session, manifests):
    expect_ok(
        session.register(inline(tar_of({"SKILL.md": skill_md()} | wheel(1) | wheel(2) | manifests)))
    )
    expect_ok(session.activate("pdf"))


SHOW = "python3 -c 'import bftoy; print(bftoy.VERSION)'"


def test_an_environment_is_built_once_for_each_change_of_its_manifests(session):
    activate_with_wheels(session, {"requirements.txt": "bftoy==1\n"})
    first = expect_ok(session.exec(f"{SHOW}; touch $VIRTUAL_ENV/mark", skill="pdf"))
    assert (first["stdout"], first["stderr"]) == ("1\n", "")
    session.sh("touch requirements.txt; echo edit > notes", skill="pdf")
    assert (
        session.sh("ls $VIRTUAL_ENV/mark", workdir=".skills/pdf/wheels")
        == "/workspace/.skill-envs/pdf/mark\n"
    )
    assert not session.exec(SHOW)["ok"]

    session.sh("echo bftoy==2 > .skills/pdf/requirements.txt")
    assert session.sh(f"{SHOW}; test ! -e $VIRTUAL_ENV/mark", skill="pdf") == "2\n"


def test_an_environment_from_pyproject_leaves_the_skill_untouched(session):
    activate_with_wheels(
        session, {"pyproject.toml": '[project]\nname = "x"\ndependencies = ["bftoy<2"]\n'}
    )
    assert session.sh(SHOW, skill="pdf") == "1\n"
    assert not expect_ok(session.activate("pdf"))["modified"]


def test_a_failed_build_says_why(session):
    activate_with_wheels(session, {"requirements.txt": "bftoy==3\n"})
    result = session.exec("touch /workspace/ran", skill="pdf")
    expect_error(result, "failed", "skill_env_failed", "bftoy==3", "wheels")
    assert session.sh("ls") == ""


def test_an_interrupted_build_does_not_count_and_blocks_nothing(fleet, session):
    # pip waits for ever on this requirements file, so the build is sure to be caught half-way.
    activate_with_wheels(session, {"requirements.txt": "-r /workspace/more\n"})
    session.sh("mkfifo more")
    job = session.start("true", skill="pdf")
    fleet.await_file(session, ".skill-envs/pdf/bin/python")
    expect_ok(session.run("cancel", target=job))
    assert fleet.client.result(job)["status"] == "cancelled"
    session.sh("rm more; echo bftoy==2 > more; touch .skill-envs/pdf/.lock .skill-envs/pdf.lock")
    assert session.sh(SHOW, skill="pdf") == "2\n"


def test_an_environment_is_built_with_python_where_there_is_no_python3(new_fleet):
    # Not under pytest's directory, which the sandbox's user cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        programs = Path(folder)
        programs.chmod(0o755)
        (programs / "python3").write_text("#!/no/such/interpreter\n")
        (programs / "python3").chmod(0o755)
        (programs / "python").symlink_to("/usr/bin/python3")
        profile = {"mounts": [{"source": folder, "target": "/usr/local/bin"}]}
        session = new_fleet(workers=1, profiles={"default": profile}).session()
        assert session.run("exec", argv=["python3"])["exit_code"] == 127
        activate_with_wheels(session, {"requirements.txt": "bftoy==1\n"})
        assert session.sh(SHOW, skill="pdf") == "1\n"
