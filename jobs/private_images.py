"""Keeps an image that one user's login fetched from serving the next out of an engine's cache.

A runtime cannot be relied on to delete it, so whoever names it must get the registry's consent, by a pull.
"""

import re
from dataclasses import replace

from jobs import sql
from jobs.models import PrivateImage
from plugins.image_names import repository_of
from plugins.values import PullPolicy, Workload

IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]+")  # Docker takes any start of an id for the image that has it
IS_PRIVATE = "SELECT 1 FROM jobs_privateimage WHERE repository = %(repository)s LIMIT 1"


def mark(image: str, owner_id: int) -> int | None:
    """Call it before the pull. Return the id of the mark if it is new."""
    row, is_new = PrivateImage.objects.get_or_create(repository=repository_of(image), owner_id=owner_id)
    return row.pk if is_new else None


def unmark(mark_id: int) -> None:
    """The registry gave nothing."""
    PrivateImage.objects.filter(pk=mark_id).delete()


def guarded(workload: Workload) -> Workload:
    """For a workload whose image a submitter chose."""
    pulled = replace(workload, pull_policy=PullPolicy.ALWAYS, prefers_local_build=False)
    return pulled if workload.image and workload != pulled and _may_be_private(workload.image) else workload


def _may_be_private(image: str) -> bool:
    if IMAGE_ID.fullmatch(image):
        return PrivateImage.objects.exists()
    return bool(sql.run(IS_PRIVATE, repository=repository_of(image)))
