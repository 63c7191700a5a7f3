"""What a job is made of: steps, attempts, events, logs and outputs. Only the engine writes these."""

from typing import Any, ClassVar

from django.contrib import admin
from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Length
from django.http import HttpRequest

from jobs import access
from jobs.logs import why_missing
from jobs.models import Attempt, Event, LogChunk, Output, Step
from jobs.util.env_values import hide_values
from resman.admin import display
from resman.admin.console.log_text import LOG_LINES
from resman.admin.long_lists import LongListAdmin


class JobPartAdmin(LongListAdmin):
    """Shown to those who may see the job."""

    path_to_job = "job"
    list_select_related: ClassVar[Any] = ("job",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(**{f"{self.path_to_job}__in": access.visible_jobs(request.user)})


@admin.register(Step)
class StepAdmin(JobPartAdmin):
    list_display = ("name", "job", "index")
    fields = ("job", "index", "name", "workload")

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Step:
        step = super().get_object(request, object_id, from_field)
        if not access.sees_env(request.user, step.job):
            step.specification["env"] = hide_values(step.workload.env)
        return step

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
        ("Log", {"fields": ("log", "missing_output")}),
        ("Times", {"fields": ("created_at", "started_at", "stop_requested_at", "finished_at")}),
        ("Place", {"fields": ("engine", "host", "gpu_ids", "endpoints", "claimed_by")}),
        ("Container", {"fields": ("container_name", "container_id", "image_digest", "enforcement", "removed")}),
    )

    def get_fieldsets(self, request: HttpRequest, obj: Attempt | None = None) -> Any:
        shows_log = obj is None or access.can_read_log(request.user, obj.job)
        return [each for each in self.fieldsets if shows_log or each[0] != "Log"]

    @admin.display(description=f"Last {LOG_LINES} lines")
    def log(self, attempt: Attempt) -> str:
        return display.log_tail(attempt)

    def missing_output(self, attempt: Attempt) -> str:
        return f"Yes: {why_missing(attempt.log_missing)}." if attempt.log_missing else "None"


@admin.register(Event)
class EventAdmin(JobPartAdmin):
    list_display = ("created_at", "job", "number", "kind", "replica", "attempt", "message")


@admin.register(LogChunk)
class LogChunkAdmin(JobPartAdmin):
    path_to_job = "attempt__job"
    list_display = fields = ("attempt", "position", "length", "is_in_storage")
    list_select_related = ("attempt",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).defer("data", "spans").annotate(length=Coalesce("size", Length("data")))

    @admin.display(description="Bytes")
    def length(self, chunk: Any) -> int:
        return chunk.length

    @admin.display(description="In storage", boolean=True)
    def is_in_storage(self, chunk: LogChunk) -> bool:
        return chunk.blob_id is not None


@admin.register(Output)
class OutputAdmin(JobPartAdmin):
    list_display = ("path", "job", "attempt", "state", "files", "size")
    fields = (*list_display, "problem", "created_at")
    list_select_related = ("job", "attempt")
