"""Ends the work of users who were made inactive. `resman.accounts.deactivation` adds their credentials."""

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from jobs import control
from jobs.access import audit
from jobs.db.transactions import bounded_transaction
from jobs.fleet import reservations
from jobs.models import Benchmark, Delivery, DeliveryStatus, Errand, Job, Reservation, RunnerPool, Schedule
from jobs.rollouts.pools import defining
from jobs.scheduling.lock import admission_lock

JOBS_AT_ONCE = 1000


def jobs_of(user: User) -> QuerySet[Job]:
    return _going_on().filter(owner=user)


def reservations_of(user: User) -> QuerySet[Reservation]:
    return Reservation.objects.active().filter(owner=user)


def pools_of(user: User) -> QuerySet[RunnerPool]:
    return RunnerPool.objects.filter(owner=user, stopped=False)


def benchmarks_of(user: User) -> QuerySet[Benchmark]:
    return Benchmark.objects.filter(owner=user, stopped=False)


def schedules_of(user: User) -> QuerySet[Schedule]:
    return Schedule.objects.filter(owner=user, next_run_at__isnull=False)


def deliveries_of(user: User) -> QuerySet[Delivery]:
    return Delivery.objects.filter(webhook__owner=user, status=DeliveryStatus.PENDING)


def end_work(user: User) -> None:
    """Repeatable. It cancels the oldest jobs only, so that no lock is held long: the periodic task cancels the rest."""
    with bounded_transaction():
        schedules_of(user).update(next_run_at=None)  # it waits for a run under way, whose jobs are cancelled below
        benchmarks_of(user).update(stopped=True)
        _end_reservations(user)  # the admission lock comes before any job's
        for pool in pools_of(user).select_for_update(no_key=True).order_by("pk"):
            defining.halt(pool, f"its owner {user} was deactivated")
        job_ids = jobs_of(user).order_by("pk").values_list("pk", flat=True)[:JOBS_AT_ONCE]
        control.cancel(job_ids, f"the deactivation of {user}")
        Errand.objects.filter(flow__job__owner=user).delete()
        error = "Its webhook's owner was deactivated."
        deliveries_of(user).update(status=DeliveryStatus.FAILED, next_attempt_at=None, error=error)
        messages = Delivery.objects.filter(user_id=user.pk, status=DeliveryStatus.PENDING)
        messages.update(status=DeliveryStatus.FAILED, next_attempt_at=None, error="Its user was deactivated.")


def end_work_of_inactive_users() -> None:
    """A periodic task, for what a deactivation left, and for what was submitted while it was under way."""
    has_jobs = Exists(_going_on().filter(owner=OuterRef("pk")))
    has_reservations = Exists(Reservation.objects.active().filter(owner=OuterRef("pk")))
    has_deliveries = Exists(Delivery.objects.filter(webhook__owner=OuterRef("pk"), status=DeliveryStatus.PENDING))
    inactive = User.objects.filter(has_jobs | has_reservations | has_deliveries, is_active=False)
    for user_id in inactive.values_list("pk", flat=True):
        with bounded_transaction():
            if user := inactive.select_for_update(no_key=True, skip_locked=True).filter(pk=user_id).first():
                end_work(user)


def _going_on() -> QuerySet[Job]:
    return Job.objects.live().filter(stop_requested=False)


def _end_reservations(user: User) -> None:
    if reservations_of(user).exists():
        with admission_lock():
            audit.record("release", reservations_of(user))
            reservations_of(user).update(expires_at=Now())
            reservations.settle_reservations()
