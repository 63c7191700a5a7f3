"""What a job is made of: steps, attempts, events and logs. Only the engine writes these."""

from functools import cached_property
from typing import Any, ClassVar

from django.contrib import admin
from django.db.models import QuerySet
from django.db.models.functions import Length
from django.forms import BaseInlineFormSet
from django.http import HttpRequest

from jobs import access
from jobs.models import Attempt, Event, LogChunk, Step
from resman.admin import display
from resman.admin.base import ReadOnlyAdmin

INLINE_ROWS = 50


class FirstRows(BaseInlineFormSet):
    """A job may have thousands. Its page links to the full lists."""

    @cached_property
    def rows(self) -> QuerySet:
        return super().get_queryset()[:INLINE_ROWS]

    def get_queryset(self) -> QuerySet:
        return self.rows


class ReadOnlyInline(admin.TabularInline):
    formset = FirstRows

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class AttemptInline(ReadOnlyInline):
    model = Attempt
    verbose_name_plural = f"Attempts (the newest {INLINE_ROWS})"
    ordering = ("-pk",)
    fields = ("container", "replica", "number", "state", "host", "exit_code", "message", "started_at", "finished_at")
    readonly_fields = ("container",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).select_related("host")

    def container(self, attempt: Attempt) -> str:
        return display.link(attempt)


class EventInline(ReadOnlyInline):
    model = Event
    verbose_name_plural = f"Events (the newest {INLINE_ROWS})"
    ordering = ("-number",)
    fields = ("number", "created_at", "kind", "replica", "attempt", "message")


class JobPartAdmin(ReadOnlyAdmin):
    """Shown to those who may see the job."""

    path_to_job = "job"
    list_select_related: ClassVar[Any] = ("job",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(**{f"{self.path_to_job}__in": access.visible_jobs(request.user)})


@admin.register(Step)
class StepAdmin(JobPartAdmin):
    list_display = ("name", "job", "index")
    fields = ("job", "index", "name", "workload")

    def workload(self, step: Step) -> str:
        return display.preformatted(display.indented(step.specification))


@admin.register(Attempt)
class AttemptAdmin(JobPartAdmin):
    list_display = ("container_name", "job", "replica", "number", "state", "host", "exit_code", "reason_code")
    list_select_related = ("job", "host")
    list_filter = ("state", "reason_code")
    search_fields = ("container_name", "container_id__startswith")
    fieldsets = (
        (None, {"fields": ("job", "step", "replica", "number", "state", "exit_code", "reason_code", "message")}),
        ("Log", {"fields": ("log",)}),
        ("Times", {"fields": ("created_at", "started_at", "stop_requested_at", "finished_at")}),
        ("Place", {"fields": ("engine", "host", "gpu_ids", "endpoints")}),
        ("Container", {"fields": ("container_name", "container_id", "image_digest", "enforcement", "removed")}),
    )

    @admin.display(description=f"Last {display.LOG_LINES} lines")
    def log(self, attempt: Attempt) -> str:
        return display.log_tail(attempt)


@admin.register(Event)
class EventAdmin(JobPartAdmin):
    list_display = ("created_at", "job", "number", "kind", "replica", "attempt", "message")


@admin.register(LogChunk)
class LogChunkAdmin(JobPartAdmin):
    path_to_job = "attempt__job"
    list_display = fields = ("attempt", "position", "size")
    list_select_related = ("attempt",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).defer("data").annotate(size=Length("data"))

    @admin.display(description="Bytes")
    def size(self, chunk: Any) -> int:
        return chunk.size
