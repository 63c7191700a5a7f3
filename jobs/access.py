"""Who may do what. Every entrance asks here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from jobs.errors import ForbiddenError, InvalidError
from jobs.models import (
    ControllerScope,
    Delivery,
    Grant,
    Host,
    Job,
    Plugin,
    Prefetch,
    Queue,
    Reservation,
    Role,
    Runner,
    RuntimeConfig,
    Secret,
    Store,
    StoreGrant,
    StoreRole,
    UsageEntry,
    Webhook,
)
from jobs.models.reservation import ReservationQuerySet
from jobs.models.store import StoreQuerySet

_FAMILY = """
    WITH RECURSIVE family AS (
        SELECT %s::bigint AS id UNION ALL SELECT job.id FROM jobs_job AS job JOIN family ON parent_job_id = family.id
    )
    SELECT id FROM family
"""
# `seen_by`, for a row of `jobs` and its owner `listener`, where a webhook's delivery is written in SQL.
OWNER_SEES_JOB = """coalesce((
    SELECT bool_or(coalesce(user_id = listener.id, false) OR EXISTS (
        SELECT FROM auth_user_groups AS member WHERE member.user_id = listener.id AND member.group_id = given.group_id
    )) FROM jobs_grant AS given WHERE given.queue_id = jobs.queue_id
), true)"""
_NOTHING = Q(pk__in=[])


@dataclass(frozen=True, slots=True)
class Scope:
    """What a token leaves of its user's rights."""

    queue_ids: frozenset[int] | None = None  # None is every queue
    read_only: bool = False
    expires_at: datetime | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls, queue_ids: Iterable[int] | None, *, read_only: bool = False, expires_at: datetime | None = None
    ) -> Self:
        return cls(None if queue_ids is None else frozenset(queue_ids), read_only, expires_at)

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


def narrow(user: User, scope: Scope) -> User:
    """Hold this instance, which must be one request's own, to a token's scope."""
    vars(user)["token_scope"] = scope
    return user


def scope_of(caller: Caller) -> Scope:
    return getattr(_account(caller), "token_scope", WHOLE)


def pass_scope_on(caller: Caller, new_jobs: Iterable[Job]) -> None:
    """Keep the controllers among them to the caller's queues."""
    if (queue_ids := scope_of(caller).queue_list) is not None:
        scopes = [ControllerScope(job=job, queue_ids=queue_ids) for job in new_jobs if job.is_controller]
        ControllerScope.objects.bulk_create(scopes)


def check_writing(caller: Caller) -> None:
    """The API asks this of every request that is not a read."""
    if scope_of(caller).read_only:
        raise ForbiddenError("This token is only for reading.")


def is_administrator(caller: Caller) -> bool:
    """A token that is narrowed to queues makes an administrator only their operator."""
    return not isinstance(caller, Controller) and _is_superuser(caller) and scope_of(caller).queue_ids is None


def check_administrator(caller: Caller, deed: str) -> None:
    if not is_administrator(caller):
        narrowed = ", with a token that is not narrowed to queues" if scope_of(caller).queue_ids is not None else ""
        raise ForbiddenError(f"Only an administrator may {deed}{narrowed}.")


def visible_queues(caller: Caller) -> QuerySet[Queue]:
    return Queue.objects.current().filter(_where(caller, "pk", Role.VIEWER, if_open=Q()))


def submittable_queues(caller: Caller) -> QuerySet[Queue]:
    return Queue.objects.current().filter(_where(caller, "pk", Role.SUBMITTER, if_open=Q()))


def operable_queues(caller: Caller) -> QuerySet[Queue]:
    return Queue.objects.current().filter(_where(caller, "pk", Role.OPERATOR))


def roles(caller: Caller) -> dict[int, Role]:
    """By the id of each visible queue. On an open one, a user counts as a submitter."""
    ranks = {Role.VIEWER: visible_queues, Role.SUBMITTER: submittable_queues, Role.OPERATOR: operable_queues}
    return {pk: role for role, queues in ranks.items() for pk in queues(caller).values_list("pk", flat=True)}


