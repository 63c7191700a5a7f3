"""Webhooks and their deliveries, for their owners and for administrators."""

from urllib.parse import urlsplit

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jobs import access
from jobs.models import Delivery, Webhook
from jobs.webhooks.subscriptions import url_of
from resman.admin.base import ReadOnlyAdmin


@admin.register(Webhook)
class WebhookAdmin(ReadOnlyAdmin):
    list_display = fields = ("id", "owner", "host", "queue", "hears_of", "created_at")
    list_select_related = ("owner", "queue")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return access.visible_webhooks(request.user).order_by(*self.ordering)

    def host(self, webhook: Webhook) -> str:
        """The rest of the URL may hold a secret."""
        return urlsplit(url).netloc if (url := url_of(webhook)) else "no key decrypts its URL"

    def hears_of(self, webhook: Webhook) -> str:
        return ", ".join(webhook.statuses) or "every status"


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = (
        "id",
        "webhook",
        "channel",
        "job_id",
        "status",
        "attempts",
        "error",
        "created_at",
        "next_attempt_at",
    )
    fields = (*list_display, "last_attempt_at", "response_status", "payload")
    list_filter = ("status",)
    list_select_related = ("webhook", "channel")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return access.visible_deliveries(request.user).order_by(*self.ordering)
