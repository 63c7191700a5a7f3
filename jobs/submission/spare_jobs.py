"""What a queue offers to spare jobs, and what it asks of them."""

from typing import NamedTuple

from jobs.models import Queue
from jobs.scheduling.hosts import read_hosts
from jobs.scheduling.snapshot import read_queues, total_allocations
from jobs.scheduling.spare_jobs import free_slots
from jobs.scheduling.values import Candidate, Load
from jobs.submission.job_options import JobRequest
from jobs.util.errors import InvalidError


class SpareCapacity(NamedTuple):
    slots: int
    max_timeout_seconds: int | None


def spare_capacity(queue: Queue) -> SpareCapacity:
    """A replica that takes a slot must still fit its host and the queue's limits."""
    if queue.spare_utilization_percent is None:
        return SpareCapacity(0, None)
    view = read_queues([queue.pk])[queue.pk]
    hosts = read_hosts([Candidate(0, queue.pk, queue.plugin_id, Load(), 1)])[queue.plugin_id]
    return SpareCapacity(
        0 if view.paused else free_slots(view, hosts, total_allocations()), longest_spare_timeout(queue)
    )


def check_spare(request: JobRequest, queue: Queue) -> None:
    if not request.spare:
        return
    if queue.spare_utilization_percent is None:
        raise InvalidError.at("spare", message=f"Queue {queue} offers no spare capacity")
    check_spare_timeout(request.timeout_seconds, queue)


def check_spare_timeout(asked: int | None, queue: Queue) -> None:
    most = queue.spare_max_timeout_seconds
    if asked and most and asked > most:
        message = f"It is {asked}, but queue {queue} allows a spare job at most {most}"
        raise InvalidError.at("timeout_seconds", message=message)


def longest_spare_timeout(queue: Queue) -> int | None:
    return min(filter(None, (queue.spare_max_timeout_seconds, queue.maximum_timeout_seconds)), default=None)


def usual_timeout(queue: Queue, *, spare: bool) -> int | None:
    """For a job that names none."""
    longest = longest_spare_timeout(queue) if spare else queue.maximum_timeout_seconds
    return min(filter(None, (queue.default_timeout_seconds, longest)), default=None)
