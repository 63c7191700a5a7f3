"""Repositories whose images are always pulled. An administrator may lift that, once no engine holds a private one."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from jobs import access
from jobs.models import PrivateImage
from resman.admin.base import AdministratorsAdmin


@admin.register(PrivateImage)
class PrivateImageAdmin(AdministratorsAdmin):
    list_display = ("repository", "owner", "pulled", "created_at")
    list_select_related = ("owner",)
    search_fields = ("repository",)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)
