"""Who is asking, and what their token leaves of their rights."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Q, QuerySet

from jobs.models import ControllerScope, Job
from jobs.util.errors import ForbiddenError


@dataclass(frozen=True, slots=True)
class Scope:
    """What a token leaves of its user's rights."""

    queue_ids: frozenset[int] | None = None  # None is every queue
    read_only: bool = False
    expires_at: datetime | None = field(default=None, compare=False)
    token_id: int | None = field(default=None, compare=False)  # what the caller makes ends with this token

    @classmethod
    def of(
        cls,
        queue_ids: Iterable[int] | None,
        *,
        read_only: bool = False,
        expires_at: datetime | None = None,
        token_id: int | None = None,
    ) -> Self:
        return cls(None if queue_ids is None else frozenset(queue_ids), read_only, expires_at, token_id)

    @property
    def queue_list(self) -> list[int] | None:
        return None if self.queue_ids is None else sorted(self.queue_ids)

    def reaches(self, queue_id: int | None) -> bool:
        """None stands for every queue."""
        return self.queue_ids is None or queue_id in self.queue_ids


WHOLE = Scope()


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


def limit_to(user: User, scope: Scope) -> User:
    """Hold this instance, which must be one request's own, to a token's scope."""
    vars(user)["token_scope"] = scope
    return user


def scope_of(caller: Caller) -> Scope:
    return getattr(account_of(caller), "token_scope", WHOLE)


def pass_scope_on(caller: Caller, new_jobs: Iterable[Job]) -> None:
    """Keep the controllers among them to the caller's queues."""
    if (queue_ids := scope_of(caller).queue_list) is not None:
        scopes = [ControllerScope(job=job, queue_ids=queue_ids) for job in new_jobs if job.is_controller]
        ControllerScope.objects.bulk_create(scopes)


def keep_rights_of(original: Job, controller: Job) -> None:
    """The new controller's token ends with the token that submitted the original, and reaches no further."""
    Job.objects.filter(pk=controller.pk).update(token=original.token_id)
    scopes = ControllerScope.objects.filter(job__in=[original, controller]).values_list("queue_ids", flat=True)
    if limits := [set(queue_ids) for queue_ids in scopes]:
        ControllerScope.objects.update_or_create(
            job=controller, defaults={"queue_ids": sorted(set.intersection(*limits))}
        )


def check_writing(caller: Caller) -> None:
    """The API asks this of every request that is not a read."""
    if scope_of(caller).read_only:
        raise ForbiddenError("This token is only for reading.")


def is_administrator(caller: Caller) -> bool:
    """A token that is scoped to queues makes an administrator only their operator."""
    return not isinstance(caller, Controller) and is_superuser(caller) and scope_of(caller).queue_ids is None


def check_administrator(caller: Caller, deed: str) -> None:
    if not is_administrator(caller):
        scoped = ", with a token that is not scoped to queues" if scope_of(caller).queue_ids is not None else ""
        raise ForbiddenError(f"Only an administrator may {deed}{scoped}.")


def visible_users(caller: Caller) -> QuerySet[User]:
    return User.objects.all() if is_administrator(caller) else User.objects.filter(Q(pk=account_of(caller).pk))


def account_of(caller: Caller) -> AbstractBaseUser | AnonymousUser:
    return caller.owner if isinstance(caller, Controller) else caller


def is_superuser(caller: Caller) -> bool:
    return account_of(caller).is_active and getattr(account_of(caller), "is_superuser", False)


def is_unbounded(caller: Caller) -> bool:
    """Whether no grant need be read."""
    return is_superuser(caller) and scope_of(caller) == WHOLE
