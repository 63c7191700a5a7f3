"""An attempt, with all that a driver needs to know of its job."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from jobs import private_images, sql
from jobs.models import Attempt
from jobs.models.attempt import LIVE_SQL
from jobs.models.job import WORKLOAD
from jobs.secrets.references import Reference
from plugins.values import Link, Workload

ATTEMPTS = sql.Loader(Attempt)
REFERENCES = TypeAdapter(list[Reference])
UNSETTLED = f"id = ANY(%(ids)s::bigint[]) AND ({LIVE_SQL} OR remove_requested AND NOT removed) ORDER BY id"
STEPS = """
    SELECT step.id, job.attributes ->> 'image' IS NOT NULL, step.specification, step.secret_references,
           job.replica_count, job.parallelism IS NULL,
           CASE WHEN job.is_flow THEN op.timeout_seconds ELSE job.timeout_seconds END,
           CASE WHEN job.is_controller THEN job.internal_id END,
           CASE WHEN EXISTS (SELECT FROM jobs_runner WHERE job_id = job.id) THEN job.internal_id END, job.is_flow,
           EXISTS (SELECT FROM jobs_engine WHERE plugin_id = job.plugin_id AND places_containers), step.pinned_image,
           job.owner_id::text
    FROM jobs_step AS step JOIN jobs_job AS job ON job.id = step.job_id
    LEFT JOIN jobs_operation AS op ON op.step_id = step.id WHERE step.id = ANY(%(ids)s::bigint[])
"""


@dataclass(frozen=True, slots=True)
class Assignment:
    attempt: Attempt
    workload: Workload
    secrets: list[Reference]
    replica_count: int
    is_gang: bool
    timeout_seconds: float | None
    controller_name: str | None  # the job's internal id, if its containers get a token
    runner_name: str | None = None  # the same, if it is a pool's runner
    is_operation: bool = False
    runtime_places: bool = False  # its runtime chooses the host
    pinned_image: str = ""
    owner: str = ""
    link: Link | None = None
    hidden: frozenset[str] = frozenset()  # variables to hide, beside those of its secrets


def load_assignments(attempt_ids: Iterable[int]) -> list[Assignment]:
    """Those of the attempts that are still live or to be removed."""
    attempts = ATTEMPTS.where(UNSETTLED, ids=sql.id_array(attempt_ids))
    rows = sql.run(STEPS, ids=sql.id_array({attempt.step_id for attempt in attempts}))
    steps: dict[int, tuple[Any, ...]] = {
        pk: (_workload(specification, names_image), REFERENCES.validate_python(secrets), *rest)
        for pk, names_image, specification, secrets, *rest in rows
    }
    return [Assignment(attempt, *steps[attempt.step_id]) for attempt in attempts]


def _workload(specification: object, names_image: bool) -> Workload:
    workload = WORKLOAD.validate_python(specification)
    return private_images.guarded(workload) if names_image else workload
