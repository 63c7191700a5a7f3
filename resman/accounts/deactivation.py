"""What ends when a user is made inactive. It ends for good, so making them active again revives nothing."""

from dataclasses import dataclass, fields

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet
from django.utils import timezone

from jobs import inactive_users
from jobs.access import audit
from jobs.access.tokens import outlived
from jobs.models import RunnerPool, Schedule, SshKey, Webhook
from jobs.sessions import ssh_keys
from resman.accounts import tokens
from resman.accounts.models import Identity, SigningKey, Token

NAMED = 20  # of each kind, in a sentence for people


@dataclass(frozen=True, slots=True)
class Item:
    id: int
    name: str


@dataclass(frozen=True, slots=True)
class Ended:
    """What a deactivation ends."""

    jobs: list[Item]
    reservations: list[Item]
    tokens: list[Item]
    signing_keys: list[Item]
    ssh_keys: list[Item]
    pools: list[Item]
    benchmarks: list[Item]
    schedules: list[Item]
    webhooks: list[Item]
    webhook_deliveries: list[Item]

    def lines(self) -> list[str]:
        """One for each kind of which there are any."""
        kinds = ((each.name, getattr(self, each.name)) for each in fields(self))
        return [f"{_title(kind)} ({len(items):,}): {_listed(items)}" for kind, items in kinds if items]


def preview(user: User) -> Ended:
    """It includes what the user's tokens made for others, and what those tokens made in turn."""
    ending = tokens.with_descendants(_tokens_of(user).values_list("pk", flat=True))
    keys = SigningKey.objects.filter(Q(user=user) | Q(token__in=ending)).exclude(outlived())
    reservations = inactive_users.reservations_of(user).order_by("pk")
    pools = inactive_users.pools_of(user) | RunnerPool.objects.filter(token__in=ending, stopped=False)
    webhooks = Webhook.objects.filter(token__in=ending).order_by("pk").values_list("pk", "owner__username")
    deliveries = inactive_users.deliveries_of(user).order_by("pk").values_list("pk", "webhook")
    return Ended(
        jobs=_items(inactive_users.jobs_of(user), "name"),
        reservations=[Item(each.pk, ", ".join(each.host_names)) for each in reservations],
        tokens=[Item(it.pk, it.name if it.user == user else f"{it.name} (of {it.user})") for it in ending],
        signing_keys=_items(keys, "name"),
        ssh_keys=_items(ssh_keys.in_force().filter(Q(granted_by=user) | Q(token__in=ending)), "fingerprint"),
        pools=_items(pools, "store__name"),
        benchmarks=_items(inactive_users.benchmarks_of(user), "name"),
        schedules=_items(inactive_users.schedules_of(user) | Schedule.objects.filter(token__in=ending), "name"),
        webhooks=[Item(pk, f"of {owner}") for pk, owner in webhooks],
        webhook_deliveries=[Item(pk, f"to webhook {webhook}") for pk, webhook in deliveries],
    )


def end_all(user: User) -> Ended:
    """In the transaction that holds the user's row, before the row is changed."""
    ended = preview(user)
    tokens.revoke(_tokens_of(user))
    user.signing_keys.all().delete()
    granted = SshKey.objects.filter(granted_by=user)
    for key in granted.filter(job__finished_at=None).select_related("job"):
        audit.record("revoke_ssh_key", [key.job], {"key": {"old": key.fingerprint, "new": None}})
    granted.delete()
    _end_sessions(user)
    inactive_users.end_work(user)
    return ended


def end_leftovers(user: User) -> None:
    """Before a reactivation: the periodic task may not be done, or the user was made inactive in the database."""
    end_all(user)
    while inactive_users.jobs_of(user).exists():
        inactive_users.end_work(user)


def _tokens_of(user: User) -> QuerySet[Token]:
    """With those that they issued for others as an OIDC user, which have no parent."""
    identity_ids = list(Identity.objects.filter(user=user).values_list("pk", flat=True))
    return Token.objects.filter(Q(user=user) | Q(identity_ids__overlap=identity_ids))


def _end_sessions(user: User) -> None:
    """Django keeps a session's user only inside its signed data."""
    live = Session.objects.filter(expire_date__gt=timezone.now())
    own = [each.pk for each in live.iterator() if each.get_decoded().get(SESSION_KEY) == str(user.pk)]
    live.filter(pk__in=own).delete()


def _items(rows: QuerySet, name: str) -> list[Item]:
    return [Item(*row) for row in rows.order_by("pk").values_list("pk", name)]


def _title(kind: str) -> str:
    return kind.replace("_", " ").capitalize().replace("Ssh", "SSH")


def _listed(items: list[Item]) -> str:
    named = ", ".join(f"#{each.id} {each.name}" for each in items[:NAMED])
    return f"{named} and {len(items) - NAMED:,} more" if len(items) > NAMED else named
