"""What the scheduler keeps for itself."""

from django.contrib import admin

from jobs.models import Dependency, Share
from resman.admin.base import CurrentOnlyFilter, ReadOnlyAdmin
from resman.admin.history import JobPartAdmin


@admin.register(Dependency)
class DependencyAdmin(JobPartAdmin):
    list_display = ("job", "prerequisite", "condition")
    list_select_related = ("job", "prerequisite")


@admin.register(Share)
class ShareAdmin(ReadOnlyAdmin):
    list_display = ("queue", "owned_by", "cpu_hours", "gpu_hours", "updated_at")
    list_select_related = ("queue", "owner")
    list_filter = (("queue", CurrentOnlyFilter),)
    fields = (*list_display, "cpu_millis", "memory_bytes", "gpus", "replicas")

    @admin.display(description="Owner", ordering="owner__username")
    def owned_by(self, share: Share) -> str:
        return share.owner.get_username()
