"""Staying with a job until it ends: why it waits, how far it is, and what its replicas print."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue

from resman.cli.console import Console
from resman.client import Attempt, Client, Job, WaitTimeoutError

MOST_STREAMS = 32
BUSY_POLL_SECONDS = 1
CALM_POLL_SECONDS = 10


def follow(client: Client, job: Job, console: Console, tail: int | None = None) -> Job:
    """Returns the ended job once all its output is written."""

    def relay(replica: int, attempt: int | None = None) -> None:
        pieces = client.logs(job, replica=replica, attempt=attempt, tail=tail, follow=True)
        console.relay(pieces, prefix_of(job, replica))

    def relay_each(attempts: Iterator[Attempt]) -> None:
        for attempt in attempts:
            relay(attempt.replica, attempt.attempt)

    if job.replica_count <= MOST_STREAMS:
        relays = [partial(relay, each) for each in range(job.replica_count)]
    else:
        relays = [partial(relay_each, _Attempts(client, job))] * MOST_STREAMS
    _side_by_side(partial(_watch, client, job, console), *relays)
    return client.job(job)


def prefix_of(job: Job, replica: int) -> bytes:
    return f"[{replica}] ".encode() if job.replica_count > 1 else b""


def _watch(client: Client, job: Job, console: Console) -> None:
    told_reason, told_counts = None, None
    while not job.ended:
        is_calm = job.status == "running" and not job.parallelism and not job.replicas.waiting
        job = latest_within(client, job, CALM_POLL_SECONDS if is_calm else BUSY_POLL_SECONDS)
        # That an array's replicas wait their turn is no news.
        reason = None if job.parallelism and job.replicas.live and job.started_at else job.pending_reason
        if reason and reason != told_reason:
            console.say(f"job {job.id} waits: {reason}")
        if job.parallelism and (job.replicas != told_counts or job.ended):
            console.show_progress(job)
        told_reason, told_counts = reason, job.replicas


class _Attempts(Iterator[Attempt]):
    """Hands each of a job's attempts to one of several threads, as they appear."""

    def __init__(self, client: Client, job: Job) -> None:
        self._lock = threading.Lock()
        self._source = self._discover(client, job)

    def __next__(self) -> Attempt:
        with self._lock:
            return next(self._source)

    @staticmethod
    def _discover(client: Client, job: Job) -> Iterator[Attempt]:
        last_id = 0
        while True:
            for attempt in client.attempts(job, f"id gt {last_id}"):
                last_id = attempt.id
                yield attempt
            if job.ended:
                return
            job = latest_within(client, job, BUSY_POLL_SECONDS)


def latest_within(client: Client, job: Job, seconds: float) -> Job:
    """The job when it ends, or as it is after so many seconds."""
    try:
        return client.wait(job, seconds)
    except WaitTimeoutError as timeout:
        return timeout.job


def _side_by_side(*tasks: Callable[[], None]) -> None:
    """Raises the first error at once. The threads are daemons, since a read of a silent log cannot be interrupted."""
    outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def perform(task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    for task in tasks:
        threading.Thread(target=perform, args=[task], daemon=True).start()
    for _ in tasks:
        if error := outcomes.get():
            raise error
