"""Staying with a job until it ends: why it waits, how far it is, and what its replicas print."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Unpack

from resman.cli.console import Console
from resman.client import Attempt, Client, Job, WaitTimeoutError
from resman.client.logs import LogChoice
from resman.printable import printable

MOST_STREAMS = 32
BUSY_POLL_SECONDS = 1
CALM_POLL_SECONDS = 10

Follow = Callable[[Client, Job, Console], Job]


def follow(client: Client, job: Job, console: Console, step: str = "", **choice: Unpack[LogChoice]) -> Job:
    """Returns the ended job once all its output is written. The name of a `step` begins each line."""
    choice["follow"] = True

    def relay_replica(replica: int) -> None:
        relay_log(client, job, console, prefix_of(job, replica, step), choice | {"replica": replica})

    def relay(attempt: Attempt) -> None:
        op = attempt.step if job.is_flow else None
        one: LogChoice = {"replica": attempt.replica, "op": op, "attempt": attempt.attempt}
        relay_log(client, job, console, prefix_of(job, op or attempt.replica, step), choice | one)

    def relay_each(attempts: Iterator[Attempt]) -> None:
        for attempt in attempts:
            relay(attempt)

    def live_ones(attempts: Iterator[Attempt]) -> Iterator[Attempt]:
        """Those that have ended are written at once, so that quick ops appear in the order in which they ran."""
        for attempt in attempts:
            if attempt.finished_at:
                relay(attempt)
            else:
                yield attempt

    if job.is_flow:
        relays = [partial(relay_each, _Shared(live_ones(_discover(client, job))))] * MOST_STREAMS
    elif job.replica_count > MOST_STREAMS:
        relays = [partial(relay_each, _Shared(_discover(client, job)))] * MOST_STREAMS
    else:
        relays = [partial(relay_replica, each) for each in range(job.replica_count)]
    ended: list[Job] = []
    _side_by_side(lambda: ended.append(_watch(client, job, console, step)), *relays)
    return ended[0]


def relay_log(client: Client, job: Job, console: Console, prefix: bytes, choice: LogChoice) -> None:
    console.relay(client.log_pieces(job, previews=choice.get("follow", False), **choice), prefix)


def prefix_of(job: Job, replica_or_op: int | str, step: str = "") -> bytes:
    parts = [printable(step)] * bool(step) + [str(replica_or_op)] * (job.is_flow or job.replica_count > 1)
    return f"[{' '.join(parts)}] ".encode() if parts else b""


def _watch(client: Client, job: Job, console: Console, step: str) -> Job:
    told_reason, told_counts = None, None
    while not job.ended:
        is_calm = job.status == "running" and not job.parallelism and not job.replicas.waiting
        job = latest_within(client, job, CALM_POLL_SECONDS if is_calm else BUSY_POLL_SECONDS)
        # That an array's replicas wait their turn is no news.
        reason = None if job.parallelism and job.replicas.live and job.started_at else job.pending_reason
        if reason and reason != told_reason:
            console.say(f"job {job.id} waits: {reason}")
        if job.parallelism and (job.replicas != told_counts or job.ended):
            console.show_progress(job, step)
        told_reason, told_counts = reason, job.replicas
    return job


class _Shared(Iterator[Attempt]):
    """Hands each attempt to one of several threads."""

    def __init__(self, source: Iterator[Attempt]) -> None:
        self._lock = threading.Lock()
        self._source = source

    def __next__(self) -> Attempt:
        with self._lock:
            return next(self._source)


def _discover(client: Client, job: Job) -> Iterator[Attempt]:
    """The job's attempts, as they appear."""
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
