"""With `workdir`, each replica of an array works in a copy of the job's inputs, inside the workspace that all share."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs.models import Attempt, WorkingCopy, Workspace
from jobs.models.attempt import LIVE, STORING


def folder_of(replica: int) -> str:
    return f"replicas/{replica}"


def within(path: str) -> str:
    """A path of the workspace, as it is known in the copy that has it."""
    return path.split("/", 2)[2]


def is_whole(workspace_name: str, replica: int) -> bool:
    return WorkingCopy.objects.filter(workspace__name=workspace_name, replica=replica, is_whole=True).exists()


def idle(workspace: Workspace) -> QuerySet[WorkingCopy]:
    """Those whose replicas have ended for good, unless a rerun of the failed ones follows."""
    in_use = Attempt.objects.filter(
        LIVE | STORING | Q(awaits_retry=True), job__workspace=workspace, job__workdir=True, replica=OuterRef("replica")
    )
    return workspace.working_copies.filter(~Exists(in_use))
