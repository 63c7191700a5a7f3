"""Runner pools and their runners. A pool is for whoever may manage its store."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from jobs import access
from jobs.models import Application, Runner, RunnerPool
from jobs.rollouts.pools import defining, scaler
from resman.admin.base import ReadOnlyAdmin
from resman.admin.fields import WordsField
from resman.admin.forms import json_field
from resman.admin.metrics import DraftForm, EditedAdmin

SIZE = ("minimum_runners", "maximum_runners", "rollouts_per_runner", "idle_seconds")
PROGRESS = ("owned_by", "runners", "paused_until", "error")


class RunnerPoolForm(DraftForm):
    field_for = {"queue_id": "queue", "application_id": "application"}

    arguments = WordsField("--concurrency 4")

    def check_with_domain(self) -> None:
        defining.validate(self.caller, self.draft())


@admin.register(RunnerPool)
class RunnerPoolAdmin(EditedAdmin):
    form = RunnerPoolForm
    list_display = ("store", "queue", "application", "minimum_runners", "maximum_runners", *PROGRESS)
    list_select_related = ("store", "queue", "application", "owner")
    search_fields = ("store__name",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        pools = super().get_queryset(request).filter(store__in=access.managed_stores(request.user))
        return pools.annotate(runner_count=Count("store__runners"))

    # Whoever sees a pool may change it.
    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_active

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("store", "queue", "application", "arguments", "env", *SIZE, *(PROGRESS if obj else ()))

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("store", *PROGRESS) if obj else ()

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        offered: dict[str, QuerySet] = {
            "store": access.managed_stores(request.user).filter(pool=None),
            "queue": access.submittable_queues(request.user),
            "application": Application.objects.current(),
        }
        if db_field.name in offered:
            return forms.ModelChoiceField(offered[db_field.name].order_by("name"))
        if db_field.name == "env":
            return json_field(db_field)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    @admin.display(description="Owner")
    def owned_by(self, pool: RunnerPool) -> str:
        return pool.owner.get_username()

    def runners(self, pool: Any) -> str:
        runners = reverse("admin:jobs_runner_changelist")
        return format_html('<a href="{}?store__id__exact={}">{}</a>', runners, pool.store_id, pool.runner_count)

    def paused_until(self, pool: RunnerPool) -> Any:
        return scaler.paused_until(pool) or self.get_empty_value_display()

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        defining.save(request.user, obj)

    def delete_model(self, request: Any, obj: Any) -> None:
        defining.delete(request.user, obj.store)


@admin.register(Runner)
class RunnerAdmin(ReadOnlyAdmin):
    list_display = fields = ("job", "store", "status")
    list_select_related = ("job", "store")
    search_fields = ("store__name",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        seen = {"store__in": access.visible_stores(request.user), "job__in": access.visible_jobs(request.user)}
        return super().get_queryset(request).filter(**seen)

    def status(self, runner: Runner) -> str:
        return f"{runner.job.status}, retiring" if runner.retiring else runner.job.status