def can_submit(caller: Caller, queue: Queue) -> bool:
    return _is_unbounded(caller) or submittable_queues(caller).filter(pk=queue.pk).exists()


def check_submit(caller: Caller, queue_id: int) -> None:
    """A queue that the caller may not see is refused in the words for one that does not exist."""
    if can_submit(caller, Queue(pk=queue_id)):
        return
    if (queue := visible_queues(caller).filter(pk=queue_id).first()) is None:
        raise InvalidError.at("queue_id", message=f"There is no queue with id {queue_id}")
    raise ForbiddenError(f"Only a submitter or an operator of queue {queue} may submit to it.")


def can_operate(caller: Caller, queue: Queue) -> bool:
    """Whether the caller may pause, drain and resume the queue, and control all of its jobs."""
    return not isinstance(caller, Controller) and operable_queues(caller).filter(pk=queue.pk).exists()


def check_operate(caller: Caller, queue: Queue, deed: str) -> None:
    if not can_operate(caller, queue):
        raise ForbiddenError(f"Only an operator of queue {queue} or an administrator may {deed}.")


def check_grants_readable(caller: Caller, queue: Queue) -> None:
    _check_reads_as_operator(caller, queue, "read its grants")


def prefetches_of(caller: Caller, queue: Queue) -> QuerySet[Prefetch]:
    _check_reads_as_operator(caller, queue, "see how its hosts fare")
    return Prefetch.objects.filter(required__queue=queue)


def _check_reads_as_operator(caller: Caller, queue: Queue, deed: str) -> None:
    if not Queue.objects.filter(_where(caller, "pk", Role.OPERATOR, to_read=True), pk=queue.pk).exists():
        raise ForbiddenError(f"Only an operator of queue {queue} or an administrator may {deed}.")


def sees_all_jobs(caller: Caller, queue: Queue) -> bool:
    granted = Queue.objects.filter(_where(caller, "pk", Role.VIEWER), pk=queue.pk)
    return not isinstance(caller, Controller) and granted.exists()


def visible_plugins(caller: Caller) -> QuerySet[Plugin]:
    """Their attributes, which tell of hosts and namespaces that other queues use, are for administrators."""
    plugins = Plugin.objects.current()
    return plugins if is_administrator(caller) else plugins.filter(pk__in=visible_queues(caller).values("plugin"))


def visible_hosts(caller: Caller) -> QuerySet[Host]:
    """The images on them, which any queue's jobs may have pulled, are for administrators."""
    return Host.objects.filter(engine__plugin__in=visible_plugins(caller))


def visible_runtime_configs(caller: Caller) -> QuerySet[RuntimeConfig]:
    return RuntimeConfig.objects.current().filter(_where(caller, "queue", Role.VIEWER, if_open=Q()))


def visible_jobs(caller: Caller) -> QuerySet[Job]:
    if isinstance(caller, Controller):
        return visible_jobs(caller.owner).filter(pk__in=RawSQL(_FAMILY, [caller.job_id]))
    return Job.objects.filter(seen_by(caller))


def listed_jobs(caller: Caller) -> QuerySet[Job]:
    """`visible_jobs`, for a list. It reads the grants first, so that an index can find the few jobs of a new user."""
    if _is_superuser(caller):
        return visible_jobs(caller)
    granted = Queue.objects.filter(_where(caller, "pk", Role.VIEWER)).values_list("pk", flat=True)
    return visible_jobs(caller).filter(Q(owner=_account(caller).pk) | Q(queue__in=list(granted)))


def seen_by(user: AbstractBaseUser | AnonymousUser) -> Q:
    """For jobs, and for whatever else has a `queue` and an `owner`."""
    return _where(user, "queue", Role.VIEWER, if_open=Q(owner=user.pk))


