"""Groups, and the roles that they and users have on queues."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.contrib.auth.models import Group, User
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from jobs import access, grants
from jobs.errors import ConflictError
from jobs.models import ControllerScope, Grant
from resman.admin.base import AdministratorsAdmin, CurrentOnlyFilter
from resman.admin.history import JobPartAdmin

admin.site.unregister(Group)  # Django's page is about its permissions, which grant nothing here


class GroupForm(forms.ModelForm):
    members = forms.ModelMultipleChoiceField(
        User.objects.order_by("username"), required=False, widget=FilteredSelectMultiple("users", is_stacked=False)
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["members"] = list(self.instance.user_set.all())


@admin.register(Group)
class GroupAdmin(AdministratorsAdmin):
    form = GroupForm
    fields = ("name", "members")
    list_display = ("name", "size")
    ordering = search_fields = ("name",)
    actions = None

    def has_add_permission(self, request: HttpRequest) -> bool:
        return access.is_administrator(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).annotate(size=Count("user"))

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        form.instance.user_set.set(form.cleaned_data["members"])

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> tuple[Any, Any, set[str], list[str]]:
        try:
            grants.check_group_deletable(objs[0])
        except ConflictError as error:
            return [], {}, set(), [str(error)]
        return [str(objs[0])], {"groups": 1}, set(), []

    def delete_model(self, request: HttpRequest, obj: Group) -> None:
        grants.delete_group(obj)

    @admin.display(description="Members", ordering="size")
    def size(self, group: Any) -> int:
        return group.size


class GrantInline(admin.TabularInline):
    model = Grant
    fields = ("user", "group", "role")
    autocomplete_fields = ("user", "group")
    extra = 0
    verbose_name_plural = "Grants (the first one restricts the queue)"

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    has_add_permission = has_change_permission = has_delete_permission = has_view_permission


@admin.register(Grant)
class GrantAdmin(AdministratorsAdmin):
    """All of them at a glance. They are changed on their queues' pages."""

    list_display = fields = ("queue", "user", "group", "role")
    list_select_related = ("queue", "user", "group")
    list_filter = (("queue", CurrentOnlyFilter), "role")
    search_fields = ("user__username", "group__name")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(queue__deleted_at=None)


@admin.register(ControllerScope)
class ControllerScopeAdmin(JobPartAdmin, AdministratorsAdmin):
    list_display = fields = ("job", "queue_ids")
