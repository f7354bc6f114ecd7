"""Reading a skill from every source."""

import random
import tarfile
import zlib

import pytest

from harness.client import expect_error, expect_ok
from harness.skills import (
    Executable,
    Link,
    contents,
    digest_of,
    inline,
    skill_md,
    store_blob,
    tar_of,
    under,
    zip_of,
    zstd_tar_of,
)
from harness.util import b64

FILES = {
    "SKILL.md": skill_md(),
    "scripts/run.py": "#!/usr/bin/env python3\nprint('ran')\n",
    "scripts/tool": Executable("echo tool\n"),
    "data/報告 (1).txt": "text",
    "data/empty": "",
    "data-2/" + "long" * 40: "long name",
    "latest": Link("data/報告 (1).txt"),
}
LITTER = {"__MACOSX/pdf/._SKILL.md": "x", "pdf/.DS_Store": "x", "pdf/.git/HEAD": "x"}

ARCHIVES = {
    "tar": tar_of(FILES),
    "gnu tar, backwards": tar_of(
        dict(reversed(under(".", FILES).items())), format=tarfile.GNU_FORMAT
    ),
    "tar.zst": zstd_tar_of(FILES),
    "zip": zip_of(FILES),
    "zip from a Mac": zip_of(under("pdf", FILES) | LITTER),
    "GitHub archive": tar_of(under("pdf-main", FILES), "w:gz", pax_headers={"comment": "0a1b"}),
}


@pytest.mark.parametrize("archive", ARCHIVES.values(), ids=ARCHIVES)
def test_one_tree_has_one_digest_however_it_is_packed(fleet, session, archive):
    by_bytes = expect_ok(session.register(inline(archive)))
    by_blob = expect_ok(session.register({"blob": store_blob(fleet, session, archive)}))
    assert by_bytes["skill_info"] == by_blob["skill_info"]
    assert by_bytes["skill_info"]["digest"] == digest_of(FILES)
    assert (by_bytes["changed"], by_blob["changed"]) == (True, False)
    assert by_bytes["skill_info"]["file_count"] == len(FILES)

    expect_ok(session.activate("pdf"))
    shown = session.sh("scripts/run.py; scripts/tool; cat latest; test -L latest", skill="pdf")
    assert shown == "ran\ntool\ntext"


@pytest.mark.both_builds
def test_a_directory_that_has_been_run_keeps_its_digest(session):
    session.sh("mkdir pdf; tar -x -C pdf", stdin_base64=b64(tar_of(FILES)))
    assert expect_ok(session.register({"path": "pdf"}))["skill_info"]["digest"] == digest_of(FILES)
    session.sh(
        "python3 -m venv --without-pip .venv; python3 -m compileall -q scripts", workdir="pdf"
    )
    assert session.sh("ls -d pdf/scripts/__pycache__")
    assert not expect_ok(session.register({"path": "/workspace/pdf/"}))["changed"]


def test_contents_and_a_zip_without_modes_have_executable_scripts(session):
    files = {"SKILL.md": skill_md(), "bin/go": "#!/bin/sh\necho went\n", "notes": "plain"}
    for source in ({"contents": files}, inline(zip_of(files, modes=False))):
        assert expect_ok(session.register(source))["skill_info"]["digest"] == digest_of(files)
    expect_ok(session.activate("pdf"))
    assert session.sh("bin/go; test ! -x notes", skill="pdf") == "went\n"


def test_hard_links_and_empty_directories_arrive(session):
    twin = {"type": tarfile.LNKTYPE, "linkname": "a"}
    files = {"SKILL.md": skill_md(), "a": "same", "b": twin, "out": {"type": tarfile.DIRTYPE}}
    info = expect_ok(session.register(inline(tar_of(files))))["skill_info"]
    assert info["digest"] == digest_of({"SKILL.md": skill_md(), "a": "same", "b": "same"})
    expect_ok(session.activate("pdf"))
    assert session.sh("cat b; test -d out", skill="pdf") == "same"


