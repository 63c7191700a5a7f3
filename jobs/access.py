"""Who may do what. Every entrance asks here."""

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser
from django.db.models import QuerySet

from jobs.models import Job

Caller = AbstractBaseUser | AnonymousUser


def is_administrator(user: Caller) -> bool:
    return user.is_active and getattr(user, "is_superuser", False)


def visible_jobs(user: Caller) -> QuerySet[Job]:
    return Job.objects.all() if user.is_active else Job.objects.none()


def can_control(user: Caller, job: Job) -> bool:
    """Whether the user may cancel or clean the job, or name it as a parent."""
    return is_administrator(user) or (user.is_active and job.owner_id == user.pk)
