"""Which steps of a pipeline's rerun get which of its changes."""

from collections.abc import Sequence

from jobs.changes import RerunChanges, folder_of
from jobs.models import Job, Pipeline
from jobs.util.errors import InvalidError


def changes_by_step(
    pipeline: Pipeline, steps: Sequence[Job], changed: Sequence[Job], changes: RerunChanges | None
) -> dict[str, RerunChanges]:
    """By name. They are for the `changed` steps, but a new workdir is for all `steps` that have those ones' folder."""
    if changes is None:
        return {}
    others = changes.model_copy(update={"workdir": None})
    by_name = dict.fromkeys((step.name for step in changed), others)
    if changes.workdir:
        only_workdir = RerunChanges(workdir=changes.workdir)
        by_name |= {name: changes if name in by_name else only_workdir for name in _sharing(pipeline, steps, changed)}
    return by_name


def _sharing(pipeline: Pipeline, steps: Sequence[Job], changed: Sequence[Job]) -> list[str]:
    """By the folders that the steps were first given, since an earlier rerun has replaced only some."""
    first_jobs = pipeline.jobs.only("pipeline", "name", "workdir", "inputs").order_by("name", "pk").distinct("name")
    folders = {job.name: folder for job in first_jobs if (folder := folder_of(job))}
    names = [step.name for step in steps if step.name in folders]
    meant = {folders[step.name]: step.name for step in changed if step.name in folders}
    meant = meant or {folders[name]: name for name in names}
    if not meant:
        raise InvalidError.at("workdir", message="No step that would run again has a workdir to replace")
    if len(meant) > 1:
        first, second, *_ = meant.values()
        message = f"Steps {first} and {second} have different folders. Rerun one failed step by its own name or id"
        raise InvalidError.at("workdir", message=message)
    return [name for name in names if folders[name] in meant]
