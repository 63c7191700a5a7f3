"""What containers have used. Only the engine writes these."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jobs import access
from jobs.models import DailyUsage, Sample
from resman.admin.base import ReadOnlyAdmin
from resman.admin.history import JobPartAdmin


@admin.register(Sample)
class SampleAdmin(JobPartAdmin):
    path_to_job = "attempt__job"
    list_display = ("measured_at", "attempt", "cpu_millis", "memory_bytes")
    list_select_related = ("attempt",)


@admin.register(DailyUsage)
class DailyUsageAdmin(ReadOnlyAdmin):
    list_display = ("day", "owner", "queue", "application", "attempts", "cpu_hours_asked", "cpu_hours_used")
    list_select_related = ("owner", "queue", "application")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return access.visible_usage(request.user)
