"""The form that submits a job."""

from itertools import chain
from typing import Any

from django import forms
from django.contrib.auth.models import User

from jobs import access, submission
from jobs.models import Application, Job, Queue
from jobs.models.catalogue import NAME_LENGTH
from jobs.submission.job_options import COLUMNS
from jobs.util.builtin_application import ADHOC_NAME, ADHOC_VERSION
from resman.admin import fields
from resman.admin.forms import COMMAND_HELP, DomainForm, image, other_attributes, pull_policy
from resman.admin.params_field import ParamsField

REFERENCES = ("queue", "application")
OPTIONS = ("priority", "depends_on", "after", "parallelism", "on_failure", "retry", "timeout_seconds", "preemptible")
MAIN = ("queue", "application", "image", "command", "arguments", "name")
SIZE = ("resources_requested", "replica_count", "params")
FOLDED: dict[str, tuple[str, ...]] = {
    "Environment and labels": ("env", "secret_env", "labels"),
    "Hosts": ("requirements", "reservation", "spare"),
    "Order and failures": (*OPTIONS, "hold", "notify"),
    "Advanced": (
        "pull_policy",
        "workspace",
        "workdir",
        "outputs",
        "auto_clean",
        "stop_grace_seconds",
        "parent_job",
        "attributes",
    ),
}
# An option that is not named above is put last, with the field that Django makes for its column.
UNPLACED = tuple(name for name, column in COLUMNS.items() if column.name not in chain(MAIN, SIZE, *FOLDED.values()))
FOLDED["Advanced"] += UNPLACED
FIELDSETS = [
    (None, {"fields": MAIN}),
    ("Size", {"fields": SIZE}),
    *((title, {"fields": names, "classes": ("collapse",)}) for title, names in FOLDED.items()),
]


class JobForm(DomainForm):
    field_for = {f"{name}_id": name for name in (*REFERENCES, "parent_job", "reservation")} | {"mounts": "queue"}
    attribute_fields = ("image", "command", "pull_policy")
    owner: User  # set by the page

    queue = forms.ModelChoiceField(Queue.objects.none())
    application = forms.ModelChoiceField(
        Application.objects.current().exclude(name=ADHOC_NAME, version=ADHOC_VERSION).order_by("name", "-pk"),
        required=False,
        empty_label="none: run the image below",
    )
    image = image("It must match the queue's allowed images. Leave it empty to run the application's.")
    command = fields.WordsField("the application's, else the image's", help_text=COMMAND_HELP)
    arguments = fields.WordsField("--epochs 10", help_text="They follow the command.")
    name = forms.CharField(required=False, help_text="The application's or the image's if empty.")
    resources_requested = fields.ResourcesField(
        label="Each replica has", help_text="What is empty comes from the runtime config or the queue."
    )
    replica_count = forms.IntegerField(label="Replicas", initial=1)
    params = ParamsField("lr=0.01,0.1", help_text="For a sweep: one name on each line. Each combination is a replica.")
    env = fields.PairsField(label="Environment")
    secret_env = fields.PairsField(value="a secret's name", label="Environment from secrets")
    labels = fields.PairsField(name="name")
    requirements = fields.RequirementsField(help_text="Such as vram_gb and 80. A number is usually a lower bound.")
    reservation = forms.IntegerField(required=False, help_text="The id of one of yours, to run on its hosts only.")
    spare = forms.BooleanField(required=False, help_text="It uses only spare capacity, and gives way to other jobs.")
    priority = forms.IntegerField(required=False, help_text="Higher goes first. 0 if empty.")
    depends_on = fields.PrerequisitesField(label="Wait until job")
    after = fields.IdsField(help_text="The ids of jobs that must succeed first. It gets their stored outputs.")
    parallelism = forms.IntegerField(required=False, help_text="Leave empty for replicas that start together.")
    retry = fields.RetryField(help_text="Leave all empty for one attempt. With no exit codes, any failure is retried.")
    timeout_seconds = forms.IntegerField(required=False, help_text="Of each attempt. The queue's if empty.")
    hold = forms.BooleanField(required=False, help_text="It waits until it is released.")
    notify = fields.WordsField("end timeout-15m", help_text="When to tell you: end, fail, or before its timeout.")
    pull_policy = pull_policy()
    workspace = forms.BooleanField(required=False, help_text="A folder at $RESMAN_WORKSPACE that outlives the job.")
    outputs = fields.LinesField("out", help_text="Paths in its workspace to store when it ends, one on each line.")
    stop_grace_seconds = forms.IntegerField(required=False, help_text="Between SIGTERM and SIGKILL, when cancelled.")
    parent_job = forms.IntegerField(required=False, help_text="Its id.")
    attributes = other_attributes()

    class Meta:
        model = Job
        fields = ("on_failure", "preemptible", "auto_clean")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in COLUMNS.keys() & self.fields.keys() - self.declared_fields.keys():
            derived: Any = self.fields[name]
            derived.required, derived.empty_value = False, None  # left empty, it has the request's default
            derived.help_text = submission.JobRequest.model_fields[name].description or ""
        choice: Any = self.fields["queue"]
        choice.queryset = access.submittable_queues(self.owner).order_by("name")
        if not self.is_bound and len(choice.queryset) == 1:
            choice.initial = choice.queryset[0]

    def clean(self) -> dict[str, Any]:
        if not (self.errors or any(self.cleaned_data[name] for name in ("application", "image", "attributes"))):
            self.add_error("application", "Choose an application, or name an image.")
        return super().clean()

    def _post_clean(self) -> None:
        """Submission makes the job, so the form's own instance stays empty."""

    def job_request(self) -> submission.JobRequest:
        given = {name: value for name, value in self.cleaned_data.items() if value is not None}
        given["name"] = given["name"] or self._usual_name()
        given["workspace"] = given["workspace"] or None  # unticked, it has its parent's
        given["parent_job_id"] = given.pop("parent_job", None)
        given["reservation_id"] = given.pop("reservation", None)
        references = {f"{name}_id": given.pop(name).pk for name in REFERENCES if name in given}
        return submission.parse_request(given | references)

    def check_with_domain(self) -> None:
        submission.resolve(self.owner, self.job_request())

    def _usual_name(self) -> str:
        if application := self.cleaned_data["application"]:
            return application.name
        named = str(self.cleaned_data["attributes"].get("image", ""))
        return named.rpartition("/")[2][:NAME_LENGTH].strip() or "job"
