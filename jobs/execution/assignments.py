"""An attempt, with all that a runner needs to know of its job."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from django.db.models import Case, Exists, F, FloatField, OuterRef, Q, TextField, When
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast
from django.db.models.lookups import IsNull

from jobs import private_images
from jobs.db.prepared import Prepared, among
from jobs.models import Attempt, Engine, PrivateImage, Runner, Step
from jobs.models.attempt import LIVE, STORING, TO_REMOVE
from jobs.models.job import WORKLOAD, ParamAxis
from jobs.secrets.references import REFERENCES, Reference
from jobs.sweeps import params
from plugins.values import Link, Workload

UNSETTLED = Prepared(Attempt.objects.filter(among("pk", "ids"), LIVE | STORING | TO_REMOVE).order_by("pk"))
_OF_STEP: dict[str, Any] = {  # by field of `Assignment`
    "replica_count": F("job__replica_count"),
    "is_gang": Q(job__parallelism=None),
    "has_workdir": F("job__workdir"),
    "timeout_seconds": Case(
        When(job__is_flow=True, then="operation__timeout_seconds"),
        default="job__timeout_seconds",
        output_field=FloatField(),
    ),
    "controller_name": Case(When(job__is_controller=True, then="job__internal_id")),
    "runner_name": Case(When(Exists(Runner.objects.filter(job=OuterRef("job"))), then="job__internal_id")),
    "is_operation": F("job__is_flow"),
    "runtime_places": Exists(Engine.objects.filter(plugin=OuterRef("job__plugin"), places_containers=True)),
    "pinned_image": F("pinned_image"),
    "owner": Cast("job__owner", TextField()),
    "queue_id": F("job__queue"),
    "names_image": Q(job__is_flow=True) | Q(IsNull(KeyTextTransform("image", "job__attributes"), False)),
    "knows_private_images": Exists(PrivateImage.objects.all()),
    "param_axes": F("job__param_axes"),
    "has_placeholders": F("job__placeholders"),
    "names_command": Q(job__attributes__has_key="command"),
}
STEPS = Prepared(
    Step.objects.filter(among("pk", "ids")).values_list("pk", "specification", "secret_references", *_OF_STEP.values())
)


@dataclass(frozen=True, slots=True)
class Assignment:
    attempt: Attempt
    workload: Workload
    secrets: list[Reference]
    replica_count: int
    is_gang: bool
    timeout_seconds: float | None
    controller_name: str | None  # the job's internal id, if its containers get a token
    runner_name: str | None = None  # the same, if it is a pool's runner
    is_operation: bool = False
    has_workdir: bool = False
    runtime_places: bool = False  # its runtime chooses the host
    pinned_image: str = ""
    owner: str = ""
    queue_id: int | None = None
    names_image: bool = False  # its submitter chose the image
    knows_private_images: bool = False  # any at all, when it was loaded
    param_axes: Sequence[ParamAxis] = ()
    has_placeholders: bool = False
    names_command: bool = False  # otherwise an administrator wrote it, and no submitter's value may go into it
    link: Link | None = None
    hidden: frozenset[str] = frozenset()  # variables to hide, beside those of its secrets
    loaded_at: float = field(default_factory=time.monotonic)

    @property
    def has_working_copies(self) -> bool:
        return self.has_workdir and not self.is_gang

    def guarded(self, begun_by: datetime | None = None) -> Workload:
        """Its workload, made to pull an image that others have pulled with a login."""
        return private_images.guarded(
            self.workload,
            self.queue_id,
            is_configured=not self.names_image,
            secrets=self.secrets,
            owner_id=int(self.owner),
            begun_by=begun_by,
        )


def load_assignments(attempt_ids: Iterable[int]) -> list[Assignment]:
    """Those of the attempts that are still live, storing outputs or to be removed."""
    attempts = UNSETTLED.all(ids=attempt_ids)
    steps = {
        pk: {
            "workload": WORKLOAD.validate_python(specification),
            "secrets": REFERENCES.validate_python(secrets),
            **dict(zip(_OF_STEP, rest, strict=True)),
        }
        for pk, specification, secrets, *rest in STEPS.tuples(ids={attempt.step_id for attempt in attempts})
    }
    return _with_params([Assignment(attempt, **steps[attempt.step_id]) for attempt in attempts])


def _with_params(assignments: list[Assignment]) -> list[Assignment]:
    """One query for each sweep among them."""
    sweeps = defaultdict[int, list[Assignment]](list)
    for each in assignments:
        if each.param_axes and each.attempt.is_live:
            sweeps[each.attempt.job_id].append(each)
    filled = {}
    for job_id, own in sweeps.items():
        values = params.of_replicas(job_id, own[0].param_axes, (each.attempt.replica for each in own))
        for each in own:
            workload = params.with_values(
                each.workload,
                values[each.attempt.replica],
                in_arguments=each.has_placeholders,
                in_command=each.has_placeholders and each.names_command,
            )
            filled[each.attempt.pk] = replace(each, workload=workload)
    return [filled.get(each.attempt.pk, each) for each in assignments]
