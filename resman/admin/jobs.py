"""Jobs: submitted, read, changed, cancelled and cleaned."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.defaultfilters import truncatechars
from django.utils.html import format_html

from jobs import access, notifications, submission
from jobs.models import Job
from jobs.scheduling.pending_reasons import pending_reasons
from resman.admin import display
from resman.admin.base import CurrentOnlyFilter, OwnerFilter
from resman.admin.console.job_actions import JobActions
from resman.admin.console.job_filter import ODataFilter
from resman.admin.console.job_views import JobViews
from resman.admin.forms import FORM_FIELDS
from resman.admin.job_form import FIELDSETS, JobForm
from resman.admin.long_lists import LongListAdmin

REASON_LENGTH = 120


@admin.register(Job)
class JobAdmin(JobViews, JobActions, LongListAdmin):
    form = JobForm
    formfield_overrides = FORM_FIELDS
    add_form_template = "admin/resman/submit_job.html"
    change_list_template = "admin/resman/job_list.html"
    list_display = ("id", "name", "progress", "owner", "queue", "application", "created_at")
    list_display_links = ("id", "name")
    list_select_related = ("owner", "queue", "application")
    list_filter = (
        ODataFilter,
        "status",
        ("queue", CurrentOnlyFilter),
        "reason_code",
        "cleaned",
        ("owner", OwnerFilter),
    )
    search_fields = ("name", "id__exact", "internal_id__exact")
    search_help_text = "By name, id or internal id."

    def has_add_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return access.listed_jobs(request.user)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page = super().get_changelist_instance(request)
        reasons = pending_reasons(page.result_list, request.user)
        page.title = "Jobs"
        for job in page.result_list:
            job.pending_reason = reasons.get(job.pk)
        return page

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return FIELDSETS

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)  # a new class for each request
        form.owner = request.user
        return form

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Job:
        job = submission.submit(form.owner, form.job_request())
        for warning in notifications.warnings([job]):
            self.message_user(request, warning, messages.WARNING)
        return job

    def save_model(self, request: HttpRequest, obj: Job, form: Any, change: bool) -> None:
        """Submission has stored it."""

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        """Submission has stored its steps."""

    @admin.display(description="Status", ordering="status")
    def progress(self, job: Any) -> str:
        reason = truncatechars(job.failed_reason or job.pending_reason or "", REASON_LENGTH)
        return format_html('{}<div class="reason">{}</div>', display.badge(job), reason)
