"""What a controller may pass on: the secrets that it was given, and no other of its owner's."""

from collections.abc import Sequence
from dataclasses import replace

from jobs import access
from jobs.db.trees import with_ancestors
from jobs.models import Flow, Job, Step
from jobs.secrets.references import REFERENCES, Reference, value_of
from jobs.util.errors import ForbiddenError
from plugins.errors import CannotRunError


def given_to(job_id: int) -> list[Reference]:
    stored = Step.objects.filter(job=job_id).values_list("secret_references", flat=True).first()
    if stored is None:  # a flow that awaits its definition
        stored = Flow.objects.filter(pk=job_id).values_list("policy__secrets", flat=True).first()
    return REFERENCES.validate_python(stored or [])


def passed_on(wanted: Reference, given: Sequence[Reference]) -> Reference | None:
    """Tied to the controller's secret, which must be the same one or a copy, such as another queue's. Or else None."""
    namesakes = sorted((each for each in given if each.name == wanted.name), key=lambda each: each.key != wanted.key)
    for each in namesakes:
        tied = replace(wanted, passed_from=each.passed_from or each)
        if each.key == wanted.key or _is_copy(tied):
            return tied
    return None


def check_rerun(original: Job, secrets: Sequence[Reference], subject: str = "its rerun") -> None:
    """A controller may have chosen what it runs and can read its output, whoever reruns or moves it."""
    if not (secrets and original.parent_job_id):
        return
    above = Job.objects.filter(pk__in=with_ancestors(Job, "parent_job", original.parent_job_id), is_controller=True)
    if (controller_id := max(above.values_list("pk", flat=True), default=None)) is None:  # the nearest is the youngest
        return
    if name := _first_beyond(secrets, [*given_to(original.pk), *given_to(controller_id)]):
        raise ForbiddenError(
            f"Job {original.pk} descends from controller {controller_id}, and {subject} would get the secret "
            f"{name}, which neither was given. Submit a job of your own."
        )


def check_steers(caller: access.Caller, job: Job, verb: str) -> None:
    """Its owner may have put a job with more secrets below a controller."""
    if isinstance(caller, access.Controller) and (name := _first_beyond(given_to(job.pk), given_to(caller.job_id))):
        raise ForbiddenError(
            f"Job {caller.job_id} may not {verb} job {job.pk}, which has the secret {name} that it was not given."
        )


def _first_beyond(wanted: Sequence[Reference], given: Sequence[Reference]) -> str | None:
    return next((each.name for each in wanted if not passed_on(each, given)), None)


def _is_copy(tied: Reference) -> bool:
    try:
        value_of(tied)
    except CannotRunError:
        return False
    return True
