"""Wakes the handlers that wait for a job to change. One Redis connection and one poll serve all those of a process."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context
from functools import partial

from django.db.models import OuterRef, Subquery, Sum
from redis import RedisError
from redis.asyncio import Redis

from jobs import wakeups
from jobs.db.prepared import Prepared, among
from jobs.models import Attempt, Job
from jobs.models.attempt import LIVE
from resman.api.errors import DATABASE_ERRORS
from resman.api.streaming.threads import DatabaseThreads

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.5
RECONNECT_SECONDS = 2
PING_SECONDS = 10

# A change of state adds an event, and between events only the logs of live attempts grow.
_LOGS = Attempt.objects.filter(LIVE, job=OuterRef("pk")).values("job").annotate(sum=Sum("log_version")).values("sum")
VERSIONS = Prepared(
    Job.objects.filter(among("pk", "ids")).values_list(
        "pk", "event_count", "waiting_replicas", "live_replicas", Subquery(_LOGS)
    )
)


def versions_of(job_ids: Collection[int]) -> dict[int, Hashable]:
    """For each job that exists, a value that changes whenever its state or its output does."""
    return {row[0]: row for row in VERSIONS.tuples(ids=job_ids)}


def _is_cancelled() -> bool:
    """Python 3.11's `wait_for`, which Redis's client uses, drops a cancellation that comes as its call ends."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


class Waiter:
    def __init__(self, beside: "Waiter | None" = None) -> None:
        """Waking it also wakes the one that it is beside."""
        self._woken: asyncio.Event = beside._woken if beside else asyncio.Event()
        self.wake_at_next_poll()

    def wake(self) -> None:
        self._woken.set()

    def wake_at_next_poll(self) -> None:
        """Even if nothing changes: for after a look that failed."""
        self._version: Hashable = object()

    def wake_if_changed(self, version: Hashable) -> None:
        if version != self._version:
            self._version = version
            self.wake()

    async def wait(self) -> None:
        """Return when it is time to look again."""
        await self._woken.wait()
        self._woken.clear()


class Wakeups:
    """Use it from one event loop. It listens and polls only while something waits, so an idle process does neither."""

    def __init__(self, threads: DatabaseThreads, redis_url: str, poll_seconds: float = POLL_SECONDS) -> None:
        self._threads = threads
        self._redis_url = redis_url
        self._poll_seconds = poll_seconds
        self._waiters: defaultdict[int, set[Waiter]] = defaultdict(set)
        self._tasks: list[asyncio.Task[None]] = []

    @contextmanager
    def watch_all(self, job_ids: Sequence[int]) -> Iterator[Waiter]:
        """As `watch`, for a change to any of the jobs."""
        with ExitStack() as watches:
            first = watches.enter_context(self.watch(job_ids[0]))
            for job_id in job_ids[1:]:
                watches.enter_context(self.watch(job_id, first))
            yield first

    @contextmanager
    def watch(self, job_id: int, beside: Waiter | None = None) -> Iterator[Waiter]:
        """Enter this before the first look, so that a change between a look and the wait still wakes it."""
        waiter = Waiter(beside)
        self._waiters[job_id].add(waiter)
        if not self._tasks:
            self._tasks = [asyncio.create_task(work, context=Context()) for work in (self._listen(), self._poll())]
        try:
            yield waiter
        finally:
            self._waiters[job_id].remove(waiter)
            if not self._waiters[job_id]:
                del self._waiters[job_id]
            while self._tasks and not self._waiters:
                self._tasks.pop().cancel()

    async def _poll(self) -> None:
        """Finds the changes whose wake-ups were lost."""
        while True:
            await asyncio.sleep(self._poll_seconds)
            job_ids = list(self._waiters)
            try:
                versions = await self._threads.run(partial(versions_of, job_ids))
            except DATABASE_ERRORS:
                continue
            except Exception:  # every stream relies on this task
                logger.exception("The poll for changed jobs failed")
                continue
            for job_id in job_ids:
                for waiter in self._waiters.get(job_id, ()):
                    waiter.wake_if_changed(versions.get(job_id))

    async def _listen(self) -> None:
        reported = False
        while not _is_cancelled():
            try:
                pattern = await self._threads.run(wakeups.job_channel_pattern)
                async with self._connect() as client, client.pubsub() as subscription:
                    await subscription.psubscribe(pattern)
                    while not _is_cancelled():
                        if message := await subscription.get_message(timeout=PING_SECONDS):
                            reported = False
                            self._deliver(message["type"], message["channel"].decode())
            except DATABASE_ERRORS:
                pass
            except (RedisError, OSError) as error:
                if not reported:
                    logger.warning("Redis did not answer, so streams poll until it does: %s", error)
                reported = True
            if not _is_cancelled():
                await asyncio.sleep(RECONNECT_SECONDS)

    def _connect(self) -> Redis:
        return Redis.from_url(
            self._redis_url, socket_connect_timeout=1, socket_timeout=1, health_check_interval=PING_SECONDS
        )

    def _deliver(self, kind: str, channel: str) -> None:
        # What was announced before the subscription began is lost, so then all look again.
        for job_id in self._waiters if kind == "psubscribe" else [wakeups.job_of_channel(channel)]:
            for waiter in self._waiters.get(job_id, ()):
                waiter.wake()
