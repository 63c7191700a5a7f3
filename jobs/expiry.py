"""When retention may take what an ended job has left, and which jobs it spares."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from jobs.db import sql
from jobs.models import Job, Queue, Workspace

DAY_SECONDS = 24 * 3600
LONGEST_SECONDS = 100 * 365 * DAY_SECONDS

# Each step is a look-up by index: as a join, it would be planned as a scan of all history.
NEEDED = """
    WITH RECURSIVE live AS (SELECT id, depends_on, workspace_id, pipeline_id FROM jobs_job WHERE finished_at IS NULL),
    above(id) AS (
        SELECT id FROM live
        UNION SELECT (needs ->> 'job_id')::bigint FROM live, jsonb_array_elements(depends_on) AS needs
        UNION SELECT (SELECT made_by FROM jobs_workspace WHERE id = live.workspace_id) FROM live
        UNION SELECT unnest(ARRAY(SELECT id FROM jobs_job WHERE pipeline_id = each.pipeline_id))
            FROM (SELECT DISTINCT pipeline_id FROM live WHERE pipeline_id IS NOT NULL) AS each
        UNION SELECT unnest((
            SELECT ARRAY[parent_job_id, CASE WHEN only_replicas IS NOT NULL THEN rerun_of END]
            FROM jobs_job WHERE id = above.id
        )) FROM above
    ),
    family(id) AS (
        SELECT id FROM above WHERE id IS NOT NULL
        UNION SELECT unnest(ARRAY(SELECT id FROM jobs_job WHERE parent_job_id = family.id)) FROM family
    )
    SELECT id FROM family
"""
SCHEDULED = """
    WITH RECURSIVE named(id) AS (
        SELECT unnest(prerequisite_ids) FROM jobs_schedule
        UNION SELECT (SELECT rerun_of FROM jobs_job WHERE id = named.id AND only_replicas IS NOT NULL) FROM named
    )
    SELECT id FROM named WHERE id IS NOT NULL
"""
# The jobs that must be cleaned before a workspace goes, in groups that have the same period.
TO_OUTLIVE = """
    WITH RECURSIVE family(workspace_id, id) AS (
        SELECT workspace_id, id FROM jobs_job WHERE workspace_id = ANY(%(ids)s::bigint[]) AND NOT clean_requested
        UNION
        SELECT id, made_by FROM jobs_workspace WHERE id = ANY(%(ids)s::bigint[])
            AND (SELECT NOT clean_requested FROM jobs_job WHERE id = made_by)
        UNION
        SELECT workspace_id,
               unnest(ARRAY(SELECT id FROM jobs_job WHERE parent_job_id = family.id AND NOT clean_requested))
        FROM family
    )
    SELECT family.workspace_id, job.queue_id,
           EXISTS (SELECT FROM jobs_workspace WHERE made_by = job.id AND NOT remove_requested)
               OR job.workspace_id IS NOT NULL AND job.workspace_id IS DISTINCT FROM parent.workspace_id,
           CASE WHEN every(job.finished_at IS NOT NULL) THEN max(job.finished_at) END
    FROM family JOIN jobs_job AS job USING (id) LEFT JOIN jobs_job AS parent ON parent.id = job.parent_job_id
    GROUP BY 1, 2, 3
"""


@dataclass(frozen=True, slots=True)
class Periods:
    """For how many seconds after their end a queue's jobs keep these. 0 is for ever."""

    containers: int
    files: int


def periods_by_queue() -> dict[int, Periods]:
    periods = {}
    for queue_id, own in Queue.objects.values_list("pk", "attributes__retention_seconds"):
        files = _shortest(
            own or settings.RESMAN_FILE_RETENTION_DAYS * DAY_SECONDS, settings.RESMAN_JOB_RETENTION_DAYS * DAY_SECONDS
        )
        containers = _shortest(own or settings.RESMAN_CONTAINER_RETENTION_DAYS * DAY_SECONDS, files)
        periods[queue_id] = Periods(containers, files)
    return periods


def needed_jobs() -> list[int]:
    """Live jobs, their prerequisites and pipelines, and the jobs whose workspaces they share.

    With each of these come its whole family, and the jobs that it continues, which have a part of its outputs.
    """
    return [pk for (pk,) in sql.run(NEEDED)]


def scheduled_prerequisites() -> list[int]:
    """The jobs that schedules name in `after` or `depends_on`, and those that these continue."""
    return [pk for (pk,) in sql.run(SCHEDULED)]


def files_expire_at(jobs: Sequence[Job]) -> dict[int, datetime]:
    """By job id, the earliest time at which retention removes its files. Left out if there is no such time yet."""
    ended = [job for job in jobs if (job.workspace_id or job.is_flow) and not job.is_live]
    periods = periods_by_queue() if ended else {}
    if not any(each.files for each in periods.values()):
        return {}
    folders = _folders(ended)
    times: defaultdict[int, list[datetime | None]] = defaultdict(list)
    for workspace_id, queue_id, holds_files, finished_at in sql.run(TO_OUTLIVE, ids=sql.id_array({*folders.values()})):
        period = periods.get(queue_id, Periods(0, 0))
        seconds = period.files if holds_files else period.containers
        times[workspace_id].append(finished_at + timedelta(seconds=seconds) if finished_at and seconds else None)
    latest = {pk: max(filter(None, found)) for pk, found in times.items() if all(found)}
    expiry = {pk: latest[workspace_id] for pk, workspace_id in folders.items() if workspace_id in latest}
    if overdue := {pk for pk, moment in expiry.items() if moment < timezone.now()}:
        for pk in overdue.intersection(needed_jobs()):
            del expiry[pk]
    return expiry


def _folders(jobs: Sequence[Job]) -> dict[int, int]:
    """By job id, its workspace, or else one of a flow's volumes, which all go together."""
    there = Workspace.objects.filter(remove_requested=False)
    volumes = there.filter(made_by__in=[job.pk for job in jobs if job.is_flow]).values_list("made_by", "pk")
    workspaces = set(there.filter(pk__in={job.workspace_id for job in jobs}).values_list("pk", flat=True))
    return {made_by: pk for made_by, pk in volumes if made_by} | {
        job.pk: job.workspace_id for job in jobs if job.workspace_id and job.workspace_id in workspaces
    }


def _shortest(*seconds: int) -> int:
    return min((each for each in seconds if 0 < each <= LONGEST_SECONDS), default=0)
