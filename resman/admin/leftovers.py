"""Containers and workspaces that another copy of the database made."""

from django.contrib import admin

from jobs.models import Leftover
from resman.admin.base import AdministratorsAdmin


@admin.register(Leftover)
class LeftoverAdmin(AdministratorsAdmin):
    list_display = fields = ("name", "kind", "engine", "scope", "remove_requested")
    list_select_related = ("engine",)
    ordering = ("name",)
