"""Operations on many jobs, and reruns."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiResponse
from pydantic import BaseModel, Field, RootModel
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, control, pipelines, submission
from jobs.access import Ability
from jobs.changes import RerunChanges
from jobs.models import Job
from jobs.util import limits
from jobs.util.errors import Problem
from resman.api import parsing
from resman.api.errors import InvalidRequestError, Source
from resman.api.idempotency import idempotently, takes_idempotency_key
from resman.api.odata import FilterError, apply_filter
from resman.api.odata.resources import JOBS
from resman.api.openapi import NEW_ID, operation
from resman.api.paging import searching
from resman.api.resources.job_schemas import JobCreate, JobRead
from resman.api.resources.jobs import find_job
from resman.api.views import ApiViewSet

JOBS_PER_TRANSACTION = 500

NEW_IDS = OpenApiResponse({"type": "array", "items": {"type": "integer"}}, "The ids, in the order of the body.")
COUNT = OpenApiResponse({"type": "integer"}, "How many jobs this request applied to, without their descendants.")


class JobBatch(RootModel[Annotated[list[JobCreate], Field(max_length=limits.MAX_BATCH)]]):
    pass


class JobRerun(RerunChanges):
    """What is left out is as the original has it."""

    failed_only: bool = Field(
        False,
        description="Run only the replicas that did not succeed, under their indexes and in its workspace. For a step "
        "of a pipeline, also run the other steps that failed or were stopped. Your jobs that its failure stopped, "
        "since they were to run `after` it, are submitted again too.",
    )
    hold: bool = Field(False, description="Keep it waiting until it is released, as for uploading its inputs.")


class JobSelection(BaseModel):
    filter_exp: str = Field("", description="An OData filter. It is required, in the query or in the body.")


selecting = partial(operation, query=JobSelection, body=JobSelection, body_is_optional=True, reply=COUNT)


class Submissions(ApiViewSet):
    abilities = dict.fromkeys(["batch", "rerun"], Ability.SUBMIT_JOBS)

    @takes_idempotency_key
    @operation(
        "jobs-create_jobs",
        "Submit many jobs, all or none",
        body=JobBatch,
        read_as=JobRead,
        reply=NEW_IDS,
        refusals=(403, 409),
    )
    def batch(self, request: Request) -> Response:
        requests = submission.parse_batch(parsing.read_json(request))
        return Response(
            idempotently(self.user, request, lambda: self.submitted(*submission.submit_batch(self.user, requests)))
        )

    @takes_idempotency_key
    @operation(
        "jobs-rerun_job",
        "Submit an ended job again, as a new one",
        body=JobRerun,
        body_is_optional=True,
        reply=NEW_ID,
        refusals=(403, 404, 409),
    )
    def rerun(self, request: Request, job_id: str) -> Response:
        job = find_job(self.user, job_id)
        body = self.body(JobRerun) if request.body else JobRerun.model_validate({})
        again = partial(pipelines.rerun_job, self.user, job, failed_only=body.failed_only, hold=body.hold, changes=body)
        return Response(idempotently(self.user, request, lambda: self.submitted(again())[0]))


class Selections(ApiViewSet):
    abilities = dict.fromkeys(["cancel", "clean"], Ability.STOP_JOBS)

    @selecting("jobs-cancel_jobs", "Cancel the live jobs that match a filter, among those the caller may control")
    def cancel(self, request: Request) -> Response:
        return self._apply(control.cancel, self._selected().filter(finished_at=None, stop_requested=False))

    @selecting("jobs-clean_jobs", "Clean the jobs that match a filter, among those the caller may control")
    def clean(self, request: Request) -> Response:
        return self._apply(control.clean, self._selected().filter(clean_requested=False))

    def _selected(self) -> QuerySet[Job]:
        in_query = self.query(JobSelection).filter_exp.strip()
        in_body = self.body(JobSelection).filter_exp.strip() if self.request.body else ""
        source: Source = "body" if in_body else "query"
        if bool(in_query) == bool(in_body):
            message = "Give one filter, in the query or in the body. `id gt 0` matches every job."
            raise InvalidRequestError(source, [Problem(("filter_exp",), message)])
        try:
            return apply_filter(access.controllable_jobs(self.user), in_body or in_query, JOBS)
        except FilterError as error:
            raise InvalidRequestError(source, [Problem(("filter_exp",), str(error))]) from None

    def _apply(self, act: Callable[[Iterable[int], str], None], jobs: QuerySet[Job]) -> Response:
        # Newest first, so that the capacity which running jobs give up does not start those behind them.
        with searching("body" if self.request.body else "query"):
            job_ids = list(jobs.order_by("-pk").values_list("pk", flat=True))
        for start in range(0, len(job_ids), JOBS_PER_TRANSACTION):
            act(job_ids[start : start + JOBS_PER_TRANSACTION], self.user.username)
        return Response(len(job_ids))
