"""Notification channels, for their owners and for administrators."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from jobs import access
from jobs.models import NotificationChannel
from jobs.notifications import channels
from resman.admin.base import ReadOnlyAdmin


@admin.register(NotificationChannel)
class NotificationChannelAdmin(ReadOnlyAdmin):
    list_display = fields = ("id", "owned_by", "kind", "target", "problem", "messages", "created_at")
    list_select_related = ("owner",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return channels.with_problem(access.visible_channels(request.user)).order_by(*self.ordering)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    @admin.display(description="Owner")
    def owned_by(self, channel: NotificationChannel) -> str:
        return channel.owner.get_username()

    def target(self, channel: NotificationChannel) -> str | None:
        return channels.shown_target(channel)

    def problem(self, channel: Any) -> str:
        return channel.problem or self.get_empty_value_display()

    def messages(self, channel: NotificationChannel) -> str:
        deliveries = reverse("admin:jobs_delivery_changelist")
        return format_html('<a href="{}?channel__id__exact={}">Deliveries</a>', deliveries, channel.pk)
