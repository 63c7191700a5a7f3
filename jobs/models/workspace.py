"""Workspaces, and files on their way between them and the web process."""

from functools import cached_property

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.host import Engine
from jobs.models.job import WORKLOAD
from plugins.values import Workload

TO_REMOVE = Q(remove_requested=True, removed=False)


class Workspace(models.Model):
    """A folder that a job shares with its descendants, a volume of a flow, or a cached download."""

    name = models.CharField(max_length=63, unique=True)  # of the volume, claim or folder
    made_by = models.BigIntegerField(null=True, db_index=True)  # the job whose cleaning removes it
    specification = models.JSONField()  # that job's workload, less its command and variables
    # Set under the admission lock, by whatever first needs the folder. The family then runs there.
    engine = models.ForeignKey(Engine, models.PROTECT, null=True, related_name="workspaces")
    ready = models.BooleanField(default=False)  # the folder exists, and holds what was uploaded before it did
    remove_requested = models.BooleanField(default=False)
    removed = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["engine"], condition=TO_REMOVE, name="workspace_to_remove")]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def workload(self) -> Workload:
        return WORKLOAD.validate_python(self.specification)


class Transfer(models.Model):
    """An upload, a download or a listing, which the web process asks of the engine's supervisor."""

    class Kind(models.TextChoices):
        UPLOAD = "upload"
        DOWNLOAD = "download"
        LIST = "list"

    class State(models.TextChoices):
        RECEIVING = "receiving"
        STAGED = "staged"  # an upload that is kept until the folder exists
        WAITING = "waiting"
        WORKING = "working"
        DONE = "done"
        MISSING = "missing"
        REFUSED = "refused"
        FAILED = "failed"

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="transfers")
    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State)
    path = models.TextField(blank=True)
    size = models.BigIntegerField(null=True)  # the file's bytes, or the most files to list
    moved = models.BigIntegerField(default=0)  # the bytes that the worker has copied
    files = models.JSONField(default=list)  # [[path, size, modified]]
    message = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Now())
    wanted_at = models.DateTimeField(db_default=Now())  # when the client was last known to be there

    class Meta:
        indexes = [models.Index(fields=["id"], condition=Q(state="waiting"), name="transfer_waiting")]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"


class TransferBlock(models.Model):
    transfer = models.ForeignKey(Transfer, models.CASCADE, related_name="blocks", db_index=False)
    offset = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["transfer", "offset"], name="transfer_block_unique")]

    def __str__(self) -> str:
        return f"transfer {self.transfer_id} from byte {self.offset}"
