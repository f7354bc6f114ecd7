"""Skills, from every source."""

import os

import pytest
from boxfleet import Url, errors

from harness.skills import skill_md, zip_of
from harness.util import unique
from harness.web import Web


@pytest.fixture
def folder(tmp_path):
    """A skill that takes its name from its folder."""
    made = tmp_path / "größe"
    (made / ".git").mkdir(parents=True)
    (made / ".git/large").write_bytes(os.urandom(1 << 20))
    (made / "SKILL.md").write_text("Run it.\n")
    (made / "run").write_text("echo ran")
    (made / "run").chmod(0o755)
    (made / "link").symlink_to("run")
    (made / "twin").hardlink_to(made / "run")
    return made


def test_a_folder_has_the_digest_that_the_command_line_gives_it(fleet, tenant, session, folder):
    registered = tenant.register(folder)
    assert not (fleet.blobs / registered.tenant / "blobs").exists()
    assert registered.skill_info.digest in fleet.cli("skill", "add", "--dry-run", folder).stdout
    activation = session.activate(registered)
    assert (activation.instructions, activation.active) == ("Run it.\n", ("größe",))
    assert session.exec("./link; ./twin", skill="größe").stdout == "ran\nran\n"
    assert session.deactivate(registered).changed


def test_a_large_folder_goes_through_the_store_and_is_read_back_whole(tenant, folder):
    data = os.urandom(2 << 20)
    (folder / "data").write_bytes(data)
    tenant.register(f"{folder}/.")
    assert tenant.skills.read("größe", "data") == data


def test_the_other_sources(tenant, session, tmp_path):
    archive = zip_of({"SKILL.md": skill_md()})
    (tmp_path / "pdf.zip").write_bytes(archive)
    web = Web(lambda request: request.reply(body=archive))
    sources = [archive, tmp_path / "pdf.zip", Url(web.url), {"SKILL.md": skill_md()}]
    assert [tenant.register(source).changed for source in sources] == [True, False, False, False]
    web.close()
    session.exec("mkdir own; echo Mine. > own/SKILL.md")
    assert session.register("own").skill_info.name == "own"
    with pytest.raises(FileNotFoundError):
        tenant.register(tmp_path / "nothing")


def test_versions(tenant, session):
    first = tenant.register({"SKILL.md": skill_md()})
    with pytest.raises(errors.SkillExists):
        tenant.register({"SKILL.md": skill_md(body="New.")})
    tenant.register({"SKILL.md": skill_md(body="New.")}, if_digest=first.skill_info.digest)
    with pytest.raises(errors.SkillNotFound):
        session.activate(first)
    assert session.activate("pdf").instructions == tenant.skills.get("pdf").instructions == "New."
    tenant.skills.delete("pdf")
    assert tenant.skills.all() == [] and tenant.skills.prompt() == ""


def test_a_long_list_of_files_is_followed_to_its_end(tenant):
    files = {f"f{n:04}": "" for n in range(1200)} | {"SKILL.md": skill_md()}
    tenant.register(files)
    assert [file.path for file in tenant.skills.files("pdf")] == sorted(files)


def test_a_session_sees_its_visible_skills_and_a_tenant_its_own(tenant_named, tenant):
    for name in "abc":
        tenant.register({"SKILL.md": skill_md(name)})
    session = tenant.session("s", visible={"a", "b"})
    session.activate("b")
    assert [(skill.name, skill.active) for skill in session.skills.all()] == [
        ("a", False),
        ("b", True),
    ]
    assert tenant_named(unique()).skills.all() == []
    with pytest.raises(TypeError, match="must be a list"):
        tenant.session("s", visible="abc")
