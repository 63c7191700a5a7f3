"""The engine alone, on a runtime that takes no time, against Celery running tasks that do nothing."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis import Redis

from benchmarks import empty_tasks, instant
from benchmarks.measuring import Comparison, in_turns, scaled, seconds_for, wait_until
from benchmarks.service import Service, running_service

BATCH = 1000
AT_ONCE = 500


def run_batches(service: Service, request: dict[str, object], count: int) -> None:
    sizes = [min(BATCH, count - done) for done in range(0, count, BATCH)]
    first, *_ = (service.post("/jobs/batch", [request] * size)[0] for size in sizes)
    wait_until(lambda: not service.any_job("status in ('pending', 'scheduled', 'running')"), pause=0.25)
    if service.any_job(f"id ge {first} and status eq 'failed'"):
        raise RuntimeError("a job of the benchmark failed")


@contextmanager
def celery_baseline(redis_url: str, count: int) -> Iterator[Callable[[], None]]:
    command = [sys.executable, "-m", "celery", "--quiet", "-A", empty_tasks.__name__, "worker", "--loglevel=error"]
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    env = os.environ | instant.ENV | {"CELERY_BROKER_URL": redis_url, "C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}
    worker = subprocess.Popen([*command, *quiet], env=env, stdout=subprocess.DEVNULL)
    empty_tasks.app.conf.broker_url = redis_url
    redis = Redis.from_url(redis_url, socket_timeout=None)

    def run_tasks() -> None:
        for _ in range(count):
            empty_tasks.empty.delay(count)
        if not redis.blpop([empty_tasks.DONE], timeout=600):
            raise TimeoutError("the Celery worker did not finish")

    try:
        wait_until(lambda: redis.exists(f"_kombu.binding.{empty_tasks.QUEUE}"), pause=0.1)
        yield run_tasks
    finally:
        worker.terminate()
        worker.wait()


def run(rounds: int) -> Iterator[Comparison]:
    count = scaled(10_000)
    with running_service(**instant.ENV) as service, celery_baseline(service.env["RESMAN_REDIS_URL"], count) as tasks:
        request = service.job_request(instant.__name__, "InstantPlugin", {}, maximum_allowed_worker_instances=AT_ONCE)
        request["auto_clean"] = False
        run_batches(service, request, 10)
        ours, celery = in_turns(
            rounds,
            lambda: count / seconds_for(lambda: run_batches(service, request, count)),
            lambda: count / seconds_for(tasks),
        )
        title = f"The engine alone: {count:,} jobs, from batch submission to their final state"
        yield Comparison(title, "a second", "empty Celery tasks", ours, celery, at_least=0.15)
