"""Wake-ups through Redis. They only save time: timers do the same work when a hint is lost.

Each is sent once the current transaction has committed, and none ever raises.
"""

import logging
import time
from collections.abc import Callable, Iterable
from functools import cache

import redis
from celery import current_app
from django.conf import settings
from django.db import transaction
from redis.backoff import NoBackoff
from redis.retry import Retry

from jobs import installation

logger = logging.getLogger(__name__)

ADMIT_TASK = "resman.admit"
PLUGINS_TOPIC = "plugins"
DELIVERIES_TOPIC = "deliveries"
# After a failure hints are dropped for this long, so that a frozen Redis does not slow every request.
PAUSE_SECONDS = 5

_paused_until = 0.0


def admit() -> None:
    """There may be room or work for an admission pass. Hints coalesce until that pass begins."""

    def send() -> None:
        if redis_client().set(_admission_key(), 1, nx=True, px=1000):
            current_app.send_task(ADMIT_TASK, expires=60, ignore_result=True, retry=False)

    _after_commit(send)


def admission_begins() -> None:
    _after_commit(lambda: redis_client().delete(_admission_key()))


def plugins_changed() -> None:
    _publish([(worker_channel(), PLUGINS_TOPIC)])


def deliveries_due() -> None:
    _publish([(worker_channel(), DELIVERIES_TOPIC)])


def changed(*, job_ids: Iterable[int] = (), engine_ids: Iterable[int] = ()) -> None:
    """Wake those who wait on these jobs, and the supervisors of these engines."""
    _publish([(worker_channel(), engine_topic(pk)) for pk in engine_ids] + [(job_channel(pk), "") for pk in job_ids])


def workspaces_changed(engine_id: int) -> None:
    _publish([(worker_channel(), workspaces_topic(engine_id))])


def workspaces_topic(engine_id: int) -> str:
    return f"workspaces:{engine_id}"


def engine_topic(engine_id: int) -> str:
    return f"engine:{engine_id}"


def worker_channel() -> str:
    return f"resman:{installation.key()}:workers"


def job_channel(job_id: int) -> str:
    return f"resman:{installation.key()}:job:{job_id}"


def job_channel_pattern() -> str:
    return f"resman:{installation.key()}:job:*"


def redis_client() -> redis.Redis:
    return _client(settings.RESMAN_REDIS_URL)


@cache
def _client(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0))


def _admission_key() -> str:
    return f"resman:{installation.key()}:admission-due"


def _publish(messages: list[tuple[str, str]]) -> None:
    def send() -> None:
        pipeline = redis_client().pipeline(transaction=False)
        for channel, message in messages:
            pipeline.publish(channel, message)
        pipeline.execute()

    if messages:
        _after_commit(send)


def _after_commit(send: Callable[[], object]) -> None:
    def attempt() -> None:
        global _paused_until
        if time.monotonic() < _paused_until:
            return
        try:
            send()
        except Exception as error:
            _paused_until = time.monotonic() + PAUSE_SECONDS
            logger.warning("Redis took no hint, so work waits for the next timer: %s", error)

    transaction.on_commit(attempt)
