"""Submits calls as jobs."""

import concurrent.futures
import math
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack

from resman.client.client import Client
from resman.client.executor import payload
from resman.client.executor.batch import Batch
from resman.client.executor.futures import JobFuture
from resman.client.executor.watcher import Watcher
from resman.client.submissions import NAME_LENGTH, JobKeywords, check_keywords

Result = TypeVar("Result")

MAX_CHUNKS = 100_000  # the replicas of one job
OWN_KEYWORDS = (
    *("arguments", "command", "interactive", "on_failure", "outputs", "params", "private_workspace", "replica_count"),
    "workspace",
)


class Executor(concurrent.futures.Executor):
    """Runs each call of `submit` as a job, and each `map` as one array. Threads may share one."""

    def __init__(
        self,
        *,
        client: Client | None = None,
        name: str | None = None,
        python: str = "python3",
        **keywords: Unpack[JobKeywords],
    ) -> None:
        """The keywords are those of `Client.submit`, and apply to every job. Inputs are read now, once."""
        check_keywords(Executor, JobKeywords, keywords)
        if own := next((each for each in OWN_KEYWORDS if each in keywords), None):
            raise TypeError(f"Executor() cannot take {own}, which it sets itself.")
        if not any(keywords.get(each) for each in ("image", "application", "application_id", "attributes")):
            raise TypeError("Executor() needs an image or an application that has Python.")
        self._client, self._owns_client = client or Client(), client is None
        self._name, self._python = name, python
        self._body = {"auto_clean": True, **self._client.job_body("call", **keywords)}
        # Results are unpickled here, so whoever could write to a workspace could run code on this machine.
        self._body["private_workspace"] = True
        # All replicas share one copy of it. One for each would have every other replica's calls too.
        self._starts_in_workspace = bool(self._body.pop("workdir", False))
        self._watcher = Watcher(self._client)

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> JobFuture[Result]:
        """Returns once the job is stored. What cannot be pickled, and what the server refuses, is raised here."""
        return self._submit(fn, [[(args, kwargs)]])[1][0]

    def submit_map(
        self, fn: Callable[..., Result], *iterables: Iterable[Any], chunksize: int = 1
    ) -> list[JobFuture[Result]]:
        """As `map`, but it returns a future for each call, so that one failure hides no other result."""
        return self._submit(fn, chunks)[1] if (chunks := self._chunks(iterables, chunksize)) else []

    def map(
        self, fn: Callable[..., Result], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[Result]:
        """One replica makes `chunksize` calls. An exception, a timeout or closing the iterator cancels the rest."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if not (chunks := self._chunks(iterables, chunksize)):
            return iter(())
        batch, futures = self._submit(fn, chunks)
        return _results(batch, deque(futures), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._watcher.close()
        if cancel_futures:
            for batch in self._watcher.batches():
                for future in batch.futures():
                    future.cancel()
        if wait:
            try:
                self._watcher.join()
            except KeyboardInterrupt:
                self._abandon()
                raise
            if self._owns_client:
                self._client.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Ctrl-C cancels the jobs, as it ends the workers of a pool of processes."""
        if kind and issubclass(kind, KeyboardInterrupt):
            self._abandon()
        self.shutdown()

    def _abandon(self) -> None:
        self._watcher.close()
        for batch in self._watcher.batches():
            batch.abandon()

    def _chunks(self, iterables: Sequence[Iterable[Any]], chunksize: int) -> list[list[payload.Call]]:
        self._watcher.check_open()
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1.")
        calls: list[payload.Call] = [(args, {}) for args in zip(*iterables, strict=False)]
        if chunksize < (least := math.ceil(len(calls) / MAX_CHUNKS)):
            raise ValueError(f"An array has at most {MAX_CHUNKS:,} replicas, so give a chunksize of {least} or more.")
        return [calls[start : start + chunksize] for start in range(0, len(calls), chunksize)]

    def _submit(
        self, function: Callable[..., Any], chunks: Sequence[Sequence[payload.Call]]
    ) -> tuple[Batch, list[JobFuture[Any]]]:
        stamp = payload.new_stamp()
        with self._watcher.submitting(), tempfile.TemporaryDirectory(prefix="resman-calls-") as temporary:
            (folder := Path(temporary, payload.CALLS_FOLDER)).mkdir()
            payload.write_calls(folder, function, chunks)
            (folder / "stamp").write_text(stamp)  # or equal calls would share an input, which the first job deletes
            stored = self._client.store_input(folder)
            body = self._job_body(function, len(chunks), stamp, stored)
            job_id = self._client.request("POST", "/jobs", json=body, headers={"Idempotency-Key": stamp})
            sizes = [len(calls) for calls in chunks]
            batch = Batch(self._client, job_id, sizes, stamp, stored["id"] if body["auto_clean"] else None)
            futures = batch.futures()
            self._watcher.add(batch)
        return batch, futures

    def _job_body(self, function: object, replicas: int, stamp: str, calls: dict[str, str]) -> dict[str, Any]:
        script = payload.start_script(stamp, starts_in_workspace=self._starts_in_workspace)
        return self._body | {
            "name": self._name or _name_of(function),
            "attributes": {**self._body.get("attributes", {}), "command": [self._python, "-u", "-c", script]},
            "inputs": [*self._body.get("inputs", ()), calls],
            "outputs": [f"{payload.RESULTS_FOLDER}/{{replica}}"],
            "replica_count": replicas,
            "parallelism": min(self._body.get("parallelism") or replicas, replicas) if replicas > 1 else None,
        }


def _name_of(function: object) -> str:
    named = getattr(function, "func", function)  # of a partial
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>")[:NAME_LENGTH] or "call"


def _results(batch: Batch, futures: deque[JobFuture[Result]], deadline: float) -> Iterator[Result]:
    try:
        while futures:
            yield futures[0].result(None if deadline == math.inf else deadline - time.monotonic())
            futures.popleft()
    finally:
        if not all(future.done() for future in futures):
            batch.abandon()
