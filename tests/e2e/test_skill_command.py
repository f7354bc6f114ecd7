"""boxfleet skill"""

import json
import os

import pytest

from harness.client import expect_ok
from harness.skills import contents, digest_of, skill_md, under, zip_of

FILES = {"SKILL.md": skill_md(), "bin/run": "#!/bin/sh\necho ran\n", "empty": ""}


@pytest.fixture
def skill(fleet, session, tmp_path):
    def run(*words, code=0):
        done = fleet.cli("skill", "--tenant", session.common["tenant"], *words, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done

    return run


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def test_a_directory_is_added_listed_used_and_removed(skill, session, tmp_path):
    write(tmp_path / "pdf", FILES | {".git/config": "left out"})
    assert skill("add", "pdf", "--dry-run").stdout.startswith("would add pdf: 3 files")
    assert skill("list", "--json").stdout == ""
    added = skill("add", "pdf/", "--alias", "/home/me/pdf", "--alias=skill://pdf")
    assert added.stdout.startswith("added pdf") and digest_of(FILES) in added.stdout
    assert not added.stderr
    assert skill("add", "pdf").stdout.startswith("unchanged pdf")
    row = skill("list").stdout.splitlines()[1]
    assert row.split()[:2] == ["pdf", "3"] and row.endswith("Reads PDFs.")

    expect_ok(session.activate("pdf"))
    assert session.sh("/home/me/pdf/bin/run; skill://pdf/bin/run") == "ran\nran\n"
    assert skill("rm", "pdf").stdout == "removed pdf\n"
    assert "skill_not_found" in skill("rm", "pdf", code=1).stderr


def test_a_changed_skill_needs_replace(skill, tmp_path):
    write(tmp_path, FILES)
    skill("add", ".")
    write(tmp_path, {"more": "text"})
    assert "--replace" in skill("add", ".", code=1).stderr
    assert "4 files" in skill("add", ".", "--replace").stdout


def test_one_of_several_skills_in_an_archive_or_a_directory(skill, tmp_path):
    files = under("repo/skills/pdf", FILES) | {"repo/skills/xls/SKILL.md": skill_md("xls")}
    (tmp_path / "repo.zip").write_bytes(zip_of(files))
    write(tmp_path, files)
    for source in ["repo.zip", "repo"]:
        said = skill("add", source, code=1).stderr
        assert "--subdir" in said and "skills/pdf, skills/xls" in said
        done = skill("add", source, "--subdir", "skills/pdf", "--name", "mine")
        assert " mine: " in done.stdout and digest_of(FILES) in done.stdout


def test_warnings_are_printed_and_the_directory_gives_the_name(skill, tmp_path):
    write(tmp_path / "notes", {"SKILL.md": "Take notes.\n"})
    done = skill("add", "notes")
    assert done.stdout.startswith("added notes") and "gives no name" in done.stderr


def test_mistakes_are_named(skill, tmp_path):
    write(tmp_path / "pdf", FILES)
    assert "No such file" in skill("add", "absent", code=1).stderr
    assert "give the directory" in skill("add", "pdf/SKILL.md", code=1).stderr
    assert "no SKILL.md" in skill("add", "pdf/bin", code=1).stderr
    assert "only for `skill add`" in skill("rm", "pdf", "--dry-run", code=2).stderr
    os.mkfifo(tmp_path / "pdf/pipe")
    assert "skipped pipe" in skill("add", "pdf", code=1).stderr
    assert skill("list", "--json").stdout == ""


def test_a_list_takes_every_page(new_fleet):
    fleet = new_fleet(workers=1, max_result_bytes=4096)
    names = [f"s{n:02}" for n in range(12)]
    for name in names:
        expect_ok(fleet.session().register(contents(name)))
    assert "next_cursor" in fleet.session().run("skill", op="list")
    lines = fleet.cli("skill", "list", "--json").stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == names
