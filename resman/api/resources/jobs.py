"""Jobs, and their attempts and events."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from django.db.models import Count, QuerySet
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, control, submission, updates
from jobs.access import Ability
from jobs.db.transactions import bounded_transaction
from jobs.deadlines import deadlines
from jobs.expiry import files_expire_at
from jobs.flows.names import host_name
from jobs.models import Attempt, AttemptState, Job, Step
from jobs.replicas import count_replicas, host_names
from jobs.scheduling.pending_reasons import pending_reasons
from resman.api.idempotency import idempotently, takes_idempotency_key
from resman.api.odata.resources import ATTEMPTS, EVENTS, JOBS
from resman.api.openapi import ACCEPTED, NEW_ID, operation
from resman.api.paging import HistoryQuery
from resman.api.parsing import parse_id, parse_query
from resman.api.resources.job_schemas import (
    AttemptRead,
    AttemptsQuery,
    ContainerStat,
    Endpoint,
    EventRead,
    JobContainerStats,
    JobCreate,
    JobRead,
    JobsQuery,
    JobStatusRead,
    ListedJob,
)
from resman.api.resources.schemas import construct
from resman.api.views import ApiViewSet, find

reading = partial(operation, refusals=(404,))
controlling = partial(operation, reply=ACCEPTED, refusals=(403, 404))


def find_job(user: access.Caller, job_id: str) -> Job:
    return find(access.visible_jobs(user).select_related("owner"), f"job {job_id}", pk=parse_id("job_id", job_id))


def find_steps(job: Job, op: str | None) -> QuerySet[Step]:
    """The op's step, as a subquery: the default, the first that runs a container, may be yet to be delivered."""
    if op is None:
        return job.steps.filter(operation__makes_volume=False).order_by("index")[:1]
    if not (named := job.steps.filter(name=op)).exists():
        raise NotFound(f"Job {job.pk} has no op {op}.")
    return named


def find_attempts(job: Job, replica: int, op: str | None) -> QuerySet[Attempt]:
    """Those of one replica, or of one op of a flow, oldest first."""
    if replica >= job.replica_count:
        raise NotFound(f"Job {job.pk} has no replica {replica}: its last is {job.replica_count - 1}.")
    attempts = job.attempts.filter(replica=replica).order_by("id")
    return attempts.filter(step__in=find_steps(job, op)) if job.is_flow or op is not None else attempts


class Jobs(ApiViewSet):
    abilities = {
        **dict.fromkeys(["list", "retrieve", "status", "stats"], Ability.READ_JOBS),
        **dict.fromkeys(["cancel", "clean"], Ability.STOP_JOBS),
        **dict.fromkeys(["create", "release"], Ability.SUBMIT_JOBS),
    }

    @operation("jobs-get_jobs", "List jobs", query=JobsQuery, reply=ListedJob)
    def list(self, request: Request) -> Response:
        render = _render_with_hosts if parse_query(JobsQuery, request).with_hosts else render_jobs
        jobs = access.listed_jobs(self.user).select_related("owner")
        return self.page(jobs, JOBS, partial(render, self.user), JobsQuery)

    @takes_idempotency_key
    @operation("jobs-create_job", "Submit a job", body=JobCreate, read_as=JobRead, reply=NEW_ID, refusals=(403, 409))
    def create(self, request: Request) -> Response:
        asked = self.body_through(submission.parse_request)
        return Response(
            idempotently(self.user, request, lambda: self.submitted(submission.submit(self.user, asked))[0])
        )

    @reading("jobs-get_job", "Read a job", reply=JobRead)
    def retrieve(self, request: Request, job_id: str) -> Response:
        return Response(render_jobs(self.user, [find_job(self.user, job_id)])[0])

    @takes_idempotency_key
    @operation("jobs-update_job", "Change a live job", body=updates.JobUpdate, reply=JobRead, refusals=(403, 404, 409))
    def partial_update(self, request: Request, job_id: str) -> Response:
        """A live job's timeout can be changed, and the priority, hold, resources and queue of one that waits."""
        job, changes = find_job(self.user, job_id), self.body(updates.JobUpdate)

        def update() -> int:
            updates.update(self.user, job, changes)
            return job.pk

        with bounded_transaction(savepoint=True):  # the key's transaction comes to hold the admission lock
            idempotently(self.user, request, update)
        return self.retrieve(request, job_id)

    @reading("jobs-get_job_status", "Read a job's status", reply=JobStatusRead)
    def status(self, request: Request, job_id: str) -> Response:
        return Response(find_job(self.user, job_id).status)

    @reading("jobs-get_job_stats", "Count a job's exit codes", reply=JobContainerStats)
    def stats(self, request: Request, job_id: str) -> Response:
        job = find_job(self.user, job_id)
        containers = {
            step: ContainerStat(name=host_name(job, index) if job.is_flow else job.internal_id or "", exit_codes={})
            for index, step in job.steps.order_by("index").values_list("index", "name")
        }
        exits = job.attempts.exclude(exit_code=None).values_list("step__name", "exit_code").annotate(Count("id"))
        for step, exit_code, count in exits.order_by("exit_code"):
            containers[step].exit_codes[str(exit_code)] = count
        return Response(JobContainerStats(containers=containers))

    @controlling("jobs-cancel_job", "Cancel a job and its descendants")
    def cancel(self, request: Request, job_id: str) -> Response:
        """Its containers get SIGTERM, then SIGKILL after the grace period. A job that has ended stays as it is."""
        control.cancel([self._controlled(job_id).pk], by=self.user.username)
        return Response(None)

    @controlling("jobs-clean_job", "Cancel a job and its descendants, and remove their containers")
    def clean(self, request: Request, job_id: str) -> Response:
        """Their own workspaces go too. `cleaned` turns true when all is gone. Statistics, logs and events stay."""
        control.clean([self._controlled(job_id).pk], by=self.user.username)
        return Response(None)

    @controlling("jobs-release_job", "Let a job that is on hold be admitted")
    def release(self, request: Request, job_id: str) -> Response:
        """Any other job stays as it is."""
        job = find_job(self.user, job_id)
        access.check_start(self.user, job, "release")
        control.release([job.pk], by=self.user.username)
        return Response(None)

    def _controlled(self, job_id: str) -> Job:
        job = find_job(self.user, job_id)
        access.check_control(self.user, job, "cancel or clean")
        return job


