"""The SSH keys of jobs. The Node API grants and revokes them."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jobs import access
from jobs.models import SshKey
from resman.admin.base import ReadOnlyAdmin


@admin.register(SshKey)
class SshKeyAdmin(ReadOnlyAdmin):
    list_display = ("fingerprint", "job", "granted_by", "created_at", "expires_at")
    fields = (*list_display, "public_key")
    list_select_related = ("job", "granted_by")
    search_fields = ("fingerprint",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(job__in=access.visible_jobs(request.user))
