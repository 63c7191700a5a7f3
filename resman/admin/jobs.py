"""Jobs: submitted, read, cancelled and cleaned, but never edited."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import pluralize, truncatechars
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from jobs import access, control, submission
from jobs.catalogue.amounts import Amounts
from jobs.models import AttemptState, Job
from jobs.replicas import count_replicas
from jobs.scheduling.explain import pending_reasons
from resman.admin import display
from resman.admin.base import CurrentOnlyFilter, ReadOnlyAdmin
from resman.admin.forms import FORM_FIELDS
from resman.admin.history import AttemptInline, EventInline
from resman.admin.job_form import OPTIONS, JobForm

JOBS_PER_TRANSACTION = 500
JOBS_NAMED = 20
REASON_LENGTH = 120
PARTS = {"attempt": "job", "event": "job", "step": "job", "job": "parent_job"}  # model: its link to the job


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    form = JobForm
    formfield_overrides = FORM_FIELDS
    raw_id_fields = ("parent_job",)
    change_form_template = "admin/resman/job.html"
    actions = ("cancel", "clean", "release")
    list_display = ("id", "name", "progress", "owner", "queue", "application", "created_at")
    list_display_links = ("id", "name")
    list_select_related = ("owner", "queue", "application")
    list_filter = ("status", ("queue", CurrentOnlyFilter), "reason_code", "cleaned", "owner")
    search_fields = ("name", "id__exact", "internal_id__exact")
    search_help_text = "By name, id or internal id."

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return access.visible_jobs(request.user)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page = super().get_changelist_instance(request)
        reasons = pending_reasons(page.result_list)
        for job in page.result_list:
            job.pending_reason = reasons.get(job.pk)
        return page

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None:
            return [(None, {"fields": JobForm.Meta.fields})]
        state = ("status", "owned_by", "in_queue", "of_application", "replicas", "resources", "cleaning", "parts")
        times = ("created_at", "started_at", "finished_at")
        request_fields = ("arguments", "resources_requested", "env", "labels", "attributes", "parent_job", "auto_clean")
        return [
            (None, {"fields": (*state, times)}),
            ("As submitted", {"fields": (*request_fields, "internal_id"), "classes": ("collapse",)}),
            ("Options", {"fields": (*OPTIONS, "stop_grace_seconds", "held", "rerun_of"), "classes": ("collapse",)}),
            ("Log", {"fields": ("log",)}),
        ]

    def get_inlines(self, request: HttpRequest, obj: Any) -> Any:
        return (AttemptInline, EventInline) if obj else ()

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if job := context["original"]:
            context["pending_reason"] = pending_reasons([job]).get(job.pk)
            context["can_control"] = access.can_control(request.user, job)
        return super().render_change_form(request, context, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # a new class for each request
        form.owner = request.user
        return form

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Job:
        return submission.submit(form.owner, form.job_request())

    def save_model(self, request: HttpRequest, obj: Job, form: Any, change: bool) -> None:
        """Submission has stored it."""

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        """Submission has stored its steps."""

    @admin.action(description="Cancel selected jobs")
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = "Their containers get SIGTERM and then SIGKILL, as do those of their descendants."
        return self._control(request, jobs, "cancel", effect, control.cancel)

    @admin.action(description="Clean selected jobs")
    def clean(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = (
            "They and their descendants are cancelled if live, and their containers are removed, as are the "
            "workspaces that they made, with every file. Logs stay."
        )
        return self._control(request, jobs, "clean", effect, control.clean)

    @admin.action(description="Release selected jobs")
    def release(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        return self._control(request, jobs, "release", "Those on hold may then be admitted.", control.release)

    def _control(
        self, request: HttpRequest, jobs: QuerySet[Job], verb: str, effect: str, act: Callable[[list[int], str], None]
    ) -> HttpResponse | None:
        chosen = list(jobs.select_related(None).only("name", "owner"))
        allowed = [job for job in chosen if access.can_control(request.user, job)]
        count = f"{len(allowed)} job{pluralize(len(allowed))}"
        if allowed and "confirmed" not in request.POST:
            context = {
                **self.admin_site.each_context(request),
                "opts": self.opts,
                "title": f"{verb.capitalize()} {count}?",
                "verb": verb,
                "effect": effect,
                "jobs": allowed[:JOBS_NAMED],
                "more": len(allowed[JOBS_NAMED:]),
            }
            return TemplateResponse(request, "admin/resman/confirm_jobs.html", context)
        for start in range(0, len(allowed), JOBS_PER_TRANSACTION):
            act([job.pk for job in allowed[start : start + JOBS_PER_TRANSACTION]], request.user.get_username())
        if allowed:
            self.message_user(request, f"Asked to {verb} {count}.", messages.SUCCESS)
        if refused := len(chosen) - len(allowed):
            left = f"Left {refused} job{pluralize(refused)} alone: only its owner or an administrator may {verb} a job."
            self.message_user(request, left, messages.ERROR)
        return HttpResponseRedirect(display.page_of(chosen[0])) if chosen and "from_job" in request.POST else None

    @admin.display(description="Status", ordering="status")
    def progress(self, job: Any) -> str:
        reason = truncatechars(job.failed_reason or job.pending_reason or "", REASON_LENGTH)
        return format_html('{}<div class="quiet" style="min-width: 16em">{}</div>', job.get_status_display(), reason)

    @admin.display(description="Owner")
    def owned_by(self, job: Job) -> str:
        return job.owner.get_username()  # not a link, which only administrators could follow

    @admin.display(description="Queue")
    def in_queue(self, job: Job) -> str:
        return display.link(job.queue)

    @admin.display(description="Application")
    def of_application(self, job: Job) -> str:
        return display.link(job.application)

    def replicas(self, job: Job) -> str:
        counts = asdict(count_replicas([job])[job.pk])
        detail = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        return f"{job.replica_count} ({detail})" if detail else str(job.replica_count)

    @admin.display(description="Each replica has")
    def resources(self, job: Job) -> str:
        return display.amounts(Amounts(job.cpu_millis, job.memory_bytes, job.gpus or None))

    @admin.display(description="Cleaned")
    def cleaning(self, job: Job) -> str:
        return "yes" if job.cleaned else "under way" if job.clean_requested else "no"

    @admin.display(description="See all its")
    def parts(self, job: Job) -> str:
        links = [
            (reverse(f"admin:jobs_{model}_changelist"), field, job.pk, "children" if model == "job" else f"{model}s")
            for model, field in PARTS.items()
        ]
        return format_html_join(", ", '<a href="{}?{}={}">{}</a>', links)

    @admin.display(description=f"Last {display.LOG_LINES} lines")
    def log(self, job: Job) -> str:
        """Of the attempt that an operator would open first: the one whose failure is the job's, else the newest."""
        failures = job.attempts.filter(state=AttemptState.FAILED, reason_code=job.reason_code)
        attempt = failures.order_by("finished_at", "pk").first() or job.attempts.order_by("-number", "replica").first()
        if attempt is None:
            return "Nothing has run."
        source = f"replica {attempt.replica}, attempt {attempt.number}"
        return format_html(
            'From <a href="{}">{}</a>:<br>{}', display.page_of(attempt), source, display.log_tail(attempt)
        )
