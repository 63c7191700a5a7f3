"""Rights on reservations of hosts."""

from jobs.access.callers import Caller, Controller, account_of, is_administrator
from jobs.access.conditions import owned_as_submitter, seen_by, with_role
from jobs.errors import ForbiddenError
from jobs.models import Reservation, Role
from jobs.models.reservation import ReservationQuerySet


def visible_reservations(user: Caller) -> ReservationQuerySet:
    return Reservation.objects.none() if isinstance(user, Controller) else Reservation.objects.filter(seen_by(user))


def can_release(caller: Caller, reservation: Reservation) -> bool:
    allowed = owned_as_submitter(caller) | with_role(caller, "queue", Role.OPERATOR)
    return visible_reservations(caller).filter(allowed, pk=reservation.pk).exists()


def check_release(caller: Caller, reservation: Reservation) -> None:
    if not can_release(caller, reservation):
        raise ForbiddenError(f"Only its owner, an operator or an administrator may release {reservation}.")


def check_extend(caller: Caller, reservation: Reservation) -> None:
    """It spends the owner's budget, so an operator's role is not enough."""
    if not (
        can_release(caller, reservation) and (is_administrator(caller) or account_of(caller).pk == reservation.owner_id)
    ):
        raise ForbiddenError(f"Only its owner or an administrator may extend {reservation}.")