@pytest.mark.parametrize(
    ("file", "encode"),
    [
        ("SKILL.md", lambda text: b"\xef\xbb\xbf" + text.encode()),
        ("SKILL.md", lambda text: text.replace("\n", "\r\n").encode()),
        ("SKILL.md", lambda text: text.encode("utf-16")),
        ("skill.md", str.encode),
    ],
    ids=["bom", "crlf", "utf-16", "lower-case"],
)
def test_skill_md_as_editors_save_it(session, file, encode):
    text = skill_md("résumé", "Writes a résumé.", "# One\n\nTwo\n")
    info = expect_ok(session.register(inline(tar_of({file: encode(text)}))))["skill_info"]
    assert (info["name"], info["description"]) == ("résumé", "Writes a résumé.")
    assert expect_ok(session.activate("résumé"))["instructions"] == "# One\n\nTwo\n"
    assert session.sh("ls", skill="résumé") == f"{file}\n"


@pytest.mark.parametrize(
    ("front_matter", "description"),
    [
        ("description: Use when: asked", "Use when: asked"),
        ("description: >-\n  Two\n  lines", "Two lines"),
        ("description: |\n  One\n  ---\n  two", "One\n---\ntwo"),
        ("description: a --- b", "a --- b"),
    ],
)
def test_a_description_keeps_its_full_text(session, front_matter, description):
    source = {"contents": {"SKILL.md": f"---\nname: a\n{front_matter}\n---\nBody"}}
    assert expect_ok(session.register(source))["skill_info"]["description"] == description


@pytest.mark.parametrize(
    ("text", "fields", "name", "warning"),
    [
        ("---\nname: folder\ndescription: d\nversion: 2\n---\n", {}, "folder", 'key "version"'),
        (skill_md("folder", "x" * 1025), {}, "folder", "1025 characters"),
        (skill_md("folder", "[a, b]"), {}, "folder", "is a list"),
        (skill_md("folder", "Fixes issue #1"), {}, "folder", "for a comment"),
        (skill_md("other"), {}, "other", 'unlike its directory "folder"'),
        (skill_md("Not A Name"), {}, "folder", '"Not A Name"'),
        ("# Title\n\nJust text.", {"name": "given"}, "given", "no front matter"),
        ("# Title\n\nJust text.", {}, "folder", "no front matter"),
    ],
)
def test_a_skill_that_breaks_the_rules_loads_with_a_warning(session, text, fields, name, warning):
    result = expect_ok(session.register({"contents": {"folder/SKILL.md": text}}, **fields))
    assert result["skill_info"]["name"] == name and result["skill_info"]["description"]
    assert any(warning in line for line in result["warnings"]), result["warnings"]


def test_a_clean_skill_has_no_warning_and_a_nameless_one_is_refused(session):
    assert expect_ok(session.register(contents()))["warnings"] == []
    nameless = session.register({"contents": {"SKILL.md": "text"}})
    expect_error(nameless, "rejected", "invalid_skill", '"name"')
    expect_error(session.register(contents(), name="../x"), "rejected", "invalid_skill", '"name"')


def test_a_repository_with_many_skills(session):
    files = {"README.md": "r", "device": {"type": tarfile.CHRTYPE}}
    for name in ("pdf", "docx"):
        files |= under(f"skills/{name}", {"SKILL.md": skill_md(name), "examples/SKILL.md": "e"})
    source = inline(tar_of(under("repo-main", files), "w:gz"))

    many = expect_error(
        session.register(source), "rejected", "ambiguous_skill", "skills/docx, skills/pdf"
    )
    assert many["candidates"] == ["skills/docx", "skills/pdf"]
    expect_error(session.register(source, subdir="xlsx"), "rejected", "invalid_skill", "skills/pdf")
    digests = set()
    for subdir in ("skills/pdf", "repo-main/skills/pdf/", "pdf"):
        result = expect_ok(session.register(source, subdir=subdir, dry_run=True))
        assert result["dry_run"] and result["skill_info"]["file_count"] == 2
        digests.add(result["skill_info"]["digest"])
    assert len(digests) == 1 and session.run("skill", op="list")["skills"] == []


def bomb():
    """About 1 MB of gzip that says it holds 10 GB. Reading it all would be a fault."""
    header = tarfile.TarInfo("zeros")
    header.size = 10**10
    packer = zlib.compressobj(wbits=31)
    block = packer.compress(header.tobuf(tarfile.GNU_FORMAT)) + packer.flush(zlib.Z_FULL_FLUSH)
    zeros = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return block + zeros * 1000


def flipped(archive):
    """One bit of the middle, which is in bytes that do not compress."""
    middle = len(archive) // 2
    return archive[:middle] + bytes([archive[middle] ^ 1]) + archive[middle + 1 :]


