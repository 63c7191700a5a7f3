"""The calls of one job, and how the ends of its replicas settle their futures."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from resman.client.client import Client
from resman.client.errors import ApiError, ResmanError
from resman.client.executor import payload
from resman.client.executor.errors import JobFailedError, PythonMismatchError, RemoteError
from resman.client.executor.futures import JobFuture
from resman.client.records import Attempt
from resman.client.waiting import IDS_AT_ONCE, JobProgress

ENDINGS = "kind in ('attempt_succeeded', 'attempt_failed')"
LAST_LINES = 10
NO_SUCH_PROGRAM = ("not found", "no such file")  # in the words of the runtimes, and of an init


class Batch:
    """Any thread may cancel. Only one may call `advance` and `fail`, and it may call them again after an error."""

    def __init__(self, client: Client, job_id: int, sizes: Sequence[int], stamp: str, own_input: str | None) -> None:
        """With `own_input`, the id of its stored calls, those and the results are deleted when the job has ended."""
        self.job_id = job_id
        self._client, self._stamp, self._own_input = client, stamp, own_input
        self._is_single = list(sizes) == [1]
        self._open: dict[int, list[JobFuture[Any]]] = {
            replica: [JobFuture(job_id, replica, self._ask_to_cancel) for _ in range(size)]
            for replica, size in enumerate(sizes)
        }
        self._lock = threading.Lock()
        self._unwanted = self._stop_sent = False
        self._last_event = self._ended_replicas = 0
        self._left = sum(sizes)
        self._wanted: set[Future[Any]] = set(self.futures())  # neither done nor asked to cancel
        for future in self.futures():
            future.add_done_callback(self._count_done)

    @property
    def is_awaited(self) -> bool:
        """Whether any of its futures is not done."""
        return bool(self._left)

    @property
    def has_unsent_cancel(self) -> bool:
        return self._unwanted and not self._stop_sent

    def futures(self) -> list[JobFuture[Any]]:
        """In the order of the calls, less those that have been settled."""
        with self._lock:
            return [future for futures in self._open.values() for future in futures]

    def abandon(self) -> None:
        """Cancel the job, although its call may be running."""
        self._unwanted = True
        for future in self.futures():
            future.mark_cancelled()
        with suppress(ResmanError):  # `advance` tries again
            self._stop()

    def advance(self, progress: JobProgress) -> None:
        if self._is_single and progress.status == "running":  # an array's futures stay cancellable, all together
            for future in self.futures():
                future.begin()
        ended = progress.replicas.succeeded + progress.replicas.failed
        if self._left and (progress.ended or ended != self._ended_replicas):
            self._collect()
            self._ended_replicas = ended
        if not progress.ended:
            if self._unwanted:
                self._stop()
            return
        if self._left:
            job = self._client.job(self.job_id)
            self.fail(
                JobFailedError(f"Job {job.id} gave no result ({job.reason_code}): {job.failed_reason}", job.reason_code)
            )
        if self._own_input:
            self._client.outputs(self.job_id).delete()
            with suppress(ApiError):  # as for a scoped token, or while a child has the workspace: then it expires
                self._client.delete_input(self._own_input)

    def fail(self, error: BaseException) -> None:
        """Every call that is still open."""
        for replica in list(self._open):
            self._settle(replica, [(None, error)])

    def _count_done(self, future: Future[Any]) -> None:
        with self._lock:
            self._left -= 1
            self._wanted.discard(future)

    def _ask_to_cancel(self, future: JobFuture[Any]) -> None:
        if self._is_single:
            future.mark_cancelled()
            is_last = future.cancelled()
        else:
            with self._lock:
                self._wanted.discard(future)
                is_last = bool(self._left) and not self._wanted
        if is_last and not self._unwanted:
            self.abandon()

    def _stop(self) -> None:
        if not self._stop_sent:
            self._client.cancel(self.job_id)
            self._stop_sent = True

    def _collect(self) -> None:
        events = list(self._client.events(self.job_id, f"number gt {self._last_event} and {ENDINGS}"))
        endings = {event.replica: event.kind for event in events if event.replica in self._open}
        for replica, kind in endings.items():
            if replica is not None and kind == "attempt_succeeded":
                self._settle(replica, self._read(replica) or [(None, self._no_result(replica))])
        for attempt in self._last_failures([it for it, kind in endings.items() if kind == "attempt_failed"]):
            if attempt.replica in self._open:
                self._take_failure(attempt)
        self._last_event = max((event.number for event in events), default=self._last_event)

    def _last_failures(self, replicas: Sequence[int | None]) -> Iterator[Attempt]:
        """Those that no other attempt follows."""
        for start in range(0, len(replicas), IDS_AT_ONCE):
            where = f"replica in ({','.join(map(str, replicas[start : start + IDS_AT_ONCE]))})"
            latest = {attempt.replica: attempt for attempt in self._client.attempts(self.job_id, where)}
            yield from (it for it in latest.values() if it.status == "failed" and not it.awaits_retry)

    def _take_failure(self, attempt: Attempt) -> None:
        exit_code = attempt.exit_code if attempt.reason_code == "exit_code" else None
        if exit_code == payload.RAISED and (outcomes := self._read(attempt.replica)):
            self._settle(attempt.replica, outcomes)
            return
        printed = self._last_errors(attempt) if exit_code else ""
        if mismatch := self._mismatch(attempt, printed):
            self._unwanted = True  # all its replicas have one image
            self.fail(PythonMismatchError(mismatch, attempt.reason_code))
            return
        message = f"Job {self.job_id} gave no result ({attempt.reason_code}): {attempt.message}"
        message += f" Its standard error ends:\n{printed}" if printed else ""
        self._settle(attempt.replica, [(None, JobFailedError(message, attempt.reason_code))])

    def _mismatch(self, attempt: Attempt, printed: str) -> str:
        need = f"Pickled functions need the caller's version, which is {payload.LOCAL_PYTHON}"
        advice = "Choose another `image`, or name the interpreter with `python=`."
        if attempt.exit_code == payload.WRONG_PYTHON and payload.is_python_name(printed):
            return f"Job {self.job_id} has {printed}. {need}. {advice}"
        words = attempt.message if attempt.reason_code == "start_failed" else printed * (attempt.exit_code == 127)
        if any(each in words.lower() for each in NO_SUCH_PROGRAM):
            return f"Job {self.job_id} found no Python: {words.rstrip('.')}. {need}. {advice}"
        return ""

    def _read(self, replica: int) -> list[tuple[Any, BaseException | None]]:
        """Empty if it stored nothing."""
        try:
            data = self._client.send("GET", f"/jobs/{self.job_id}/outputs/{payload.RESULTS_FOLDER}/{replica}").content
            return payload.read_outcomes(data, self._stamp, f"replica {replica} of job {self.job_id}")
        except ApiError as error:
            if error.status not in (404, 410):
                raise
            return []
        except RemoteError as error:
            return [(None, error)]

    def _no_result(self, replica: int) -> JobFailedError:
        return JobFailedError(f"Job {self.job_id}: The result of replica {replica} was deleted, or is lost.")

    def _last_errors(self, attempt: Attempt) -> str:
        try:
            log = self._client.logs(
                self.job_id, replica=attempt.replica, attempt=attempt.attempt, stream="stderr", tail=LAST_LINES
            )
            return b"".join(log).decode(errors="replace").strip()
        except ResmanError:  # the failure is told without them
            return ""

    def _settle(self, replica: int, outcomes: Sequence[tuple[Any, BaseException | None]]) -> None:
        """A single outcome stands for all of the replica's calls."""
        for index, future in enumerate(self._open[replica]):
            future.settle(*outcomes[index if len(outcomes) > 1 else 0])
        with self._lock:
            del self._open[replica]
