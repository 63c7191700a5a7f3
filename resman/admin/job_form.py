"""The form that submits a job."""

from typing import Any

from django import forms
from django.contrib.auth.models import User

from jobs import submission
from jobs.models import Application, Job, Queue
from resman.admin.forms import DomainForm

REFERENCES = ("queue", "application", "parent_job")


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
        )

    def job_request(self) -> submission.JobRequest:
        given: dict[str, Any] = {name: value for name, value in self.cleaned_data.items() if value is not None}
        references = {f"{name}_id": given.pop(name).pk for name in REFERENCES if name in given}
        return submission.parse_request(given | references)

    def check_with_domain(self) -> None:
        submission.resolve(self.owner, self.job_request())