NOISY = {"SKILL.md": skill_md(), "noise": random.Random(1).randbytes(300_000)}
DOC = {"SKILL.md": skill_md()}
BAD_ARCHIVES = {
    "climbs": (tar_of(DOC | {"../x": "x"}), "invalid_skill", '"../x"'),
    "absolute": (zip_of(DOC | {"/etc/x": "x"}), "invalid_skill", '"/etc/x"'),
    "link out": (tar_of(DOC | {"a/l": Link("../../x")}), "invalid_skill", '"a/l"'),
    "absolute link": (zip_of(DOC | {"l": Link("/etc/passwd")}), "invalid_skill", '"l"'),
    "link through a link": (
        tar_of(DOC | {"a": Link("."), "b": Link("a/..")}),
        "invalid_skill",
        '"b"',
    ),
    "link loop": (tar_of(DOC | {"a": Link("a")}), "invalid_skill", '"a"'),
    "file below a link": (tar_of(DOC | {"a": Link("."), "a/x": "x"}), "invalid_skill", '"a/x"'),
    "device": (tar_of(DOC | {"null": {"type": tarfile.CHRTYPE}}), "invalid_skill", '"null"'),
    "bomb": (bomb(), "too_large", "skill_max_bytes"),
    "no SKILL.md": (tar_of({"a": "a"}), "invalid_skill", "no SKILL.md"),
    "truncated": (tar_of(DOC | {"a": "a" * 9999})[:4000], "invalid_skill", '"a"'),
    "cut between entries": (tar_of(NOISY)[:1024], "invalid_skill", "truncated"),
    "gzip without its end": (tar_of(NOISY, "w:gz")[:-4], "invalid_skill", "truncated"),
    "zstd without its end": (zstd_tar_of(NOISY)[:-2], "invalid_skill", "truncated"),
    "gzip with a wrong bit": (flipped(tar_of(NOISY, "w:gz")), "invalid_skill", "damaged"),
    "zstd with a wrong bit": (flipped(zstd_tar_of(NOISY)), "invalid_skill", "damaged"),
    "zip with a wrong bit": (flipped(zip_of(NOISY)), "invalid_skill", "CRC"),
    "nothing": (b"", "invalid_skill", "not a zip, tar"),
    "no archive": (b"%PDF-1.7 and so on", "invalid_skill", "not a zip, tar"),
}


@pytest.mark.parametrize(("archive", "code", "cause"), BAD_ARCHIVES.values(), ids=BAD_ARCHIVES)
def test_a_bad_archive_is_rejected_by_name(fleet, session, archive, code, cause):
    expect_error(session.register(inline(archive)), "rejected", code, cause)
    assert not (fleet.blobs / session.common["tenant"]).exists()
    fleet.await_no_spools()


def test_a_bad_path_is_rejected(session):
    expect_error(session.register({"path": "pdf"}), "rejected", "not_found", "has run nothing")
    session.sh("echo x > SKILL.md; ln -s /usr link; mkdir p; cp SKILL.md p; mkfifo p/pipe")
    for path in ("", ".", "/workspace", "/usr/share", "../usr", "/workspace-x"):
        expect_error(session.register({"path": path}), "rejected", "invalid_job", "source.path")
    expect_error(
        session.register({"path": "missing"}), "rejected", "not_found", "/workspace/missing"
    )
    expect_error(session.register({"path": "link/share"}), "rejected", "invalid_skill", "link")
    expect_error(session.register({"path": "p"}), "rejected", "invalid_skill", '"pipe"')


def test_limits_are_named(new_fleet):
    session = new_fleet(workers=1, skill_max_files=3, skill_max_bytes=1000).session()
    expect_ok(session.register(contents(a="", b="")))
    expect_error(
        session.register(contents(a="", b="", c="")), "rejected", "too_large", "skill_max_files"
    )
    session.sh("mkdir big; touch big/SKILL.md; truncate -s 50G big/model")
    expect_error(
        session.register({"path": "big"}), "rejected", "too_large", "model", "skill_max_bytes"
    )
    assert session.sh("echo works") == "works\n"


def test_a_zips_directory_is_bounded_before_it_is_held_in_memory(new_fleet):
    fleet = new_fleet(workers=1, skill_max_files=3)
    session, crowded = fleet.session(), zip_of(DOC | {f".git/{n:0999}": "" for n in range(3000)})
    refusal = session.register({"blob": store_blob(fleet, session, crowded)})
    expect_error(refusal, "rejected", "too_large", "the zip lists", "skill_max_files")
