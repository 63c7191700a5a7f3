"""What a future raises, other than its function's own exception."""

from resman.client.errors import ResmanError


class JobFailedError(ResmanError):
    """The call's container gave no result. `reason_code` is a job's, such as `out_of_memory` or `timeout`."""

    def __init__(self, message: str, reason_code: str | None = None) -> None:
        super().__init__(message)
        self.reason_code = reason_code


class PythonMismatchError(JobFailedError):
    """The image has no Python, or one of another version than the caller's."""


class RemoteError(ResmanError):
    """Stands in for an exception or a value that could not be brought back."""


class RemoteTracebackError(Exception):
    """The `__cause__` of an exception that was raised in a job. Its text is the traceback there."""
