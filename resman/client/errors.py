"""What the client raises or warns of. Each message is fit to show to a person."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import httpx

from resman.client.records import Job


class ResmanError(Exception):
    """The base of all the others."""


class ConfigurationError(ResmanError):
    """The address or the token is missing or malformed."""


class JobFileError(ResmanError):
    """A job file has faults. Each of `faults` is `FILE:LINE: message`."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


class UnreachableError(ResmanError):
    """No whole answer came. The server may have done what was asked."""


class WaitTimeoutError(ResmanError, TimeoutError):
    """The job had not ended in time. It carries on. `jobs` are all that were waited for, as they are now."""

    def __init__(self, job: Job, jobs: list[Job] | None = None) -> None:
        super().__init__(f"Job {job.id} is still {job.status}.")
        self.job, self.jobs = job, jobs or [job]


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something that a copy left out. `path` names it at the copy's source."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path!r}: {self.reason}"


class IncompleteCopyError(ResmanError):
    """Everything was copied, apart from what `skipped` names."""

    def __init__(self, skipped: tuple[Skipped, ...]) -> None:
        more = f" (and {len(skipped) - 1:,} more)" if len(skipped) > 1 else ""
        super().__init__(f"Could not copy {skipped[0]}{more}")
        self.skipped = skipped


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault of a request. `location` is such as `("body", "replica_count")`."""

    location: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        field = ".".join(map(str, self.location[1:]))
        return f"{field}: {self.message}" if field else self.message


class ApiError(ResmanError):
    """A refusal. `status` is HTTP's, or None where the client drew the conclusion."""

    def __init__(self, message: str, status: int | None = None, problems: tuple[Problem, ...] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.problems = problems


class AuthenticationError(ApiError):
    """401."""


class ForbiddenError(ApiError):
    """403."""


class NotFoundError(ApiError):
    """404, or a name that nothing has."""


class ConflictError(ApiError):
    """409, or a name that several jobs have."""


class InvalidError(ApiError):
    """422. `problems` says where."""


class IncompleteLogError(ResmanError):
    """Bytes are missing from the log. All the others have been given. `causes` are those of `Attempt.log_missing`."""

    def __init__(self, reasons: dict[str, str]) -> None:
        self.causes, self.reason = tuple(reasons), "; ".join(reasons.values())
        super().__init__(f"Output is missing: {self.reason}.")


class ServerWarning(UserWarning):
    """The server did what was asked, and has a doubt about it."""


def warn(text: str) -> None:
    """Names the caller's line, not the client's: Python shows a warning once for each line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, ServerWarning, stacklevel=level)


_BY_STATUS = {401: AuthenticationError, 403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 422: InvalidError}


def refusal(response: httpx.Response) -> ApiError:
    status = response.status_code
    kind, detail = refusal_with(status), _detail(response)
    if isinstance(detail, str):
        return kind(detail, status)
    if isinstance(detail, list) and detail and all(isinstance(each, dict) for each in detail):
        problems = tuple(Problem(tuple(each.get("loc", ())), str(each.get("msg"))) for each in detail)
        return kind("; ".join(map(str, problems)), status, problems)
    message = f"{response.url.copy_with(query=None)} answered {status} {response.reason_phrase}"
    if location := response.headers.get("Location"):
        message += f", and points to {location}"
    return kind(f"{message}.", status)


def _detail(response: httpx.Response) -> Any:
    try:
        body = response.json()
        return body["detail"] if "detail" in body else body["message"]  # the latter from the fleet API
    except (ValueError, LookupError, TypeError):  # a proxy's page
        return None


def refusal_with(status: int | None) -> type[ApiError]:
    return _BY_STATUS.get(status or 0, ApiError)
