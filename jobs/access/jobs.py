"""Rights on jobs and their usage."""

from django.db.models import Q, QuerySet
from django.db.models.expressions import RawSQL

from jobs.access.callers import (
    WHOLE,
    Caller,
    Controller,
    account_of,
    check_writing,
    is_administrator,
    is_superuser,
    is_unbounded,
    scope_of,
)
from jobs.access.conditions import owned_as_submitter, seen_by, with_role
from jobs.errors import ForbiddenError
from jobs.models import Job, Queue, Role, Runner, UsageEntry

_FAMILY = """
    WITH RECURSIVE family AS (
        SELECT %s::bigint AS id UNION ALL SELECT job.id FROM jobs_job AS job JOIN family ON parent_job_id = family.id
    )
    SELECT id FROM family
"""


def visible_jobs(caller: Caller) -> QuerySet[Job]:
    if isinstance(caller, Controller):
        return visible_jobs(caller.owner).filter(pk__in=RawSQL(_FAMILY, [caller.job_id]))
    return Job.objects.filter(seen_by(caller))


def listed_jobs(caller: Caller) -> QuerySet[Job]:
    """`visible_jobs`, for a list. It reads the grants first, so that an index can find the few jobs of a new user."""
    if is_superuser(caller):
        return visible_jobs(caller)
    granted = Queue.objects.filter(with_role(caller, "pk", Role.VIEWER)).values_list("pk", flat=True)
    return visible_jobs(caller).filter(Q(owner=account_of(caller).pk) | Q(queue__in=list(granted)))


def controllable_jobs(caller: Caller) -> QuerySet[Job]:
    """Those for which `can_control` holds."""
    own = owned_as_submitter(caller)
    if isinstance(caller, Controller):
        return visible_jobs(caller).filter(own).exclude(pk=caller.job_id)
    return Job.objects.filter(Q() if is_unbounded(caller) else own | with_role(caller, "queue", Role.OPERATOR))


def visible_usage(user: Caller) -> QuerySet[UsageEntry]:
    """The accounts of the jobs that the user may see, or could before retention deleted them."""
    return UsageEntry.objects.none() if isinstance(user, Controller) else UsageEntry.objects.filter(seen_by(user))


def can_control(caller: Caller, job: Job) -> bool:
    """Whether the caller may cancel, clean or rerun the job."""
    if is_unbounded(caller) and not isinstance(caller, Controller):
        return True
    return controllable_jobs(caller).filter(pk=job.pk).exists()


def check_control(caller: Caller, job: Job, verb: str) -> None:
    if can_control(caller, job):
        return
    if isinstance(caller, Controller):
        raise ForbiddenError(f"Job {caller.job_id} may {verb} only those of its descendants that have its owner.")
    raise ForbiddenError(f"Only its owner, an operator or an administrator may {verb} job {job.pk}.")


def check_enter(caller: Caller, job: Job) -> None:
    """Inside a job are its owner's secrets, and a controller's token. So an operator's role is not enough."""
    check_writing(caller)
    if is_administrator(caller):
        return
    if isinstance(caller, Controller) or caller.pk != job.owner_id or not can_control(caller, job):
        raise ForbiddenError(f"Only its owner or an administrator may get inside job {job.pk}.")
    if scope_of(caller) != WHOLE and (job.is_controller or Runner.objects.filter(job=job).exists()):
        raise ForbiddenError(f"Job {job.pk} holds a token of its own, so one that is narrowed may not get inside it.")


def check_define(caller: Caller, job: Job) -> None:
    """A definition runs with the owner's secrets, so of those who control the job an operator may not send it."""
    check_control(caller, job, "send the definition of")
    if not is_administrator(caller) and account_of(caller).pk != job.owner_id:
        raise ForbiddenError(f"Only its owner or an administrator may send the definition of job {job.pk}.")


def sees_credentials(caller: Caller, job: Job) -> bool:
    """Those in a flow's definition. They are worth more than a narrowed token or a job's token is."""
    return not isinstance(caller, Controller) and caller.pk == job.owner_id and scope_of(caller) == WHOLE


def sees_endpoints(caller: Caller, job: Job) -> bool:
    """Those of a flow. Whoever knows such a URL can use the service behind it, which is more than reading."""
    return can_control(caller, job)


def default_parent_id(caller: Caller) -> int | None:
    """The parent of a job that names none."""
    return caller.job_id if isinstance(caller, Controller) else None


def check_parent(caller: Caller, parent: Job) -> None:
    if parent.pk == default_parent_id(caller) or can_control(caller, parent):
        return
    if isinstance(caller, Controller):
        raise ForbiddenError(f"Job {caller.job_id} may name only itself or one of its descendants as a parent.")
    raise ForbiddenError(f"Only its owner, an operator or an administrator may name job {parent.pk} as a parent.")
