"""The keys of recent submissions."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jobs import access
from jobs.models import IdempotencyKey
from resman.admin.base import ReadOnlyAdmin


@admin.register(IdempotencyKey)
class IdempotencyKeyAdmin(ReadOnlyAdmin):
    list_display = ("key", "owner", "created_at")
    fields = (*list_display, "reply")
    list_select_related = ("owner",)
    search_fields = ("key",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        keys = super().get_queryset(request)
        return keys if access.is_administrator(request.user) else keys.filter(owner=request.user.pk)
