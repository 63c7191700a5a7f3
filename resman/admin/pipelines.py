"""Pipelines. They are submitted through the API or the command line."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html

from jobs import access, pipelines
from jobs.models import JobStatus, Pipeline
from resman.admin.base import OwnerFilter, ReadOnlyAdmin
from resman.admin.console.pipeline_card import card_of


@admin.register(Pipeline)
class PipelineAdmin(ReadOnlyAdmin):
    list_display = ("id", "name", "status", "steps_done", "owner", "created_at")
    list_display_links = ("id", "name")
    list_select_related = ("owner",)
    list_filter = (("owner", OwnerFilter),)
    search_fields = ("name", "id__exact")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Pipeline]:
        return access.visible_pipelines(request.user)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page = super().get_changelist_instance(request)
        progress = pipelines.progress_of(list(page.result_list))
        page.title = "Pipelines"
        for pipeline in page.result_list:
            pipeline.progress = progress[pipeline.pk]
        return page

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST":
            return super().change_view(request, object_id, *args, **kwargs)  # which refuses
        pipeline = self.get_object(request, object_id)
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": str(pipeline)}
        return TemplateResponse(
            request, "admin/resman/pipeline.html", {**context, "card": card_of(request.user, pipeline)}
        )

    def status(self, pipeline: Any) -> str:
        return format_html('<span class="badge {0}">{0}</span>', pipeline.progress.status.value)

    @admin.display(description="Steps done")
    def steps_done(self, pipeline: Any) -> str:
        steps = pipeline.progress.steps
        return f"{sum(step.job.status == JobStatus.SUCCEEDED for step in steps)} of {len(steps)}"
