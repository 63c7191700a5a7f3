"""What containers have used. Only the engine writes these."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jobs import access
from jobs.models import Sample, UsageEntry
from resman.admin.base import ReadOnlyAdmin
from resman.admin.history import JobPartAdmin


@admin.register(Sample)
class SampleAdmin(JobPartAdmin):
    path_to_job = "attempt__job"
    list_display = ("measured_at", "attempt", "cpu_millis", "memory_bytes")
    list_select_related = ("attempt",)


@admin.register(UsageEntry)
class UsageEntryAdmin(ReadOnlyAdmin):
    list_display = ("day", "owner", "queue", "application", "attempts", "live_attempts", "cpu_asked", "cpu_used")
    ordering = ("-day", "-live_attempts", "-pk")
    list_select_related = ("owner", "queue", "application")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return access.visible_usage(request.user)

    @admin.display(description="CPU-hours asked", ordering="cpu_hours_asked")
    def cpu_asked(self, entry: UsageEntry) -> str:
        return f"{entry.cpu_hours_asked:.3f}"

    @admin.display(description="CPU-hours used", ordering="cpu_hours_used")
    def cpu_used(self, entry: UsageEntry) -> str:
        return f"{entry.cpu_hours_used:.3f}"
