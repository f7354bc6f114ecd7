"""Commands, their output and their errors."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from boxfleet import AsyncFleet, errors

from client.support import assert_is_free, await_job, connect, workspace_of
from harness.schemas import ERROR_CODES, check_result
from harness.util import given_time, unique, wait_for

FOREVER = {"timeout_sec": 1000}


def test_a_script_and_an_argv(session):
    result = session.exec("echo $A; pwd; cat >&2", env={"A": "ä"}, workdir="sub", stdin="in")
    assert (result.stdout, result.stderr, result.ok) == ("ä\n/workspace/sub\n", "in", True)
    assert result.sandbox_state == "created"
    check_result(result.raw)
    assert session.exec(["echo", "$A; b"]).stdout == "$A; b\n"


def test_bytes_pass_unchanged(session):
    data = bytes(range(256))
    result = session.exec("cat; printf é >&2", stdin=data, binary=True)
    assert (result.stdout_data, result.stderr_data, result.stderr) == (data, "é".encode(), "é")
    assert b"".join(chunk.data for chunk in session.stream("cat", stdin=data, binary=True)) == data


def test_an_exit_code_is_raised_only_with_check(session):
    result = session.exec("exit 3")
    assert (result.ok, result.exit_code) == (False, 3)
    with pytest.raises(errors.CommandFailed, match="exit code 3: why") as raised:
        session.exec("echo why >&2; exit 3", check=True)
    assert raised.value.result.exit_code == 3
    with pytest.raises(errors.CommandFailed, match="signal 9"):
        list(session.stream("kill -9 $$", check=True))


def test_a_timeout_has_the_output_so_far(session):
    def attempt(seconds):
        with pytest.raises(errors.TimedOut) as raised:
            session.exec("echo so far; sleep 1000", timeout_sec=seconds)
        return raised.value.result.stdout

    assert given_time(attempt, bool, (0.3, 3, 30)) == "so far\n"


def test_errors_are_typed_by_code_and_by_status(session):
    with pytest.raises(errors.SkillNotFound, match="register it first") as raised:
        session.activate("nothing")
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, errors.Rejected)
    assert (error.code, error.retryable, str(error)) == (
        "skill_not_found",
        False,
        raised.value.message,
    )


@pytest.mark.parametrize("code", ERROR_CODES)
def test_every_code_has_a_class(code):
    assert issubclass(getattr(errors, code.title().replace("_", "")), errors.JobError)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"timeout": 5}, errors.InvalidJob, "timeout_sec"),
        ({"timeout_sec": "soon"}, errors.InvalidJob, "timeout_sec"),
        ({"timeout_sec": float("inf")}, errors.InvalidJob, "JSON"),
        ({"stdin": "\udcff"}, errors.InvalidJob, "surrogates"),
        ({"id": "x" * 200}, errors.InvalidJob, "id"),
        ({"stdin": "\udcff" * (1 << 20)}, errors.InvalidJob, "surrogates"),
        ({"env": {"A": "x" * (9 << 20)}}, errors.TooLarge, "as a file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_job_is_refused_with_its_cause(session, options, kind, cause):
    with pytest.raises(kind, match=cause):
        session.exec("true", **options)


def test_one_id_runs_once(session):
    job = {"command": "echo run >> log; cat log", "id": unique()}
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: session.exec(**job), range(3)))
    assert [result.stdout for result in results] == ["run\n"] * 3
    assert session.exec(**job).replayed
    with pytest.raises(errors.IdConflict):
        session.exec("true", id=job["id"])


def test_a_stream_that_is_sent_again_has_the_output_of_the_first(session):
    streams = [session.stream("echo run >> log; cat log", id="once") for _ in range(2)]
    assert [[chunk.text for chunk in stream] for stream in streams] == [["run\n"]] * 2
    assert streams[1].result.replayed and not streams[1].truncated


def test_output_comes_while_the_command_runs(fleet, session):
    stream = session.stream("echo first; until [ -e go ]; do sleep 0.02; done; echo last >&2")
    seen = []
    for chunk in stream:
        seen.append((chunk.channel, chunk.text))
        with pytest.raises(RuntimeError, match="to its end"):
            _ = stream.result
        (workspace_of(fleet, session) / "go").touch()
    assert seen == [("stdout", "first\n"), ("stderr", "last\n")]
    assert stream.result.ok and not stream.truncated
    with pytest.raises(RuntimeError, match="only once"):
        list(stream)


def test_a_stream_has_what_the_result_cuts(session):
    stream = session.stream("seq 300000")
    assert "".join(chunk.text for chunk in stream).split() == [str(n + 1) for n in range(300000)]
    assert stream.result.stdout_truncated and not stream.truncated


def test_leaving_a_stream_cancels_its_command(session):
    for _ in session.stream("echo begun; sleep 1000", **FOREVER):
        break
    assert_is_free(session)
    with pytest.raises(KeyError):
        for _ in session.stream("echo begun; sleep 1000", **FOREVER):
            raise KeyError
    assert_is_free(session)


def test_a_cancel_from_elsewhere(tenant, session):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "sleep 1000", **FOREVER)
        assert tenant.cancel(await_job(session)) == "running"
        assert isinstance(running.exception(), errors.Cancelled)


def test_a_session_cancels_whatever_it_runs(session):
    assert session.cancel() is None
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "sleep 1000", **FOREVER)
        assert await_job(session) == session.cancel()
        assert isinstance(running.exception(), errors.Cancelled)


def test_a_session_cancels_its_queued_jobs_too(session):
    session.files.write("keep", "")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "sleep 1000", **FOREVER)
        first = await_job(session)
        queued = pool.submit(session.exec, "rm keep")
        wait_for(lambda: session.status().queued, "the second job to be queued")
        assert session.cancel() == first
        assert isinstance(running.exception(), errors.Cancelled)
        assert isinstance(queued.exception(), errors.Cancelled)
    assert session.exec("ls keep").ok


def test_a_session_cancels_jobs_that_are_still_on_their_way(fleet):
    async def main():
        async with connect(fleet, AsyncFleet) as client:
            for _ in range(10):
                session = client.session(unique())
                await session.files.write("keep", "")
                calls = session.exec("sleep 1000", **FOREVER), session.exec("rm keep")
                *ends, _ = await asyncio.gather(*calls, session.cancel(), return_exceptions=True)
                assert [type(end) for end in ends] == [errors.Cancelled] * 2
                assert (await session.exec("ls keep")).ok
                await session.delete()

    asyncio.run(main())


def test_a_session_is_saved_hibernated_and_deleted(session):
    assert session.status().state == "new"
    session.exec("echo kept > file")
    assert session.checkpoint().checkpoint_bytes > 0
    assert session.hibernate().checkpoint_at
    assert session.status().state == "hibernated"
    result = session.exec("cat file")
    assert (result.stdout, result.sandbox_state) == ("kept\n", "restored")
    session.delete()
    assert not session.run("exec", command="cat file").ok


def test_a_profile_is_passed_on(tenant):
    with pytest.raises(errors.InvalidJob, match="names no profile"):
        tenant.session("s", profile="gpu").exec("true")
