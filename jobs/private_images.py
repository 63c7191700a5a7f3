"""Keeps an image that one user's login fetched from serving the next out of an engine's cache.

A runtime cannot be relied on to delete it, so whoever names it must get the registry's consent, by a pull.
"""

import re
from dataclasses import replace

from jobs import sql
from jobs.catalogue.images import Image
from jobs.models import PrivateImage
from plugins.values import DOCKER_HUB, PullPolicy, Workload, registry_key

IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]+")  # Docker takes any start of an id for the image that has it
IS_PRIVATE = "SELECT 1 FROM jobs_privateimage WHERE repository = %(repository)s LIMIT 1"


def mark(image: str, owner_id: int) -> int | None:
    """Call it before the pull. Return the id of the mark if it is new."""
    row, is_new = PrivateImage.objects.get_or_create(repository=_repository(image), owner_id=owner_id)
    return row.pk if is_new else None


def unmark(mark_id: int) -> None:
    """The registry gave nothing."""
    PrivateImage.objects.filter(pk=mark_id).delete()


def guarded(workload: Workload) -> Workload:
    """For a workload whose image a submitter chose."""
    if workload.image is None or workload.pull_policy == PullPolicy.ALWAYS or not _may_be_private(workload.image):
        return workload
    return replace(workload, pull_policy=PullPolicy.ALWAYS)


def _may_be_private(image: str) -> bool:
    if IMAGE_ID.fullmatch(image):
        return PrivateImage.objects.exists()
    return bool(sql.run(IS_PRIVATE, repository=_repository(image)))


def _repository(reference: str) -> str:
    """The same for all spellings, tags and digests."""
    image = Image.parse(reference)
    registry, path = registry_key(image.registry), image.name.removeprefix(f"{image.registry}/")
    return f"{registry}/{path.removeprefix('library/') if registry == DOCKER_HUB else path}"
