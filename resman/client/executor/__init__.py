"""A `concurrent.futures.Executor` whose calls run as jobs."""

from resman.client.executor.errors import JobFailedError, PythonMismatchError, RemoteError
from resman.client.executor.executor import Executor
from resman.client.executor.futures import JobFuture

__all__ = ["Executor", "JobFailedError", "JobFuture", "PythonMismatchError", "RemoteError"]
