"""One job on an idle system, from POST to seeing `succeeded`, against the Docker SDK running the same container."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.docker import Contenders, contenders
from benchmarks.measuring import Comparison, in_turns, scaled, seconds_for

JOBS = 10
REST_SECONDS = 0.3  # lets the system go idle again


def through_resman(both: Contenders) -> float:
    time.sleep(REST_SECONDS)
    began = time.perf_counter()
    job_id = both.service.post("/jobs", both.request)
    both.service.await_success(job_id)
    seconds = time.perf_counter() - began
    both.service.await_cleaned(job_id)
    return seconds


def directly(both: Contenders) -> float:
    """Removal is off the clock, as resman does not wait for it either."""
    time.sleep(REST_SECONDS)
    containers = []
    seconds = seconds_for(lambda: containers.append(both.run_bare()))
    both.client.remove_container(*containers)
    return seconds


def run(rounds: int) -> Iterator[Comparison]:
    jobs = scaled(JOBS)
    with contenders() as both:
        turns = [in_turns(jobs, lambda: through_resman(both), lambda: directly(both)) for _ in range(rounds)]
    ours, bare = ([1000 * median(turn[side]) for turn in turns] for side in (0, 1))
    yield Comparison(f"One job on an idle system, median of {jobs}", "ms", "the bare SDK", ours, bare, at_most=1.25)
