"""Schedules and their runs. They are made through the API or the command line."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from jobs import access, schedules
from jobs.models import Schedule, ScheduleRun
from jobs.util.errors import DomainError
from resman.admin import display
from resman.admin.base import ReadOnlyAdmin
from resman.client.filters import all_of, equals
from resman.client.schedules import of_schedule


@admin.register(Schedule)
class ScheduleAdmin(ReadOnlyAdmin):
    list_display = ("name", "owned_by", "cron", "timezone", "state", "next_run_at", "last_run")
    fields = (*list_display, "allow_overlap", "catch_up", "history", "submits", "created_at")
    list_select_related = ("owner",)
    search_fields = ("name",)
    actions = ("pause", "resume", "run_now")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return schedules.with_token_state(access.visible_schedules(request.user)).order_by(*self.ordering)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page = super().get_changelist_instance(request)
        page.title = "Schedules"
        _add_last_runs(list(page.result_list))
        return page

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        found = super().get_object(request, object_id, from_field)
        _add_last_runs([found])
        return found

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Its runs go with it, although no one may delete one alone."""
        return [str(each) for each in objs], {"schedules": len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Schedule) -> None:
        schedules.delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        for schedule in queryset:
            schedules.delete(schedule)

    @admin.action(description="Pause selected schedules")
    def pause(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        self._for_each(request, chosen, "Paused", schedules.pause)

    @admin.action(description="Resume selected schedules")
    def resume(self, request: Any, chosen: QuerySet[Schedule]) -> None:
        self._for_each(request, chosen, "Resumed", lambda it: schedules.resume(request.user, it))

    @admin.action(description="Run selected schedules now")
    def run_now(self, request: HttpRequest, chosen: QuerySet[Schedule]) -> None:
        self._for_each(request, chosen, "Ran", lambda it: schedules.run_now(it, by=request.user.get_username()))

    def _for_each(
        self, request: HttpRequest, chosen: QuerySet[Schedule], done: str, deed: Callable[[Schedule], object]
    ) -> None:
        for schedule in chosen:
            try:
                deed(schedule)
            except DomainError as error:
                self.message_user(request, f"{schedule}: {error}", messages.ERROR)
            else:
                self.message_user(request, f"{done} {schedule}.", messages.SUCCESS)

    @admin.display(description="Owner")
    def owned_by(self, schedule: Schedule) -> str:
        return schedule.owner.get_username()

    def state(self, schedule: Any) -> str:
        if not schedule.has_token:
            return _badge("failed", "no token", schedules.NO_TOKEN)
        return _badge("held", "paused") if schedule.paused else _badge("running", "active")

    def last_run(self, schedule: Any) -> str:
        run, status = schedule.latest
        if run is None:
            return self.get_empty_value_display()
        tone = status or ("failed" if run.outcome == "refused" else "cancelled")
        return format_html("{} {}", _submitted(run), _badge(tone, status or run.outcome, run.message))

    def history(self, schedule: Schedule) -> str:
        condition = all_of(of_schedule(schedule.name), equals("owner", schedule.owner.get_username()))
        of_jobs = urlencode({"filter_exp": condition or ""})
        runs, jobs = reverse("admin:jobs_schedulerun_changelist"), reverse("admin:jobs_job_changelist")
        links = '<a href="{}?schedule__id__exact={}">Runs</a>, <a href="{}?{}">jobs</a>'
        return format_html(links, runs, schedule.pk, jobs, of_jobs)

    def submits(self, schedule: Schedule) -> str:
        return display.preformatted(display.indented(schedule.job or schedule.pipeline))


@admin.register(ScheduleRun)
class ScheduleRunAdmin(ReadOnlyAdmin):
    list_display = fields = ("id", "schedule", "due_at", "outcome", "submitted", "message", "created_at")
    list_select_related = ("schedule",)
    list_filter = ("outcome",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(schedule__in=access.visible_schedules(request.user))

    def submitted(self, run: ScheduleRun) -> str:
        return _submitted(run) or self.get_empty_value_display()


def _add_last_runs(found: list[Any]) -> None:
    runs = schedules.last_runs(found)
    statuses = schedules.statuses(runs.values())
    for schedule in found:
        run = runs.get(schedule.pk)
        schedule.latest = run, run and statuses[run.pk]


def _submitted(run: ScheduleRun) -> str:
    kind, pk = ("job", run.job_id) if run.job_id else ("pipeline", run.pipeline_id)
    if pk is None:
        return ""
    return format_html('<a href="{}">{} {}</a>', reverse(f"admin:jobs_{kind}_change", args=[pk]), kind, pk)


def _badge(tone: str, word: str, reason: str = "") -> str:
    return format_html('<span class="badge {}">{}</span><div class="reason">{}</div>', tone, word, reason)
