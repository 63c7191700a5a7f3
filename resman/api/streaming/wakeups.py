"""Wakes the handlers that wait for a change. One Redis connection serves all the waiters of a process."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import RedisError
from redis.asyncio import Redis

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.5
RECONNECT_SECONDS = 2
PING_SECONDS = 10


class Waiter:
    def __init__(self, poll_seconds: float) -> None:
        self._poll_seconds = poll_seconds
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def wait(self) -> None:
        """Return when it is time to look again. Hints can be lost, so that is also after a short while without one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._poll_seconds):
                await self._woken.wait()
        self._woken.clear()


class Wakeups:
    """Use it from one event loop. It listens only while something waits, so an idle process gets no traffic."""

    def __init__(self, redis_url: str, poll_seconds: float = POLL_SECONDS) -> None:
        self._redis_url = redis_url
        self._poll_seconds = poll_seconds
        self._waiters: defaultdict[str, set[Waiter]] = defaultdict(set)
        self._listener: asyncio.Task[None] | None = None

    @contextmanager
    def watch(self, channel: str, pattern: str) -> Iterator[Waiter]:
        """Enter this before the first look, so that a change between a look and the wait still wakes it.

        `pattern` matches every channel that is watched through this object.
        """
        waiter = Waiter(self._poll_seconds)
        self._waiters[channel].add(waiter)
        if self._listener is None:
            self._listener = asyncio.create_task(self._listen(pattern))
        try:
            yield waiter
        finally:
            self._waiters[channel].remove(waiter)
            if not self._waiters[channel]:
                del self._waiters[channel]
            if not self._waiters:
                self._listener.cancel()
                self._listener = None

    async def _listen(self, pattern: str) -> None:
        reported = False
        while True:
            try:
                async with self._connect() as client, client.pubsub() as subscription:
                    await subscription.psubscribe(pattern)
                    while True:
                        if message := await subscription.get_message(timeout=PING_SECONDS):
                            reported = False
                            self._deliver(message["type"], message["channel"].decode())
            except (RedisError, OSError) as error:
                if not reported:
                    logger.warning("Redis did not answer, so streams poll until it does: %s", error)
                reported = True
            await asyncio.sleep(RECONNECT_SECONDS)

    def _connect(self) -> Redis:
        return Redis.from_url(
            self._redis_url, socket_connect_timeout=1, socket_timeout=1, health_check_interval=PING_SECONDS
        )

    def _deliver(self, kind: str, channel: str) -> None:
        # What was announced before the subscription began is lost, so then all look again.
        for name in self._waiters if kind == "psubscribe" else [channel]:
            for waiter in self._waiters.get(name, ()):
                waiter.wake()
