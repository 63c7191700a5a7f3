"""Gives a waiting job a new workspace, which starts as its first one did."""

from dataclasses import replace

from django.db import transaction
from django.db.models import QuerySet

from jobs.models import Job, Step, Workspace
from jobs.outputs.needed import sources_of
from jobs.state.unit_of_work import open_unit
from jobs.workspaces import uploads
from jobs.workspaces.choosing import new_workspace


def replace_workspace(job_id: int, among: QuerySet[Job]) -> None:
    """If the job is still among those, and its uploads were kept. The caller holds the admission lock.

    The old workspace stays the job's, so nothing in it is removed until the job is cleaned.
    """
    with open_unit() as unit:
        jobs = unit.lock([job_id])
        if not among.filter(pk=job_id).exists():
            return
        [job] = jobs
        old = Workspace.objects.select_related("engine").get(jobs=job_id)
        new = new_workspace(old.workload)
        new.made_by, new.owner_id, new.queue_id, new.private = job_id, old.owner_id, old.queue_id, old.private
        new.awaits_outputs = bool(sources_of(job.after))
        with transaction.atomic():
            new.save()
            if uploads.copy(old.pk, new.pk):
                transaction.set_rollback(True)
                return
        old.inputs.update(workspace=new, unpacked=False)
        Job.objects.filter(pk=job_id).update(workspace=new)
        for step in job.steps.all():
            step.specification = Step.freeze(replace(step.workload, workspace=new.name))
            step.save(update_fields=["specification"])
        message = f"Engine {old.engine} is lost with its workspace, so it gets a new one with its inputs."
        unit.record(job, "workspace_replaced", message)
        unit.wants_admission = True
