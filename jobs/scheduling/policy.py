"""The admission policy: pure, and the same for a pass and for a pending reason."""

from collections import defaultdict

from jobs.scheduling.placement import Hosts
from jobs.scheduling.room import how_many_fit, shortfall
from jobs.scheduling.values import Admission, Candidate, Load, Refusal, Snapshot


class Planner:
    """A snapshot, filling up as jobs are admitted to it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._queues = snapshot.queues
        self._queue_use: defaultdict[int, Load] = defaultdict(Load, snapshot.queue_use)
        self._hosts = Hosts(snapshot)

    def refusal(self, job: Candidate) -> Refusal | None:
        queue, used = self._queues[job.queue_id], self._queue_use[job.queue_id]
        if queue.limits.replicas == 0:
            return Refusal(f"queue {queue.name} is paused")
        if how_many_fit(job.each, queue.limits, used) < job.waiting_replicas:
            return Refusal(shortfall(job.each * job.waiting_replicas, queue.limits, used, f"in queue {queue.name}"))
        return self._hosts.refusal(job.plugin_id, job.each, job.waiting_replicas)

    def admit(self, job: Candidate) -> Admission:
        self._queue_use[job.queue_id] += job.each * job.waiting_replicas
        return Admission(job.id, job.waiting_replicas, self._hosts.take(job.plugin_id, job.each, job.waiting_replicas))


def plan(snapshot: Snapshot) -> list[Admission]:
    """Oldest first, all of a job's replicas or none. A job that fits passes one that does not."""
    planner = Planner(snapshot)
    admissions = []
    refused = set()  # room only shrinks during a pass, so a shape that was refused stays refused
    for job in sorted(snapshot.candidates, key=lambda candidate: candidate.id):
        shape = (job.queue_id, job.plugin_id, job.each, job.waiting_replicas)
        if shape in refused or planner.refusal(job):
            refused.add(shape)
        else:
            admissions.append(planner.admit(job))
    return admissions
