"""The form on a job's page that changes it."""

from typing import Any

from django import forms
from django.http import QueryDict

from jobs import access, updates
from jobs.catalogue import schemas
from jobs.models import Job, Queue
from jobs.util.errors import DomainError, InvalidError
from resman.client.changes import parse_timeout

# By field of the form, the field of an update that it sets.
SETS = {
    "timeout": "timeout_seconds",
    "priority": "priority",
    **dict.fromkeys(["cpu", "memory_gb", "nvidia_gpu"], "resources_requested"),
    "queue_id": "queue_id",
    "hold": "hold",
}


class JobUpdateForm(forms.Form):
    """Only what was touched is sent, so a page that has been open for long undoes no one's change."""

    timeout = forms.CharField(widget=forms.TextInput({"placeholder": "8h, or +4h", "size": 10}))
    priority = forms.IntegerField()
    cpu = forms.FloatField(label="CPU cores")
    memory_gb = forms.FloatField(label="GiB of memory")
    nvidia_gpu = forms.IntegerField(label="GPUs")
    queue_id = forms.TypedChoiceField(label="Queue", coerce=int)
    hold = forms.BooleanField(label="On hold")

    def __init__(self, user: Any, job: Job, data: QueryDict | None = None) -> None:
        initial = {"priority": job.priority, "queue_id": job.queue_id, "hold": job.held}
        super().__init__(data, initial=initial | (job.resources_requested or {}), label_suffix="")
        self._user, self._job = user, job
        choice: Any = self.fields["queue_id"]
        queues = access.submittable_queues(user) | Queue.objects.filter(pk=job.queue_id)
        choice.choices = list(queues.order_by("name").values_list("pk", "name"))
        changeable = updates.changeable(job)
        for name, field in list(self.fields.items()):
            field.required, field.show_hidden_initial = False, True
            # What was on the page is read even if the job has moved on, so that it is refused and not dropped.
            if not (self.add_initial_prefix(name) in data if data else SETS[name] in changeable):
                del self.fields[name]

    def clean_timeout(self) -> dict[str, int]:
        try:
            return parse_timeout(text) if (text := self.cleaned_data["timeout"]) else {}
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None

    def submit(self) -> bool:
        """Return whether the job was changed. If not, the form's errors say why."""
        if not self.is_valid():
            return False
        try:
            updates.update(self._user, self._job, schemas.parse(updates.JOB_UPDATE, self._changes()))
        except InvalidError as error:
            for problem in error.problems:
                name = next(
                    (it for it in self.fields if problem.path and str(problem.path[-1]) in (it, SETS[it])), None
                )
                self.add_error(name, problem.message if name else str(problem))
        except DomainError as error:
            self.add_error(None, str(error))
        return not self.errors

    def _changes(self) -> dict[str, Any]:
        touched = {name: self.cleaned_data[name] for name in self.changed_data}
        changes = touched.pop("timeout", {})
        for name, value in touched.items():
            if SETS[name] == "resources_requested":
                changes.setdefault("resources_requested", {})[name] = value
            else:
                changes[name] = 0 if value is None else value
        return changes
