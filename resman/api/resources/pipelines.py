"""Pipelines. Their steps are jobs, with all the routes of jobs."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Self

from pydantic import BaseModel, ConfigDict, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, notifications, pipelines
from jobs.access import Ability
from jobs.changes import RerunChanges
from jobs.models import JobStatus, Pipeline
from jobs.scheduling.pending_reasons import Prospect, prospect
from resman.api.idempotency import idempotently, takes_idempotency_key
from resman.api.odata.resources import PIPELINES
from resman.api.openapi import ACCEPTED, NEW_ID, operation
from resman.api.paging import PageQuery
from resman.api.parsing import parse_id
from resman.api.resources.dry_run import DryRunResult, ResolvedJob
from resman.api.resources.schemas import construct, own_fields
from resman.api.views import ApiViewSet, find

controlling = partial(operation, reply=ACCEPTED, refusals=(403, 404))


class PipelineCreate(pipelines.PipelineRequest):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "nightly",
                    "steps": [
                        {"name": "prepare", "queue_id": 1, "application_id": 1, "outputs": ["data"]},
                        {"name": "train", "queue_id": 1, "application_id": 2, "needs": ["prepare"]},
                    ],
                }
            ]
        }
    )


class PipelineRerun(RerunChanges):
    """The changes are for every step, or with `failed_only` for those that failed by themselves."""

    failed_only: bool = Field(False, description="Go on with the steps that failed or were stopped.")
    hold: bool = Field(False, description="Keep each new job waiting until it is released.")


class PipelineStep(BaseModel):
    name: str
    needs: list[str]
    job_id: int = Field(description="Its current job, which the fields below describe.")
    earlier_job_ids: list[int] = Field(description="Its jobs that failed and were rerun, oldest first.")
    status: JobStatus
    reason_code: str | None
    failed_reason: str | None
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, step: pipelines.StepProgress) -> Self:
        others = {"needs": step.needs, "job_id": step.job.pk, "earlier_job_ids": step.earlier_job_ids}
        return cls(**own_fields(cls, step.job, **others))


class PipelineRead(BaseModel):
    id: int = Field(description="No job has the same id.")
    name: str
    owner: str
    status: JobStatus = Field(description="It has failed once every step has ended, if any of them failed.")
    steps: list[PipelineStep] = Field(description="Each comes after those that it needs.")
    created_at: datetime
    finished_at: datetime | None


class StepDryRun(DryRunResult):
    name: str
    needs: list[str]


class PipelineDryRun(BaseModel):
    steps: list[StepDryRun] = Field(description="In the order of the body. Each is judged as if it came alone.")


class Pipelines(ApiViewSet):
    abilities = {
        **dict.fromkeys(["list", "retrieve"], Ability.READ_JOBS),
        **dict.fromkeys(["cancel", "clean"], Ability.STOP_JOBS),
        **dict.fromkeys(["create", "rerun"], Ability.SUBMIT_JOBS),
    }

    @operation("pipelines-get_pipelines", "List pipelines", query=PageQuery, reply=PipelineRead)
    def list(self, request: Request) -> Response:
        return self.page(access.visible_pipelines(self.user).select_related("owner"), PIPELINES, _render)

    @takes_idempotency_key
    @operation(
        "pipelines-create_pipeline",
        "Submit a pipeline's steps, all or none",
        body=PipelineCreate,
        reply=NEW_ID,
        refusals=(403, 409),
    )
    def create(self, request: Request) -> Response:
        asked = self.body_through(pipelines.parse_pipeline)
        return Response(idempotently(self.user, request, lambda: self._opened(pipelines.submit(self.user, asked))))

    @operation(
        "pipelines-dry_run_pipeline",
        "Check a pipeline, and store nothing",
        body=PipelineCreate,
        reply=PipelineDryRun,
        refusals=(403, 409),
    )
    def dry_run(self, request: Request) -> Response:
        """Refuses as a submission would."""
        asked, results = self.body_through(pipelines.parse_pipeline), []
        resolved = pipelines.check(self.user, asked)
        self.warnings += notifications.warnings([job for job, _ in resolved])
        for step, (job, [first]) in zip(asked.steps, resolved, strict=True):
            waits = step.needs and Prospect(False, f"it needs {', '.join(step.needs)}", None)
            own = {"name": step.name, "needs": step.needs, "specification": ResolvedJob.of(job, first.workload)}
            results.append(construct(StepDryRun, own_fields(StepDryRun, waits or prospect(job, self.user), **own)))
        return Response(construct(PipelineDryRun, {"steps": results}))

    @operation("pipelines-get_pipeline", "Read a pipeline", reply=PipelineRead, refusals=(404,))
    def retrieve(self, request: Request, pipeline_id: str) -> Response:
        return Response(_render([self._find(pipeline_id)])[0])

    @controlling("pipelines-cancel_pipeline", "Cancel a pipeline's live steps")
    def cancel(self, request: Request, pipeline_id: str) -> Response:
        pipelines.cancel(self.user, self._find(pipeline_id))
        return Response(None)

    @controlling("pipelines-clean_pipeline", "Cancel a pipeline, and clean all of its jobs")
    def clean(self, request: Request, pipeline_id: str) -> Response:
        pipelines.clean(self.user, self._find(pipeline_id))
        return Response(None)

    @takes_idempotency_key
    @operation(
        "pipelines-rerun_pipeline",
        "Submit a pipeline again, or go on from its failed steps",
        body=PipelineRerun,
        body_is_optional=True,
        reply=NEW_ID,
        refusals=(403, 404, 409),
    )
    def rerun(self, request: Request, pipeline_id: str) -> Response:
        """Answers with the id of a new pipeline, or with `failed_only` that of the same, if it is your own."""
        found = self._find(pipeline_id)
        body = self.body(PipelineRerun) if request.body else PipelineRerun.model_validate({})
        again = partial(pipelines.rerun, self.user, found, failed_only=body.failed_only, hold=body.hold, changes=body)
        return Response(idempotently(self.user, request, lambda: self._opened(again())))

    def _opened(self, pipeline: Pipeline) -> int:
        self.submitted(*pipeline.jobs.live().exclude(notify=[]))
        return pipeline.pk

    def _find(self, pipeline_id: str) -> Pipeline:
        visible = access.visible_pipelines(self.user).select_related("owner")
        return find(visible, f"pipeline {pipeline_id}", pk=parse_id("pipeline_id", pipeline_id))


def _render(found: Sequence[Pipeline]) -> list[PipelineRead]:
    progress = pipelines.progress_of(found)
    return [
        PipelineRead(
            id=each.pk,
            name=each.name,
            owner=each.owner.username,
            status=progress[each.pk].status,
            steps=[PipelineStep.of(step) for step in progress[each.pk].steps],
            created_at=each.created_at,
            finished_at=progress[each.pk].finished_at,
        )
        for each in found
    ]
