"""The logistics that flows still owe."""

from django.contrib import admin

from jobs.models import Errand
from resman.admin.history import JobPartAdmin


@admin.register(Errand)
class ErrandAdmin(JobPartAdmin):
    path_to_job = "flow__job"
    list_display = fields = ("flow", "kind", "tries", "due_at")
    list_select_related = ("flow",)
