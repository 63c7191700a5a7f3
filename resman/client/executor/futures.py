"""The future of one call."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


class JobFuture(Future[Result]):
    """`job_id` and `replica` say where the call runs, as for reading its log."""

    def __init__(self, job_id: int, replica: int, ask_to_cancel: Callable[["JobFuture[Result]"], None]) -> None:
        super().__init__()
        self.job_id, self.replica = job_id, replica
        self._ask_to_cancel = ask_to_cancel
        self._begin_lock = threading.Lock()
        self._has_begun: bool | None = None

    def cancel(self) -> bool:
        """A job is stopped as a whole, so an array's future is cancelled only once all the open ones were asked to."""
        self._ask_to_cancel(self)
        return self.cancelled()

    def mark_cancelled(self) -> None:
        """Unless it runs or is done."""
        if super().cancel():
            self.begin()  # only that wakes `wait` and `as_completed`

    def begin(self) -> bool:
        """As `set_running_or_notify_cancel`, but any thread may call it, any number of times."""
        with self._begin_lock:
            if self._has_begun is None:
                self._has_begun = self.set_running_or_notify_cancel()
            return self._has_begun

    def settle(self, value: Result, error: BaseException | None) -> None:
        """Unless it was cancelled."""
        if self.begin() and not self.done():
            if error is None:
                self.set_result(value)
            else:
                self.set_exception(error)
