"""A job is cleaned when no container of it, or of a descendant, is left, nor a workspace that is its alone."""

from collections import defaultdict

from django.contrib.postgres.expressions import ArraySubquery
from django.db import transaction
from django.db.models import Exists, Min, OuterRef, Q

from jobs import wakeups
from jobs.db.prepared import Prepared, among
from jobs.models import Attempt, Job, Workspace
from jobs.models.job import CLEANING
from jobs.models.workspace import TO_REMOVE
from jobs.state.unit_of_work import TO_ASK_REMOVED, UnitOfWork, open_unit

LEFT = Prepared(
    Job.objects.filter(among("pk", "ids")).values_list(
        "pk",
        Exists(Attempt.objects.filter(~among("pk", "gone"), job=OuterRef("pk"), removed=False)),
        ArraySubquery(Job.objects.filter(parent_job=OuterRef("pk"), cleaned=False).values("pk")),
    )
)


def settle_cleaning(unit: UnitOfWork) -> None:
    cleaning = [job for job in unit.jobs.values() if job.clean_requested and not job.cleaned and not job.is_live]
    if not cleaning:
        return
    remove_containers(unit, cleaning)
    rows = LEFT.tuples(ids=[job.pk for job in cleaning], gone=unit.gone_attempts())
    left = {pk: (containers, set(children)) for pk, containers, children in rows}
    cleaned: set[int] = set()
    by_workspace: defaultdict[int | None, set[int]] = defaultdict(set)  # so that no statement lists them all
    if shared := {job.workspace_id for job in cleaning if job.workspace_id and not left[job.pk][0]}:
        # Those who share one take turns, so that the last of them removes it.
        list(Workspace.objects.filter(pk__in=shared).order_by("pk").select_for_update(no_key=True).values_list("pk"))
    for job in sorted(cleaning, key=lambda job: -job.pk):  # children before their parents
        containers, children = left[job.pk]
        if not containers and children <= cleaned and _give_up_workspace(job, by_workspace[job.workspace_id]):
            job.cleaned = True
            unit.record(job, "cleaned")
            cleaned.add(job.pk)
            by_workspace[job.workspace_id].add(job.pk)
    # A parent has a lower id, so locking it now could deadlock. If this call is lost, the sweep makes it.
    if parents := {unit.jobs[pk].parent_job_id for pk in cleaned} - cleaned - {None}:
        transaction.on_commit(lambda: finish_cleaning(Q(pk__in=parents)), robust=True)


def remove_containers(unit: UnitOfWork, ended: list[Job]) -> set[int]:
    """Ask for that, and return the ids of the jobs that had any left to ask for."""
    attempts = unit.attempts_of(ended, TO_ASK_REMOVED)
    for attempt in attempts:
        attempt.remove_requested = True
        unit.change(attempt)
        unit.engines_with_work.add(attempt.engine_id)
    return {attempt.job_id for attempt in attempts}


def _give_up_workspace(job: Job, cleaned: set[int]) -> bool:
    """Have the workspace and the volumes that the job made removed. Return whether none is left.

    A workspace that a rerun shares passes to that rerun.
    """
    if job.workspace_id is None and not job.is_flow:
        return True
    rows = Workspace.objects.filter(made_by=job.pk)
    if not (made := set(rows.values_list("pk", flat=True))):
        return True
    if job.workspace_id in made:
        others = Job.objects.filter(workspace=job.workspace_id, cleaned=False).exclude(pk__in={job.pk, *cleaned})
        if heir := others.aggregate(first=Min("pk"))["first"]:  # a parent comes before its children
            rows.filter(pk=job.workspace_id, remove_requested=False).update(made_by=heir)
    rows.update(remove_requested=True)
    rows = rows.filter(removed=False)
    rows.filter(engine=None).update(removed=True)  # no job of the family was ever admitted, so there is no folder
    engine_ids = set(rows.values_list("engine", flat=True))
    for engine_id in engine_ids:
        wakeups.workspaces_changed(engine_id)
    return not engine_ids


def finish_cleaning(among: Q) -> None:
    """Mark as cleaned the jobs that waited only for their children or their workspace."""
    unfinished = Job.objects.filter(CLEANING, parent_job=OuterRef("pk"))
    containers = Attempt.objects.filter(job=OuterRef("pk"), removed=False)
    workspace = Workspace.objects.filter(TO_REMOVE, made_by=OuterRef("pk"))
    ready = Job.objects.filter(among, CLEANING, ~Exists(unfinished), ~Exists(containers), ~Exists(workspace))
    if job_ids := list(ready.values_list("pk", flat=True)[:500]):
        with open_unit() as unit:
            unit.lock(job_ids)
            settle_cleaning(unit)
