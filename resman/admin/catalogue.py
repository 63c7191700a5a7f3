"""Plugins, queues, applications and runtime configs. Every write goes through `jobs.catalogue`."""

from copy import copy
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.forms.models import construct_instance
from django.http import HttpRequest
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters

from jobs import access, catalogue, control
from jobs.catalogue.amounts import Amounts
from jobs.errors import ConflictError
from jobs.models import Application, Plugin, Queue, QueueState, RuntimeConfig
from resman.admin import display
from resman.admin.base import CurrentOnlyFilter, ReadOnlyAdmin
from resman.admin.forms import FORM_FIELDS, DomainForm


class RecordForm(DomainForm):
    def check_with_domain(self) -> None:
        # On a copy: normalising drops what saving has still to warn of.
        catalogue.validate(construct_instance(self, copy(self.instance)))


class CatalogueAdmin(ReadOnlyAdmin):
    form = RecordForm
    formfield_overrides = FORM_FIELDS
    ordering: ClassVar[Any] = ("name",)
    search_fields: ClassVar[Any] = ("name",)
    delete_confirmation_template = "admin/resman/delete_record.html"
    delete_selected_confirmation_template = "admin/resman/delete_records.html"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return access.is_administrator(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.is_administrator(request.user)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(deleted_at=None)

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        current = db_field.related_model.objects.current().order_by("name", "pk")
        return super().formfield_for_foreignkey(db_field, request, queryset=current, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        for warning in catalogue.save(obj):
            self.message_user(request, warning, messages.WARNING)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> tuple[Any, Any, set[str], list[str]]:
        """What would go, and what stands in the way. Django would count every past job as in the way."""
        going: list[Any] = []
        refusals = []
        for record in objs:
            going.append(str(record))
            if isinstance(record, Queue | Application):
                configs = record.runtime_configs.filter(deleted_at=None).select_related("queue", "application")
                going += [[f"Runtime config: {config}" for config in configs]] if configs else []
            try:
                catalogue.check_deletable(record)
            except ConflictError as error:
                refusals.append(str(error))
        return going, {self.opts.verbose_name_plural: len(objs)}, set(), refusals

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        catalogue.delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet) -> None:
        for record in queryset:
            catalogue.delete(record)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().delete_view(request, *args, **kwargs)
        except ConflictError as error:
            return self.refuse(request, error)

    def response_action(self, request: HttpRequest, queryset: QuerySet) -> Any:
        try:
            with transaction.atomic():
                return super().response_action(request, queryset)
        except ConflictError as error:
            return self.refuse(request, error)


def _plugin_choices() -> list[tuple[str, str]]:
    return [("", "---------"), *((f"{module}.{name}",) * 2 for module, name in catalogue.installed_plugins())]


class PluginForm(RecordForm):
    field_for = {"module_name": "plugin_class", "class_name": "plugin_class"}

    plugin_class = forms.ChoiceField(label="Class", choices=_plugin_choices)

    class Meta:
        help_texts = {
            "attributes": "Credentials among them are stored encrypted, and are not shown again. "
            "Leave one out to keep it; set it to null to remove it."
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["plugin_class"] = f"{self.instance.module_name}.{self.instance.class_name}"

    def check_with_domain(self) -> None:
        self.instance.module_name, _, self.instance.class_name = self.cleaned_data["plugin_class"].rpartition(".")
        super().check_with_domain()


@admin.register(Plugin)
class PluginAdmin(CatalogueAdmin):
    form = PluginForm
    list_display = ("name", "class_name", "module_name", "has_credentials", "updated_at")
    readonly_fields = ("has_credentials",)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        class_fields = ["plugin_class"] if self.has_change_permission(request) else ["module_name", "class_name"]
        return ["name", *class_fields, "attributes", *(["has_credentials"] if obj else [])]

    @method_decorator(sensitive_post_parameters("attributes"))
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return super().changeform_view(request, *args, **kwargs)

    @admin.display(description="Stored credentials")
    def has_credentials(self, plugin: Plugin) -> str:
        return "yes" if plugin.encrypted_credentials else "none"


class QueueForm(RecordForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if backfill := self.fields.get("backfill_seconds"):
            backfill.required = False

    def clean_backfill_seconds(self) -> int:
        seconds = self.cleaned_data["backfill_seconds"]
        return Queue().backfill_seconds if seconds is None else seconds


@admin.register(Queue)
class QueueAdmin(CatalogueAdmin):
    form = QueueForm
    actions = ("pause", "drain", "resume")
    readonly_fields = ("state",)  # so that saving a page that was opened before a pause does not end the pause
    list_display = ("name", "id", "state", "plugin", "per_replica", "in_total", "live_replicas")
    list_select_related = ("plugin",)
    list_filter = (("plugin", CurrentOnlyFilter),)
    fieldsets = (
        (None, {"fields": ("name", "description", "plugin", "state")}),
        (
            "Limits",
            {
                "fields": (
                    "default_resources",
                    "maximum_resources",
                    "maximum_allowed_resources",
                    "maximum_allowed_worker_instances",
                    "maximum_resources_per_owner",
                    "maximum_worker_instances_per_owner",
                    "monthly_budget",
                    "monthly_budget_per_owner",
                )
            },
        ),
        ("Order", {"fields": ("maximum_priority", "backfill_seconds", "preemption")}),
        ("Timeouts", {"fields": ("default_timeout_seconds", "maximum_timeout_seconds")}),
        ("Containers", {"fields": ("working_dir", "env", "attributes", "storages")}),
    )

    @admin.action(description="Pause selected queues", permissions=["change"])
    def pause(self, request: HttpRequest, queues: QuerySet[Queue]) -> None:
        self._switch(request, queues, QueueState.PAUSED)

    @admin.action(description="Drain selected queues", permissions=["change"])
    def drain(self, request: HttpRequest, queues: QuerySet[Queue]) -> None:
        self._switch(request, queues, QueueState.DRAINING)

    @admin.action(description="Resume selected queues", permissions=["change"])
    def resume(self, request: HttpRequest, queues: QuerySet[Queue]) -> None:
        self._switch(request, queues, QueueState.OPEN)

    def _switch(self, request: HttpRequest, queues: QuerySet[Queue], state: QueueState) -> None:
        control.set_queue_state([queue.pk for queue in queues], state)
        for queue in queues:
            self.log_change(request, queue, f"Now {state}.")
        self.message_user(request, f"Now {state}: {', '.join(map(str, queues))}.", messages.SUCCESS)

    @admin.display(description="Most per replica")
    def per_replica(self, queue: Queue) -> str:
        return display.amounts(Amounts.of(queue.maximum_resources))

    @admin.display(description="Most in total")
    def in_total(self, queue: Queue) -> str:
        return display.amounts(Amounts.of(queue.maximum_allowed_resources))

    @admin.display(description="Most live replicas")
    def live_replicas(self, queue: Queue) -> str:
        cap = queue.maximum_allowed_worker_instances
        return {-1: "no limit", 0: "0 (paused)"}.get(cap, str(cap))


@admin.register(Application)
class ApplicationAdmin(CatalogueAdmin):
    list_display = ("name", "version", "id", "application_type", "parent")
    list_select_related = ("parent",)
    ordering = ("name", "-pk")
    search_fields = ("name", "version")
    autocomplete_fields = ("parent",)


@admin.register(RuntimeConfig)
class RuntimeConfigAdmin(CatalogueAdmin):
    list_display = ("application", "queue", "image", "resources")
    list_select_related = ("application", "queue")
    list_filter = (("queue", CurrentOnlyFilter),)
    ordering = ("application__name", "queue__name")
    search_fields = ("application__name", "queue__name")
    autocomplete_fields = ("application",)
    fields = ("application", "queue", "attributes", "default_resources", "env", "service_port")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """The pair is its identity. Changing it would be a deletion that no rule had checked."""
        return ("application", "queue") if obj else ()

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        example = 'For example {"image": "busybox:1.37", "command": ["echo", "hello"]}'
        return super().get_form(request, obj, change, help_texts={"attributes": example}, **kwargs)

    def image(self, config: RuntimeConfig) -> str | None:
        return (config.attributes or {}).get("image")

    @admin.display(description="Default resources")
    def resources(self, config: RuntimeConfig) -> str:
        return display.amounts(Amounts.of(config.default_resources), otherwise="the queue's")
