"""Workspaces, and files on their way between them and the web process."""

from collections.abc import Sequence
from functools import cached_property

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from jobs.models.blob import Blob
from jobs.models.catalogue import Queue
from jobs.models.fileset import WorkspaceInput
from jobs.models.host import Engine
from jobs.models.job import WORKLOAD
from plugins.values import Workload

TO_REMOVE = Q(remove_requested=True, removed=False)
TO_INSPECT = Q(inspection="requested", remove_requested=False)
UNDER_WAY = Q(state__in=["waiting", "working"])


class Workspace(models.Model):
    """A folder that a job shares with its descendants, a volume of a flow, or a cached download."""

    class Uploads(models.TextChoices):
        """What a whole rerun can have of the files that were uploaded to it."""

        NONE = "none"
        KEPT = "kept"
        TOO_LARGE = "too_large"
        UNKNOWN = "unknown"  # it was made by a version that kept no record

    class Inspection(models.TextChoices):
        """Retention's look at whether it is empty. One that is, is removed."""

        NONE = "none"
        REQUESTED = "requested"
        NOT_EMPTY = "not_empty"

    name = models.CharField(max_length=63, unique=True)  # of the volume, claim or folder
    made_by = models.BigIntegerField(null=True, db_index=True)  # the job whose cleaning removes it
    specification = models.JSONField()  # that job's workload, less its command and variables
    # Those of its first job, to which no job that comes to share it adds a reader. Null for a volume or a download.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+", db_index=False)
    queue = models.ForeignKey(Queue, models.PROTECT, null=True, related_name="+", db_index=False)
    private = models.BooleanField(default=True, db_default=True)
    # Set under the admission lock, by whatever first needs the folder. The family then runs there.
    engine = models.ForeignKey(Engine, models.PROTECT, null=True, related_name="workspaces")
    ready = models.BooleanField(default=False)  # the folder exists, and holds what was uploaded before it did
    # It is yet to get those of the jobs in its maker's `after`. With working copies, each new copy is.
    awaits_outputs = models.BooleanField(default=False, db_default=False)
    remove_requested = models.BooleanField(default=False)
    removed = models.BooleanField(default=False)
    uploads = models.CharField(max_length=16, choices=Uploads, default=Uploads.NONE, db_default=Uploads.UNKNOWN)
    inspection = models.CharField(
        max_length=16, choices=Inspection, default=Inspection.NONE, db_default=Inspection.NONE
    )

    unsaved_inputs: Sequence[WorkspaceInput] = ()  # of one that is not saved either

    class Meta:
        indexes = [
            models.Index(fields=["engine"], condition=TO_REMOVE, name="workspace_to_remove"),
            models.Index(fields=["engine"], condition=TO_INSPECT, name="workspace_to_inspect"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_gone(self) -> bool:
        return self.remove_requested or self.removed

    @cached_property
    def workload(self) -> Workload:
        return WORKLOAD.validate_python(self.specification)


class WorkingCopy(models.Model):
    """The folder in which one replica of an array works, once it has been filled with the workspace's inputs."""

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="working_copies", db_index=False)
    replica = models.PositiveIntegerField()
    is_whole = models.BooleanField()  # or else it has been trimmed to what its replica wrote

    class Meta:
        verbose_name_plural = "working copies"
        constraints = [models.UniqueConstraint(fields=["workspace", "replica"], name="working_copy_unique")]

    def __str__(self) -> str:
        return f"replica {self.replica} in workspace {self.workspace_id}"


class Transfer(models.Model):
    """An upload, a download or a listing, which the web process asks of the engine's supervisor."""

    class Kind(models.TextChoices):
        UPLOAD = "upload"
        DOWNLOAD = "download"
        LIST = "list"  # the regular files at any depth
        LIST_FOLDER = "list_folder"

    class State(models.TextChoices):
        RECEIVING = "receiving"
        STAGED = "staged"  # an upload that is kept until the folder exists
        WAITING = "waiting"
        WORKING = "working"  # an upload stays so until it is wholly in the folder, whatever stops a worker
        DONE = "done"
        KEPT = "kept"  # an upload that is done, and stays for reruns
        MISSING = "missing"
        REFUSED = "refused"
        FAILED = "failed"

    # Null once it is discarded, for as long as a rerun's upload still needs its parts.
    workspace = models.ForeignKey(Workspace, models.CASCADE, null=True, related_name="transfers")
    copy_of = models.ForeignKey("self", models.PROTECT, null=True, related_name="copies")  # which has the parts
    # Whose limits apply: the job's owner for an upload with parts of its own, and the reader for anything else.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    # Of an upload through a job that has other viewers than the workspace: a rerun's copy is for its owner alone.
    private = models.BooleanField(default=False, db_default=False)
    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State)
    is_archive = models.BooleanField(default=False, db_default=False)  # a tar, rather than one file's bytes
    path = models.TextField(blank=True)
    options = models.JSONField(default=dict, db_default={})  # a download's range, or a listing's page
    sequence = models.BigIntegerField(default=0, db_default=0)  # uploads take effect in this order, then by id
    size = models.BigIntegerField(null=True)  # the bytes of an upload, or of the whole file that is downloaded
    moved = models.BigIntegerField(default=0)  # the bytes that the worker has copied
    files = models.JSONField(default=list)  # what a listing found
    message = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Now())
    wanted_at = models.DateTimeField(db_default=Now())  # when the client was last known to be there

    class Meta:
        indexes = [models.Index(fields=["id"], condition=UNDER_WAY, name="transfer_under_way")]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"

    @property
    def content_id(self) -> int:
        """The transfer whose parts are this one's content."""
        return self.copy_of_id or self.pk


class TransferPart(models.Model):
    """A stretch of an upload as it was sent, or of a download that its client has not read yet."""

    transfer = models.ForeignKey(Transfer, models.CASCADE, related_name="parts", db_index=False)
    offset = models.BigIntegerField()
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["transfer", "offset"], name="transfer_part_unique")]

    def __str__(self) -> str:
        return f"transfer {self.transfer_id} from byte {self.offset}"


class UploadEntry(models.Model):
    """A file, folder or link of an upload, until a later upload replaces it."""

    transfer = models.ForeignKey(Transfer, models.CASCADE, related_name="entries", db_index=False)
    path = models.BinaryField()  # an archive's names need not be UTF-8
    kind = models.CharField(max_length=16)  # a `plugins.archives.Kind`
    is_implied = models.BooleanField(default=False)  # a folder that the upload names only as another entry's parent
    size = models.BigIntegerField(default=0)
    mode = models.SmallIntegerField()
    modified = models.BigIntegerField()  # seconds since 1970
    target = models.BinaryField(default=b"")
    offset = models.BigIntegerField(default=0)  # where a file's content begins in the upload

    class Meta:
        verbose_name_plural = "upload entries"
        indexes = [models.Index(fields=["transfer", "id"], name="upload_entry_in_order")]

    def __str__(self) -> str:
        return f"entry {self.pk} of transfer {self.transfer_id}"
