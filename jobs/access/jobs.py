"""Rights on jobs and their usage."""

from django.contrib.auth.models import User
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Value
from django.utils import timezone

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
from jobs.access.conditions import controlled_by, may_submit, owned_by, seen_by, with_role
from jobs.db.trees import with_descendants
from jobs.models import DailyUsage, Job, Queue, Reservation, Role, Runner, UsageEntry
from jobs.util.errors import ForbiddenError
from plugins.values import Interaction


def visible_jobs(caller: Caller) -> QuerySet[Job]:
    if isinstance(caller, Controller):
        return visible_jobs(caller.owner).filter(pk__in=with_descendants(Job, "parent_job", caller.job_id))
    return Job.objects.filter(seen_by(caller))


def listed_jobs(caller: Caller) -> QuerySet[Job]:
    """`visible_jobs`, for a list. It reads the grants first, so that an index can find the few jobs of a new user."""
    if is_superuser(caller):
        return visible_jobs(caller)
    granted = Queue.objects.filter(with_role(caller, "pk", Role.VIEWER)).values_list("pk", flat=True)
    return visible_jobs(caller).filter(Q(owner=account_of(caller).pk) | Q(queue__in=list(granted)))


def controllable_jobs(caller: Caller) -> QuerySet[Job]:
    """Those for which `can_control` holds."""
    controlled = Job.objects.filter(controlled_by(caller))
    if isinstance(caller, Controller):
        return (controlled & visible_jobs(caller)).filter(owned_by(caller)).exclude(pk=caller.job_id)
    return controlled


def startable_jobs(caller: Caller) -> QuerySet[Job]:
    """Those that the caller controls, on queues that still take the caller's work."""
    return controllable_jobs(caller).filter(may_submit(caller, "queue"))


def visible_usage(user: Caller) -> QuerySet[UsageEntry]:
    """The accounts of the jobs that the user may see, or could before retention deleted them."""
    return UsageEntry.objects.none() if isinstance(user, Controller) else UsageEntry.objects.filter(seen_by(user))


def totals_seen_by(user: Caller) -> Q:
    """For rows that add up this month's use of a `queue` by an `owner`. Others see none that counts private work."""
    if is_superuser(user):
        return with_role(user, "queue", Role.VIEWER)
    private = Q(owner=OuterRef("owner"), queue=OuterRef("queue"), private=True)
    spent = DailyUsage.objects.filter(private, day__gte=timezone.now().date().replace(day=1))
    held = Reservation.objects.active().filter(private)
    live = Job.objects.live().filter(private)
    return owned_by(user) | Q(with_role(user, "queue", Role.VIEWER), ~Exists(live), ~Exists(held), ~Exists(spent))


def visible_owners(caller: Caller, queue: Queue) -> QuerySet[User]:
    """Those whose totals on a queue the caller sees, by the same rule."""
    if isinstance(caller, Controller):
        return User.objects.filter(pk=caller.owner.pk)
    return User.objects.alias(owner=F("pk"), queue=Value(queue.pk)).filter(totals_seen_by(caller))


def can_control(caller: Caller, job: Job) -> bool:
    """Whether the caller may cancel or clean the job."""
    if is_unbounded(caller) and not isinstance(caller, Controller):
        return True
    return controllable_jobs(caller).filter(pk=job.pk).exists()


def check_control(caller: Caller, job: Job, verb: str) -> None:
    if can_control(caller, job):
        return
    if isinstance(caller, Controller):
        raise ForbiddenError(f"Job {caller.job_id} may {verb} only those of its descendants that have its owner.")
    raise ForbiddenError(f"Only its owner, an operator or an administrator may {verb} job {job.pk}.")


def can_start(caller: Caller, job: Job) -> bool:
    """Whether the caller may also make it run something: release, restart, rerun or enter it."""
    if is_unbounded(caller) and not isinstance(caller, Controller):
        return True
    return startable_jobs(caller).filter(pk=job.pk).exists()


def check_start(caller: Caller, job: Job, verb: str) -> None:
    if not can_start(caller, job):
        check_control(caller, job, verb)
        raise ForbiddenError(f"You may no longer submit to the queue of job {job.pk}, so you may not {verb} it.")


def check_enter(caller: Caller, job: Job) -> None:
    """Inside a job are its owner's secrets, and a controller's token. So an operator's role is not enough."""
    check_writing(caller)
    if is_administrator(caller):
        return
    if isinstance(caller, Controller) or caller.pk != job.owner_id:
        raise ForbiddenError(f"Only its owner or an administrator may get inside job {job.pk}.")
    check_start(caller, job, "get inside")
    if scope_of(caller) != WHOLE and (job.is_controller or Runner.objects.filter(job=job).exists()):
        raise ForbiddenError(f"Job {job.pk} holds a token of its own, so one that is scoped may not get inside it.")


def can_read_log(caller: Caller, job: Job) -> bool:
    """For a caller who sees the job. The log of a terminal holds what was typed in it, which may be a password."""
    if job.interactive != Interaction.TERMINAL or is_administrator(caller):
        return True
    return not isinstance(caller, Controller) and caller.pk == job.owner_id


def check_read_log(caller: Caller, job: Job) -> None:
    if not can_read_log(caller, job):
        raise ForbiddenError(f"Job {job.pk} has a terminal, so only its owner or an administrator may read its log.")


def check_define(caller: Caller, job: Job) -> None:
    """A definition runs with the owner's secrets, so of those who control the job an operator may not send it."""
    check_start(caller, job, "send the definition of")
    if not is_administrator(caller) and account_of(caller).pk != job.owner_id:
        raise ForbiddenError(f"Only its owner or an administrator may send the definition of job {job.pk}.")


def check_move(caller: Caller, job: Job) -> None:
    """Another queue has other viewers and other secrets, so an operator may not choose it for the owner."""
    if not is_administrator(caller) and account_of(caller).pk != job.owner_id:
        raise ForbiddenError(f"Only its owner or an administrator may move job {job.pk} to another queue.")


def sees_credentials(caller: Caller, job: Job) -> bool:
    """Those in a flow's definition. They are worth more than a scoped token or a job's token is."""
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