def controllable_jobs(caller: Caller) -> QuerySet[Job]:
    """Those for which `can_control` holds."""
    own = Q(owner=_account(caller).pk) & _where(caller, "queue", Role.SUBMITTER, if_open=Q())
    if isinstance(caller, Controller):
        return visible_jobs(caller).filter(own).exclude(pk=caller.job_id)
    return Job.objects.filter(Q() if _is_unbounded(caller) else own | _where(caller, "queue", Role.OPERATOR))


def visible_usage(user: Caller) -> QuerySet[UsageEntry]:
    """The accounts of the jobs that the user may see, or could before retention deleted them."""
    return UsageEntry.objects.none() if isinstance(user, Controller) else UsageEntry.objects.filter(seen_by(user))


def can_control(caller: Caller, job: Job) -> bool:
    """Whether the caller may cancel, clean or rerun the job."""
    if _is_unbounded(caller) and not isinstance(caller, Controller):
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
    if not is_administrator(caller) and _account(caller).pk != job.owner_id:
        raise ForbiddenError(f"Only its owner or an administrator may send the definition of job {job.pk}.")


def sees_credentials(caller: Caller, job: Job) -> bool:
    """Those in a flow's definition. They are worth more than a narrowed token or a job's token is."""
    return not isinstance(caller, Controller) and caller.pk == job.owner_id and scope_of(caller) == WHOLE


def sees_private_endpoints(caller: Caller, job: Job) -> bool:
    """Whoever knows such a URL can use the service behind it, which is more than reading."""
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


def visible_reservations(user: Caller) -> ReservationQuerySet:
    return Reservation.objects.none() if isinstance(user, Controller) else Reservation.objects.filter(seen_by(user))


def can_release(caller: Caller, reservation: Reservation) -> bool:
    own = Q(owner=_account(caller).pk) & _where(caller, "queue", Role.SUBMITTER, if_open=Q())
    allowed = visible_reservations(caller).filter(own | _where(caller, "queue", Role.OPERATOR))
    return allowed.filter(pk=reservation.pk).exists()


def check_release(caller: Caller, reservation: Reservation) -> None:
    if not can_release(caller, reservation):
        raise ForbiddenError(f"Only its owner, an operator or an administrator may release {reservation}.")


def check_extend(caller: Caller, reservation: Reservation) -> None:
    """It spends the owner's budget, so an operator's role is not enough."""
    if not (
        can_release(caller, reservation) and (is_administrator(caller) or _account(caller).pk == reservation.owner_id)
    ):
        raise ForbiddenError(f"Only its owner or an administrator may extend {reservation}.")


def visible_webhooks(user: Caller) -> QuerySet[Webhook]:
    """Whoever sees a webhook may change it."""
    if is_administrator(user):
        return Webhook.objects.all()
    if isinstance(user, Controller) or not user.is_active:
        return Webhook.objects.none()
    return Webhook.objects.filter(_in_scope(user, "queue"), owner_id=user.pk)


def visible_deliveries(user: Caller) -> QuerySet[Delivery]:
    hidden = Job.objects.filter(pk=OuterRef("job_id")).exclude(pk__in=visible_jobs(user))
    return Delivery.objects.filter(~Exists(hidden), webhook__in=visible_webhooks(user))


def visible_secrets(caller: Caller) -> QuerySet[Secret]:
    """Their names. Nobody sees a value."""
    if is_administrator(caller):
        return Secret.objects.all()
    if isinstance(caller, Controller) or not caller.is_active:
        return Secret.objects.none()
    own = Q(owner=caller.pk) & _in_scope(caller, "queue")
    shared = Q(shared=True) & _where(caller, "queue", Role.VIEWER, if_open=Q())
    return Secret.objects.filter(own | shared | _where(caller, "queue", Role.OPERATOR))