class Attempts(ApiViewSet):
    abilities = {"list": Ability.READ_JOBS}

    @reading("jobs-get_job_attempts", "List a job's containers", query=AttemptsQuery, reply=AttemptRead)
    def list(self, request: Request, job_id: str) -> Response:
        job = find_job(self.user, job_id)
        attempts = job.attempts.select_related("step", "host").defer("step__specification")
        if (op := parse_query(AttemptsQuery, request).op) is not None:
            attempts = attempts.filter(step__in=find_steps(job, op))
        return self.page(attempts, ATTEMPTS, partial(map, AttemptRead.of), AttemptsQuery)


class Events(ApiViewSet):
    abilities = {"list": Ability.READ_JOBS}

    @reading("jobs-get_job_events", "List a job's changes of state", query=HistoryQuery, reply=EventRead)
    def list(self, request: Request, job_id: str) -> Response:
        return self.page(find_job(self.user, job_id).events.all(), EVENTS, partial(map, EventRead.of), HistoryQuery)


def render_jobs(reader: access.Caller, jobs: Sequence[Job]) -> list[JobRead]:
    reasons, endpoints, replicas = pending_reasons(jobs, reader), _endpoints(jobs), count_replicas(jobs)
    expiry, due = files_expire_at(jobs), deadlines(jobs)
    return [
        JobRead.of(job, reasons.get(job.pk), endpoints[job.pk], replicas[job.pk], expiry.get(job.pk), due.get(job.pk))
        for job in access.shown_jobs(reader, jobs)
    ]


def _render_with_hosts(reader: access.Caller, jobs: Sequence[Job]) -> list[ListedJob]:
    hosts = host_names(jobs)
    return [construct(ListedJob, dict(job, hosts=hosts[job.id])) for job in render_jobs(reader, jobs)]


def _endpoints(jobs: Sequence[Job]) -> defaultdict[int, list[Endpoint]]:
    endpoints: defaultdict[int, list[Endpoint]] = defaultdict(list)
    if not (live := [job.pk for job in jobs if job.live_replicas]):
        return endpoints
    running = Attempt.objects.filter(job__in=live, state=AttemptState.RUNNING)
    publishing = running.exclude(endpoints=[]).order_by("replica")
    for job_id, replica, published in publishing.values_list("job", "replica", "endpoints"):
        endpoints[job_id] += [Endpoint(replica=replica, **each) for each in published]
    return endpoints
