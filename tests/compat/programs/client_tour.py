"""Uses the Python client as docs/python.md of release 0.1.0 describes it, one section at a time.

    client_tour.py SECTION

It finds the fleet through the usual variables. Nothing here may follow a change of the client.
"""

import asyncio
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from boxfleet import AsyncFleet, Attachment, Fleet, errors

SKILL = "---\nname: pdf\ndescription: Reads PDFs.\n---\nRun ./go.\n"
LARGE = bytes(range(256)) * 4096  # goes through the blob store


def raised(kind, call, *args, **options):
    try:
        call(*args, **options)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised")


def commands(tenant, session):
    result = session.exec("echo $A; pwd; cat >&2", env={"A": "ä"}, workdir="sub", stdin="in")
    assert (result.stdout, result.stderr, result.ok) == ("ä\n/workspace/sub\n", "in", True)
    assert result.sandbox_state == "created"
    assert session.exec(["cat"], stdin=LARGE[:256], binary=True).stdout_data == LARGE[:256]
    assert session.exec("seq 9999", output_limit=300).stdout_truncated
    assert raised(errors.CommandFailed, session.exec, "exit 3", check=True).result.exit_code == 3
    raised(errors.TimedOut, session.exec, "sleep 1000", timeout_sec=0.1)
    raised(errors.InvalidJob, session.exec, "true", timeout_sec="soon")

    first, again = (session.exec("echo run >> log; cat log", id="once") for _ in range(2))
    assert (first.stdout, again.stdout, again.replayed) == ("run\n", "run\n", True)
    raised(errors.IdConflict, session.exec, "true", id="once")

    stream = session.stream("seq 30000")
    assert "".join(chunk.text for chunk in stream).split() == [str(n + 1) for n in range(30000)]
    assert stream.result.exit_code == 0 and not stream.truncated


def cancelling(tenant, session):
    assert session.cancel() is None and tenant.cancel("nobody") == "unknown"
    chunks = iter(session.stream("echo begun; sleep 1000", timeout_sec=1000, id="long"))
    next(chunks)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, chunks)
        assert session.cancel() == "long"
        assert isinstance(rest.exception(), errors.Cancelled)


def files(tenant, session):
    session.files.write("app/main.py", "print(1)\n")
    session.files.write("app/main.py", "print(3)\n", append=True)
    assert session.files.edit("app/main.py", "1", "2").replaced == 1
    assert session.files.read("app/main.py", offset=2).content == "print(3)\n"
    assert [entry.name for entry in session.files.read("app").entries] == ["main.py"]
    assert list(session.files.glob("**/*.py").matches) == ["/workspace/app/main.py"]
    [match] = session.files.grep(r"\(2", include="*.py").matches
    assert (match.file, match.line, match.content) == ("/workspace/app/main.py", 1, "print(2)")
    session.files.write("large", LARGE)
    assert session.files.read_bytes("large") == LARGE
    raised(errors.NotFound, session.files.read, "nothing")
    raised(errors.NoMatch, session.files.edit, "app/main.py", "absent", "")
    raised(errors.AmbiguousMatch, session.files.edit, "app/main.py", "print", "")
    raised(errors.InvalidPath, session.files.read, "app/main.py/below")


def processes(tenant, session):
    process = session.start("echo", ["cat"])
    raised(errors.ProcessExists, session.start, "echo", "true")
    assert [each.name for each in session.processes()] == ["echo"]
    process.write("hello\n")
    assert process.read(wait_sec=60).stdout == "hello\n"
    process.stop()
    assert not session.process("echo").read().running


def skills(tenant, session):
    session.activate(tenant.register({"SKILL.md": SKILL, "go": "#!/bin/sh\necho went\n"}))
    assert session.exec("./go", skill="pdf").stdout == "went\n"
    raised(errors.SkillExists, tenant.register, {"SKILL.md": SKILL})
    session.files.write(".skills/pdf/more", "1")
    session.register("/workspace/.skills/pdf", replace=True)
    assert [(skill.name, skill.active) for skill in session.skills.all()] == [("pdf", True)]
    assert "Reads PDFs." in tenant.skills.prompt()
    assert tenant.skills.get("pdf").instructions == "Run ./go.\n"
    assert [file.path for file in tenant.skills.files("pdf")] == ["SKILL.md", "go", "more"]
    assert tenant.skills.read("pdf", "more") == b"1"
    session.deactivate("pdf")
    raised(errors.SkillNotActive, session.exec, "./go", skill="pdf")
    tenant.skills.delete("pdf")
    raised(errors.SkillNotFound, session.activate, "pdf")


def turns(tenant, session):
    turn = session.turn(attachments=[Attachment(LARGE, "large"), Attachment(b"a,b\n", "a.csv")])
    assert [file.name for file in turn.files] == ["large", "a.csv"] and turn.inbox in turn.note
    session.exec(f"cp {turn.inbox}/* {turn.outbox}; ln -s a.csv {turn.outbox}/link", check=True)
    collected = turn.collect()
    assert [(each.name, each.code) for each in collected.skipped] == [("link", "link")]
    assert collected.read("a.csv") == b"a,b\n"
    collected.save("out")
    assert Path("out/large").read_bytes() == LARGE
    session.purge_turns()
    assert not session.exec(["ls", turn.inbox]).ok


def sessions(tenant, session):
    assert session.status().state == "new"
    session.exec("echo kept > file")
    assert session.checkpoint().checkpoint_bytes > 0
    assert session.hibernate().checkpoint_at
    assert session.status().state == "hibernated"
    result = session.exec("cat file")
    assert (result.stdout, result.sandbox_state) == ("kept\n", "restored")
    session.delete()
    assert not session.exec("cat file").ok


def tools(tenant, session):
    def said(name, **arguments):
        answer = session.tools().call(name, arguments)
        assert not answer.is_error, answer.text
        return answer.text

    said("write", path="pdf/SKILL.md", content=SKILL)
    said("edit", path="pdf/SKILL.md", old="./go", new="ls")
    assert "Run ls." in said("read", path="pdf/SKILL.md")
    assert said("glob", pattern="**/*.md") == "/workspace/pdf/SKILL.md"
    assert said("grep", pattern="Run").endswith("pdf/SKILL.md:5:Run ls.")
    said("register", path="pdf")
    assert said("activate", skill="pdf").endswith("Run ls.\n")
    assert said("exec", command="ls", skill="pdf") == "SKILL.md"
    assert "Reads PDFs." in session.tools().prompt(session.turn())
    assert session.tools().call("exec", {"command": "exit 3"}).is_error


def with_asyncio(tenant, session):
    async def main():
        async with AsyncFleet() as fleet:
            names = [uuid.uuid4().hex for _ in range(2)]
            calls = (fleet.session(name).exec(["echo", name]) for name in names)
            assert [result.stdout.strip() for result in await asyncio.gather(*calls)] == names

    asyncio.run(main())


if __name__ == "__main__":
    with Fleet(patience_sec=120) as fleet:
        tenant = fleet.tenant(uuid.uuid4().hex)
        globals()[sys.argv[1]](tenant, tenant.session("chat-42"))
    print("done")
