"""Keeps an image that one login fetched from serving others out of an engine's cache.

A runtime cannot be relied on to delete it, so whoever runs it must get the registry's consent, by a pull.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from jobs import sql
from jobs.models import PrivateImage, RequiredKind, RequiredResource, Secret
from jobs.secrets.references import Reference
from plugins.image_names import registry_of, repository_of
from plugins.values import PullPolicy, Workload, registry_key

IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]+")  # Docker takes any start of an id for the image that has it
IS_PRIVATE = "SELECT 1 FROM jobs_privateimage WHERE repository = %(repository)s AND (pulled OR %(any)s) LIMIT 1"


def is_from(image: str | None, server: str) -> bool:
    return image is not None and registry_key(registry_of(image)) == registry_key(server)


def uses_login(workload: Workload) -> bool:
    return workload.registry_login is not None and is_from(workload.image, workload.registry_login.server)


def mark(image: str, owner_id: int | None) -> int | None:
    """Call it before the pull, with no owner for a queue's. Return the id of the mark if it is new."""
    row, is_new = PrivateImage.objects.get_or_create(repository=repository_of(image), owner_id=owner_id)
    return row.pk if is_new else None


def confirm(image: str, owner_id: int | None) -> None:
    """The registry gave it. The mark is made again if a pull that failed meanwhile has taken it away."""
    PrivateImage.objects.update_or_create(repository=repository_of(image), owner_id=owner_id, defaults={"pulled": True})


def unmark(mark_id: int) -> None:
    """The registry gave nothing, and a wrong login must not make everyone pull the image."""
    PrivateImage.objects.filter(pk=mark_id, pulled=False).delete()


def guarded(
    workload: Workload, queue_id: int | None = None, *, is_configured: bool = False, secrets: Sequence[Reference] = ()
) -> Workload:
    """`is_configured` says that a runtime config chose the image, and not a submitter."""
    pulled = replace(workload, pull_policy=PullPolicy.ALWAYS, prefers_local_build=False)
    if not (image := workload.image) or workload == pulled or not _may_be_private(image, is_configured):
        return workload
    is_provided = _is_required(image, queue_id) or (is_configured and _has_configured_login(image, secrets))
    return workload if is_provided else pulled


def _may_be_private(image: str, is_configured: bool) -> bool:
    """Anyone can begin a pull, so one that has not succeeded has no effect on an administrator's choice."""
    if IMAGE_ID.fullmatch(image):
        return not is_configured and PrivateImage.objects.exists()
    return bool(sql.run(IS_PRIVATE, repository=repository_of(image), any=not is_configured))


def _is_required(image: str, queue_id: int | None) -> bool:
    """A queue fetches it with a login for the sake of its own jobs."""
    of_queue = RequiredResource.objects.filter(queue=queue_id, kind=RequiredKind.IMAGE)
    return of_queue.filter(name=image, definition__has_key="username").exists()


def _has_configured_login(image: str, secrets: Sequence[Reference]) -> bool:
    for each in secrets:
        if not each.variable and each.queue_id and not each.must_be_shared:
            server = Secret.objects.filter(queue=each.queue_id, name=each.name).values_list("server", flat=True).first()
            return bool(server and is_from(image, server))
    return False
