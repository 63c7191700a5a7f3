"""The form that submits a job."""

from typing import Any

from django import forms
from django.contrib.auth.models import User

from jobs import submission
from jobs.models import Application, Job, OnFailure, Queue
from resman.admin.forms import DomainForm, JsonBox, JsonField

REFERENCES = ("queue", "application", "parent_job")
OPTIONS = ("priority", "depends_on", "parallelism", "on_failure", "retry", "timeout_seconds", "preemptible")


class JobForm(DomainForm):
    field_for = {f"{name}_id": name for name in REFERENCES}
    owner: User  # set by the page

    queue = forms.ModelChoiceField(Queue.objects.current().order_by("name"))
    application = forms.ModelChoiceField(
        Application.objects.current().order_by("name", "-pk"),
        required=False,
        help_text="Leave empty to name an image in the attributes instead.",
    )
    stop_grace_seconds = forms.IntegerField(required=False, help_text="Between SIGTERM and SIGKILL, when cancelled.")
    priority = forms.IntegerField(required=False, help_text="Higher goes first. 0 if empty.")
    depends_on = JsonField(required=False, widget=JsonBox)
    parallelism = forms.IntegerField(required=False, help_text="Leave empty for replicas that start together.")
    on_failure = forms.TypedChoiceField(required=False, choices=OnFailure.choices, empty_value=None)
    retry = JsonField(required=False, widget=JsonBox)
    timeout_seconds = forms.IntegerField(required=False, help_text="Of each attempt. The queue's if empty.")
    hold = forms.BooleanField(required=False, help_text="It waits until it is released.")

    class Meta:
        model = Job
        fields = (
            "name",
            "queue",
            "application",
            "arguments",
            "replica_count",
            "resources_requested",
            "env",
            "labels",
            "attributes",
            "parent_job",
            "auto_clean",
            "stop_grace_seconds",
            *OPTIONS,
            "hold",
        )

    def job_request(self) -> submission.JobRequest:
        given: dict[str, Any] = {name: value for name, value in self.cleaned_data.items() if value is not None}
        references = {f"{name}_id": given.pop(name).pk for name in REFERENCES if name in given}
        return submission.parse_request(given | references)

    def check_with_domain(self) -> None:
        submission.resolve(self.owner, self.job_request())
