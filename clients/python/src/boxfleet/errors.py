"""What the client raises: a class for each status of a job, and below it one for each code."""

from .results import CodeResult, ExecResult, Result


class BoxfleetError(Exception):
    """The base of all the others."""

    delivered = 0
    """For a write to a file or a process: the bytes that had arrived before the error."""


class ConfigError(BoxfleetError):
    """A setting is missing or wrong."""


class Unauthorized(ConfigError):
    """The gateway does not know the API key, or it has been revoked."""


class Unavailable(BoxfleetError):
    """Kafka or the gateway cannot be reached, or does not take the job."""


class NoAnswer(BoxfleetError):
    """`patience_sec` passed without a result. The client cancelled the job, which may have run."""


class Closed(BoxfleetError):
    """The client was closed, which cancelled the jobs in flight."""


class BlobError(BoxfleetError):
    """A file could not be moved to or from the blob store, or be saved."""


class CommandFailed(BoxfleetError):
    """A command that was run with `check` did not exit with 0."""

    def __init__(self, result: ExecResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        end = f"signal {result.signal}" if result.signal else f"exit code {result.exit_code}"
        return f"the command ended with {end}: {result.stderr[-2000:]}".rstrip(": \n")


class CodeFailed(BoxfleetError):
    """A cell that was run with `check` raised an exception."""

    def __init__(self, result: CodeResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        exception = self.result.exception
        return f"the cell raised {exception.name}: {exception.message}" if exception else "failed"


class OutputDropped(BoxfleetError):
    """The job had run before, and the fleet has kept only the status and exit code in `result`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"the job {self.result.id} has completed, but its result is no longer kept"


_BY_STATUS: dict[str, type["JobError"]] = {}
_BY_CODE: dict[str, type["JobError"]] = {}


class JobError(BoxfleetError):
    """The job did not complete. If `retryable`, it may succeed when it is retried."""

    def __init_subclass__(cls, status: str = "", code: str = "") -> None:
        if status:
            _BY_STATUS[status] = cls
        if code:
            _BY_CODE[code] = cls

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        error = result.raw.get("error") or {}
        self.result = result
        self.code: str = error.get("code", result.status)
        self.message: str = error.get("message", f"the job's status is {result.status}")
        self.retryable: bool = error.get("retryable", False)

    def __str__(self) -> str:
        return self.message

    @staticmethod
    def of(result: Result) -> "JobError":
        """The error of the result's code; for an unknown code, that of its status."""
        code = JobError(result).code
        return (_BY_CODE.get(code) or _BY_STATUS.get(result.status, JobError))(result)


class Rejected(JobError, status="rejected"):
    """The job is at fault, and nothing was done."""


class Failed(JobError, status="failed"):
    """The fleet could not do the job."""


class Lost(JobError, status="lost"):
    """The job may have started, and its outcome cannot be known."""


class Cancelled(JobError, status="cancelled"):
    """A cancel from elsewhere ended the job."""


class TimedOut(JobError, status="timed_out"):
    """The command ran past `timeout_sec`. `result` has its output so far."""

    result: ExecResult


class InvalidJob(Rejected, code="invalid_job"): ...


class TooLarge(Rejected, code="too_large"): ...


class QuotaExceeded(Rejected, code="quota_exceeded"): ...


class TenantSuspended(Rejected, code="tenant_suspended"): ...


class Expired(Rejected, code="expired"): ...


class IdConflict(Rejected, code="id_conflict"): ...


class NotFound(Rejected, code="not_found"): ...


class SessionNotFound(Rejected, code="session_not_found"): ...


class SessionPaused(Rejected, code="session_paused"): ...


class FileExists(Rejected, code="file_exists"): ...


class NoMatch(Rejected, code="no_match"): ...


class AmbiguousMatch(Rejected, code="ambiguous_match"): ...


class InvalidPath(Rejected, code="invalid_path"): ...


class PermissionDenied(Rejected, code="permission_denied"): ...


class ProcessClosed(Rejected, code="process_closed"): ...


class ProcessBusy(Rejected, code="process_busy"): ...


class ProcessExists(Rejected, code="process_exists"): ...


class InvalidSkill(Rejected, code="invalid_skill"): ...


class AmbiguousSkill(Rejected, code="ambiguous_skill"): ...


class SkillExists(Rejected, code="skill_exists"): ...


class SkillNotFound(Rejected, code="skill_not_found"): ...


class SkillNotActive(Rejected, code="skill_not_active"): ...


class SnapshotExists(Rejected, code="snapshot_exists"): ...


class UrlNotAllowed(Rejected, code="url_not_allowed"): ...


class NoWorker(Failed, code="no_worker"): ...


class SandboxFailed(Failed, code="sandbox_failed"): ...


class StoreFailed(Failed, code="store_failed"): ...


class FetchFailed(Failed, code="fetch_failed"): ...


class SkillEnvFailed(Failed, code="skill_env_failed"): ...


class DiskFull(Failed, code="disk_full"): ...


class SandboxLost(Lost, code="sandbox_lost"): ...


class StateLost(Lost, code="state_lost"): ...
