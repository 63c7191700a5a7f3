"""The paths that a job names as its outputs."""

import re
from itertools import combinations
from posixpath import basename
from typing import Annotated

from pydantic import AfterValidator, Field

from jobs.models import Job
from jobs.util.limits import MAX_REPLICAS
from jobs.workspaces.files import check_path
from jobs.workspaces.working_copies import folder_of

MAX_PATHS = 32
REPLICA = "{replica}"


def for_replica(named: str, replica: int) -> str:
    return named.replace(REPLICA, str(replica))


def in_working_copy(named: str, replica: int) -> tuple[str, str]:
    """The path that it is stored as, and where it lies in the workspace."""
    own = for_replica(named, replica)
    return own if REPLICA in named else f"{named}/{replica}", f"{folder_of(replica)}/{own}"


def working_copy_fault(paths: list[str]) -> str:
    """A path that only just fits is too long once it has a replica's folder."""
    try:
        for named in paths:
            stored, source = in_working_copy(named, MAX_REPLICAS)
            check_path(source)
            check_path(f"{stored}/{basename(source)}")
    except ValueError as error:
        return str(error)
    return ""


def is_shared(named: str, replica_count: int) -> bool:
    """Whether several replicas have the same file or folder under this name."""
    return replica_count > 1 and REPLICA not in named


def shared_by_replicas(job: Job) -> list[str]:
    return [] if job.has_working_copies else [named for named in job.outputs if is_shared(named, job.replica_count)]


def _checked(named: str) -> str:
    named = named.removeprefix("./").removesuffix("/")
    if named in ("", "."):
        raise ValueError("Name a file or a folder in the workspace, such as out, and not the whole workspace")
    if any(part.count(REPLICA) > 1 for part in named.split("/")):
        raise ValueError(f"The name of a file or folder may have {REPLICA} only once")
    check_path(for_replica(named, MAX_REPLICAS))
    return named


def _apart(paths: list[str]) -> list[str]:
    """So that each stored file belongs to one output."""
    paths = list(dict.fromkeys(paths))
    for first, second in combinations(paths, 2):
        if all(map(_may_be_equal, first.split("/"), second.split("/"))):
            raise ValueError(f"{first!r} and {second!r} overlap: name only one of them")
    return paths


def _may_be_equal(first: str, second: str) -> bool:
    """Two parts of paths, for any replicas."""
    return first == second or _stands_for(first, second) or _stands_for(second, first)


def _stands_for(named: str, part: str) -> bool:
    pattern = "(?:0|[1-9][0-9]{0,5})".join(map(re.escape, named.split(REPLICA)))
    return bool(re.fullmatch(pattern, for_replica(part, 1)))


OutputPaths = Annotated[
    list[Annotated[str, AfterValidator(_checked)]], Field(max_length=MAX_PATHS), AfterValidator(_apart)
]
