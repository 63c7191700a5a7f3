"""Rights on webhooks and their deliveries."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs.access.callers import Caller, Controller, is_administrator
from jobs.access.conditions import in_scope
from jobs.access.jobs import visible_jobs
from jobs.access.notifications import visible_channels
from jobs.models import Delivery, Job, Webhook


def visible_webhooks(user: Caller) -> QuerySet[Webhook]:
    """Whoever sees a webhook may change it."""
    if is_administrator(user):
        return Webhook.objects.all()
    if isinstance(user, Controller) or not user.is_active:
        return Webhook.objects.none()
    return Webhook.objects.filter(in_scope(user, "queue"), owner_id=user.pk)


def visible_deliveries(user: Caller) -> QuerySet[Delivery]:
    hidden = Job.objects.filter(pk=OuterRef("job_id")).exclude(pk__in=visible_jobs(user))
    is_own = Q(webhook__in=visible_webhooks(user)) | Q(channel__in=visible_channels(user))
    return Delivery.objects.filter(~Exists(hidden), is_own)
