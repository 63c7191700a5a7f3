"""Workers, what they have found, and what is held there. Only the engine writes these."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from jobs import access
from jobs.catalogue.amounts import Amounts
from jobs.fleet.lost_hosts import forget_engine
from jobs.hosts import liveness
from jobs.models import (
    Allocation,
    Download,
    Engine,
    GpuLease,
    Installation,
    Job,
    Lease,
    Transfer,
    TransferPart,
    UploadEntry,
    Worker,
    WorkingCopy,
    Workspace,
)
from jobs.util.errors import ConflictError
from resman.admin import display
from resman.admin.base import AdministratorsAdmin, ReadOnlyAdmin
from resman.admin.console import charts


@admin.register(Worker)
class WorkerAdmin(AdministratorsAdmin):
    list_display = fields = ("name", "alive", "seen_at", "trouble")
    ordering = ("-seen_at",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).annotate(alive=Exists(liveness.live_workers().filter(pk=OuterRef("pk"))))

    @admin.display(boolean=True)
    def alive(self, worker: Any) -> bool:
        return worker.alive

    @admin.display(description="Problems")
    def trouble(self, worker: Worker) -> str:
        problems = [each for each in (*worker.problems.items(), ("storage", worker.storage_problem)) if each[1]]
        return format_html_join(mark_safe("<br>"), "{}: {}", problems) or "none"


@admin.register(Engine)
class EngineAdmin(AdministratorsAdmin):
    list_display = ("name", "of_plugin", "version", "reached", "seen_at")
    fields = (*list_display, "identity", "places_containers", "scopes")
    list_select_related = ("plugin",)
    actions = ("forget",)

    def has_forget_permission(self, request: HttpRequest) -> bool:
        return access.is_administrator(request.user)

    @admin.action(description="Forget selected engines, as gone for good", permissions=["forget"])
    def forget(self, request: HttpRequest, engines: QuerySet[Engine]) -> None:
        for engine in engines:
            try:
                forget_engine(engine, by=request.user.get_username())
            except ConflictError as error:
                self.message_user(request, str(error), messages.ERROR)
            else:
                self.message_user(request, f"The containers of engine {engine} now count as removed.")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        reached = Exists(liveness.working_engines().filter(pk=OuterRef("pk")))
        return super().get_queryset(request).annotate(reached=reached)

    @admin.display(description="Plugin")
    def of_plugin(self, engine: Engine) -> str:
        return display.link(engine.plugin)

    @admin.display(boolean=True)
    def reached(self, engine: Any) -> bool:
        return engine.reached


def _holder(allocation: Allocation) -> str:
    if allocation.attempt:
        return display.link(allocation.attempt)
    return format_html('<a href="{}">flow {}</a>', display.page_of(Job(pk=allocation.flow_id)), allocation.flow_id)


@admin.register(Allocation)
class AllocationAdmin(ReadOnlyAdmin):
    fields = ("held_by", "queue", "host", "holds")
    list_display = ("__str__", *fields)
    list_select_related = ("attempt", "queue", "host")

    def held_by(self, allocation: Allocation) -> str:
        return _holder(allocation)

    def holds(self, allocation: Allocation) -> str:
        held = Amounts(allocation.cpu_millis or None, allocation.memory_bytes or None, allocation.gpus or None)
        return display.amounts(held, otherwise="nothing")


@admin.register(GpuLease)
class GpuLeaseAdmin(ReadOnlyAdmin):
    list_display = fields = ("gpu_id", "machine", "held_by")
    list_select_related = ("allocation__attempt",)

    def held_by(self, lease: GpuLease) -> str:
        return _holder(lease.allocation)


@admin.register(Lease)
class LeaseAdmin(AdministratorsAdmin):
    list_display = ("duty", "holder", "term", "expires_at")
    ordering = ("duty",)


@admin.register(Workspace)
class WorkspaceAdmin(ReadOnlyAdmin):
    list_display = fields = (
        "name",
        "made_by",
        "engine",
        "ready",
        "uploads",
        "inspection",
        "remove_requested",
        "removed",
    )
    list_select_related = ("engine",)
    list_filter = ("remove_requested", "removed")


@admin.register(Download)
class DownloadAdmin(AdministratorsAdmin):
    list_display = fields = ("source", "workspace", "readable_size", "used_at", "keep")
    list_select_related = ("workspace",)
    ordering = ("-used_at",)

    @admin.display(description="size", ordering="size")
    def readable_size(self, download: Download) -> str:
        return charts.size(download.size)


@admin.register(WorkingCopy)
class WorkingCopyAdmin(ReadOnlyAdmin):
    list_display = fields = ("workspace", "replica", "is_whole")
    list_select_related = ("workspace",)


@admin.register(Transfer)
class TransferAdmin(ReadOnlyAdmin):
    list_display = fields = ("kind", "workspace", "path", "state", "size", "message", "created_at")
    list_select_related = ("workspace",)


@admin.register(TransferPart)
class TransferPartAdmin(ReadOnlyAdmin):
    list_display = fields = ("transfer", "offset")
    list_select_related = ("transfer",)


@admin.register(UploadEntry)
class UploadEntryAdmin(ReadOnlyAdmin):
    list_display = fields = ("transfer", "readable_path", "kind", "size")
    list_select_related = ("transfer",)

    @admin.display(description="path")
    def readable_path(self, entry: UploadEntry) -> str:
        return bytes(entry.path).decode(errors="replace")


admin.site.register(Installation, AdministratorsAdmin)
