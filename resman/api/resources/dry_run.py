"""What would become of a job, without submitting it."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import notifications, submission
from jobs.catalogue.schemas import ResourcesDefinition
from jobs.models import Job
from jobs.scheduling.pending_reasons import prospect
from plugins.values import Mount, PullPolicy, Workload
from resman.api.openapi import operation
from resman.api.resources.job_schemas import JobCreate, JobOptions, JobRead, option_fields, to_resources
from resman.api.resources.schemas import construct, own_fields
from resman.api.views import ApiViewSet


class ResolvedJob(JobOptions):
    replica_count: int
    resources: ResourcesDefinition = Field(description="Each replica's limit and charge. Null is no limit.")
    image: str | None
    pull_policy: PullPolicy
    command: tuple[str, ...]
    arguments: tuple[str, ...]
    env: dict[str, str]
    working_dir: str
    mounts: tuple[Mount, ...]
    network: str | None
    ports: tuple[int, ...]

    @classmethod
    def of(cls, job: Job, workload: Workload) -> Self:
        resources = to_resources(job.cpu_millis, job.memory_bytes, job.gpus)
        options = own_fields(JobOptions, job, **option_fields(job))
        return construct(
            cls, own_fields(cls, workload, replica_count=job.replica_count, resources=resources, **options)
        )


class DryRunResult(BaseModel):
    specification: ResolvedJob
    starts_now: bool
    reason: str | None = Field(description="Why it would wait.")
    estimated_start_at: datetime | None = Field(
        description="At the latest, if nothing more urgent comes. Null where timeouts give no bound."
    )


class DryRun(ApiViewSet):
    @operation(
        "jobs-dry_run_job",
        "Check a job, and store nothing",
        body=JobCreate,
        read_as=JobRead,
        reply=DryRunResult,
        refusals=(403, 409),
    )
    def create(self, request: Request) -> Response:
        """Refuses as a submission would."""
        job, steps = submission.check(self.user, self.body_through(submission.parse_request))
        self.warnings += notifications.warnings([job])
        outcome = prospect(job, self.user)
        specification = ResolvedJob.of(job, steps[0].workload)
        return Response(construct(DryRunResult, own_fields(DryRunResult, outcome, specification=specification)))
