"""Who may do what. Every entrance asks here."""

from dataclasses import dataclass
from enum import Enum, auto

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser, User
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from jobs.errors import ForbiddenError
from jobs.models import DailyUsage, Job, Webhook

_FAMILY = """
    WITH RECURSIVE family AS (
        SELECT %s::bigint AS id UNION ALL SELECT job.id FROM jobs_job AS job JOIN family ON parent_job_id = family.id
    )
    SELECT id FROM family
"""


@dataclass(frozen=True, slots=True)
class Controller:
    """A live job that calls the API. It acts as its owner, within its own family, and never as an administrator."""

    owner: User
    job_id: int

    @property
    def username(self) -> str:
        """How events name it."""
        return f"job {self.job_id} of {self.owner.username}"

    @property
    def is_authenticated(self) -> bool:
        return True


Caller = AbstractBaseUser | AnonymousUser | Controller
Submitter = User | Controller


class Ability(Enum):
    """The kinds of operation that a controller may attempt. An operation that claims none is for users alone."""

    READ_CATALOGUE = auto()
    READ_JOBS = auto()
    SUBMIT_JOBS = auto()
    STOP_JOBS = auto()


def check_ability(caller: Caller, needed: Ability | None) -> None:
    if isinstance(caller, Controller) and needed is None:
        raise ForbiddenError(
            "A job's token is good only for reading the catalogue, and for submitting, reading, cancelling and "
            "cleaning the job's own descendants."
        )


def user_behind(caller: Submitter) -> User:
    return caller.owner if isinstance(caller, Controller) else caller


def is_administrator(caller: Caller) -> bool:
    return not isinstance(caller, Controller) and caller.is_active and getattr(caller, "is_superuser", False)


def visible_jobs(caller: Caller) -> QuerySet[Job]:
    if isinstance(caller, Controller):
        return visible_jobs(caller.owner).filter(pk__in=RawSQL(_FAMILY, [caller.job_id]))
    return Job.objects.all() if caller.is_active else Job.objects.none()


def controllable_jobs(caller: Caller) -> QuerySet[Job]:
    """Those for which `can_control` holds."""
    jobs = visible_jobs(caller)
    if isinstance(caller, Controller):
        return jobs.filter(owner=caller.owner).exclude(pk=caller.job_id)
    return jobs if is_administrator(caller) else jobs.filter(owner_id=caller.pk)


def visible_usage(user: Caller) -> QuerySet[DailyUsage]:
    """The accounts of the jobs that the user may see, or could before retention deleted them."""
    sees_all_jobs = not isinstance(user, Controller) and user.is_active
    return DailyUsage.objects.all() if sees_all_jobs else DailyUsage.objects.none()


def can_control(caller: Caller, job: Job) -> bool:
    """Whether the caller may cancel, clean or rerun the job."""
    if isinstance(caller, Controller):
        return controllable_jobs(caller).filter(pk=job.pk).exists()
    return is_administrator(caller) or (caller.is_active and job.owner_id == caller.pk)


def check_control(caller: Caller, job: Job, verb: str) -> None:
    if can_control(caller, job):
        return
    if isinstance(caller, Controller):
        raise ForbiddenError(f"Job {caller.job_id} may {verb} only those of its descendants that have its owner.")
    raise ForbiddenError(f"Only its owner or an administrator may {verb} job {job.pk}.")


def default_parent_id(caller: Caller) -> int | None:
    """The parent of a job that names none."""
    return caller.job_id if isinstance(caller, Controller) else None


def check_parent(caller: Caller, parent: Job) -> None:
    if parent.pk == default_parent_id(caller) or can_control(caller, parent):
        return
    if isinstance(caller, Controller):
        raise ForbiddenError(f"Job {caller.job_id} may name only itself or one of its descendants as a parent.")
    raise ForbiddenError(f"Only its owner or an administrator may name job {parent.pk} as a parent.")


def visible_webhooks(user: Caller) -> QuerySet[Webhook]:
    """Whoever sees a webhook may change it."""
    if is_administrator(user):
        return Webhook.objects.all()
    if isinstance(user, Controller) or not user.is_active:
        return Webhook.objects.none()
    return Webhook.objects.filter(owner_id=user.pk)