def can_manage_secret(caller: Caller, secret: Secret) -> bool:
    if secret.queue is not None:
        return can_operate(caller, secret.queue)
    if isinstance(caller, Controller) or scope_of(caller) != WHOLE:
        return False
    return is_administrator(caller) or (caller.is_active and secret.owner_id == caller.pk)


def visible_stores(caller: Caller) -> StoreQuerySet:
    """Unlike a queue, a store without grants is closed: its rollouts have no owners, and it holds API keys."""
    return _stores(caller, StoreRole.values)


def writable_stores(caller: Caller) -> StoreQuerySet:
    return Store.objects.none() if scope_of(caller).read_only else _stores(caller, [StoreRole.WRITER])


def managed_stores(caller: Caller) -> StoreQuerySet:
    """Those for which `can_manage_store` holds."""
    return visible_stores(caller).filter(Q() if is_administrator(caller) else Q(owner=_account(caller).pk))


def can_manage_store(caller: Caller, store: Store) -> bool:
    """Whether its grants, its runner pool and its deletion are the caller's business."""
    return is_administrator(caller) or (_reaches_stores(caller) and store.owner_id == _account(caller).pk)


def check_manage_store(caller: Caller, store: Store, deed: str) -> None:
    if not can_manage_store(caller, store):
        raise ForbiddenError(f"Only the owner of store {store} or an administrator may {deed}.")


def check_stores_in_reach(caller: Caller) -> None:
    if not _reaches_stores(caller):
        raise ForbiddenError("A job's token, or one that is narrowed to queues, is good for no rollout store.")


def _stores(caller: Caller, enough: Iterable[str]) -> StoreQuerySet:
    if not _reaches_stores(caller):
        return Store.objects.none()
    if is_administrator(caller):
        return Store.objects.current()
    user_id = _account(caller).pk
    held = StoreGrant.objects.filter(Q(user=user_id) | Q(group__in=_groups_of(caller)), role__in=enough)
    return Store.objects.current().filter(Q(owner=user_id) | Q(pk__in=held.values("store")))


def _reaches_stores(caller: Caller) -> bool:
    return not isinstance(caller, Controller) and caller.is_active and scope_of(caller).queue_ids is None


def visible_users(caller: Caller) -> QuerySet[User]:
    return User.objects.all() if is_administrator(caller) else User.objects.filter(Q(pk=_account(caller).pk))


def _where(caller: Caller, queue: str, least: Role, if_open: Q | None = None, *, to_read: bool = False) -> Q:
    """Rows whose column `queue` names one on which the caller has this role, or an open one if they meet `if_open`."""
    account = _account(caller)
    if not account.is_active or (scope_of(caller).read_only and least != Role.VIEWER and not to_read):
        return _NOTHING
    if _is_superuser(caller):
        # Never an empty Q, which `|` would drop.
        return _in_scope(caller, queue) or Q(pk__isnull=False)
    enough = Role.values[Role.values.index(least) :]
    held = Grant.objects.filter(Q(user=account.pk) | Q(group__in=_groups_of(caller)), role__in=enough)
    allowed = Q((f"{queue}__in", held.values("queue")))
    if if_open is not None:
        allowed |= ~Q((f"{queue}__in", Grant.objects.values("queue"))) & if_open
    return _in_scope(caller, queue) & allowed


def _in_scope(caller: Caller, queue: str) -> Q:
    queue_ids = scope_of(caller).queue_list
    return Q() if queue_ids is None else Q((f"{queue}__in", queue_ids))


def _groups_of(caller: Caller) -> QuerySet:
    return User.groups.through.objects.filter(user=_account(caller).pk).values("group")


def _account(caller: Caller) -> AbstractBaseUser | AnonymousUser:
    return caller.owner if isinstance(caller, Controller) else caller


def _is_superuser(caller: Caller) -> bool:
    return _account(caller).is_active and getattr(_account(caller), "is_superuser", False)


def _is_unbounded(caller: Caller) -> bool:
    """Whether no grant need be read."""
    return _is_superuser(caller) and scope_of(caller) == WHOLE
