"""The forms of plugins, queues, applications and runtime configs."""

from copy import copy
from typing import Any

from django import forms
from django.forms.models import construct_instance

from jobs import catalogue
from jobs.models import Queue, QueueAccess
from resman.admin import fields
from resman.admin.forms import COMMAND_HELP, DomainForm, image, other_attributes, pull_policy

_LIMITS = ("maximum_allowed_resources", "maximum_resources", "default_resources", "maximum_allowed_worker_instances")
_FOLDED = {
    "Owners and budgets": (
        "maximum_resources_per_owner",
        "maximum_worker_instances_per_owner",
        "monthly_budget",
        "monthly_budget_per_owner",
    ),
    "Order and timeouts": (
        "maximum_priority",
        "backfill_seconds",
        "preemption",
        "default_timeout_seconds",
        "maximum_timeout_seconds",
    ),
    "Sharing and reservations": (
        "cohort",
        "borrowing_limit",
        "lending_limit",
        "spare_utilization_percent",
        "spare_max_timeout_seconds",
        "maximum_reservation_seconds",
    ),
    "Advanced": ("working_dir", "pull_policy", "attributes", "storages"),
}
QUEUE_FIELDSETS: Any = (
    (None, {"fields": ("name", "description", "plugin", "state", "access")}),
    ("Limits", {"fields": _LIMITS, "description": "An empty box sets no limit."}),
    ("Containers", {"fields": ("allowed_images", "env", "secret_env", "mount")}),
    *((title, {"fields": names, "classes": ("collapse",)}) for title, names in _FOLDED.items()),
)
QUEUE_LABELS = {
    "default_resources": "A replica's default",
    "maximum_resources": "Most per replica",
    "maximum_allowed_resources": "Most in total",
    "maximum_allowed_worker_instances": "Most live replicas",
    "maximum_resources_per_owner": "Most per owner",
    "maximum_worker_instances_per_owner": "Most live replicas per owner",
}
QUEUE_HELP = {
    "access": "Open: every user may submit, and each job is private to its owner. "
    "Restricted: only those with a grant may, and they see each other's jobs.",
    "spare_utilization_percent": "How full spare jobs may make its hosts. If empty, it takes no spare jobs.",
    "spare_max_timeout_seconds": "The longest that a spare job may run.",
    "maximum_reservation_seconds": "The longest that a reservation may last. If empty or 0, it takes none.",
}


class RecordForm(DomainForm):
    def check_with_domain(self) -> None:
        # On a copy: normalising drops what saving has still to warn of.
        catalogue.validate(construct_instance(self, copy(self.instance)))


def _plugin_choices() -> list[tuple[str, str]]:
    return [("", "---------"), *((f"{module}.{name}",) * 2 for module, name in catalogue.installed_plugins())]


class PluginForm(RecordForm):
    field_for = {"module_name": "plugin_class", "class_name": "plugin_class"}

    plugin_class = forms.ChoiceField(label="Class", choices=_plugin_choices)
    attributes = fields.JsonField(
        help_text="A JSON object, whose keys depend on the class. With none, Docker uses each worker's own engine. "
        "Credentials among them are stored encrypted, and are not shown again. "
        "Leave one out to keep it; set it to null to remove it."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["plugin_class"] = f"{self.instance.module_name}.{self.instance.class_name}"

    def check_with_domain(self) -> None:
        self.instance.module_name, _, self.instance.class_name = self.cleaned_data["plugin_class"].rpartition(".")
        super().check_with_domain()


class QueueForm(RecordForm):
    attribute_fields = ("allowed_images", "mount", "pull_policy")

    allowed_images = fields.LinesField(
        "busybox:*",
        help_text="The images that a job may name, one glob a line. <code>*</code> allows any. "
        "With none, the queue runs only applications that have a runtime config on it.",
    )
    mount = fields.MountsField(label="Mounts")
    pull_policy = pull_policy()
    attributes = other_attributes()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in QUEUE_LABELS.keys() & self.fields.keys():
            self.fields[name].label = QUEUE_LABELS[name]
        for name in QUEUE_HELP.keys() & self.fields.keys():
            self.fields[name].help_text = QUEUE_HELP[name]
        if backfill := self.fields.get("backfill_seconds"):
            backfill.required = False
        if access := self.fields.get("access"):
            access.required, access.show_hidden_initial = False, True

    def clean_access(self) -> str:
        """Only a choice that differs from what the page showed counts, since a grant may have come since."""
        chosen, shown = self.cleaned_data["access"], self.data.get(self["access"].html_initial_name, QueueAccess.OPEN)
        if chosen and chosen != shown:
            return chosen
        stored = catalogue.locked(Queue.objects.filter(pk=self.instance.pk).first)
        return (stored or self.instance).access

    def clean_backfill_seconds(self) -> int:
        seconds = self.cleaned_data["backfill_seconds"]
        return Queue().backfill_seconds if seconds is None else seconds


class ApplicationForm(RecordForm):
    attribute_fields = ("command",)

    command = fields.WordsField("python train.py", help_text=COMMAND_HELP)
    attributes = other_attributes()


class RuntimeConfigForm(RecordForm):
    attribute_fields = ("image", "command", "mount", "pull_policy")

    image = image()
    command = fields.WordsField("the application's, else the image's", help_text=COMMAND_HELP)
    mount = fields.MountsField(label="Mounts")
    pull_policy = pull_policy()
    attributes = other_attributes()
