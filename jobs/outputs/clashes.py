"""Finds a path at which the outputs of two jobs differ, so that neither replaces the other unnoticed."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat

from jobs import filesets
from jobs.filesets import StoredEntry
from jobs.filesets.listings import order
from jobs.models import Job
from jobs.outputs.needed import NeededOutput, entries
from jobs.util.errors import ConflictError
from plugins.archives import Kind
from plugins.workspaces import printable


def check_no_clash(outputs: Sequence[NeededOutput]) -> None:
    """Folders are joined, and equal files count as one. Call it outside transactions. Raises `ConflictError`."""
    for by_source in _overlapping(outputs):
        listings = [zip(entries(its_own), repeat(source)) for source, its_own in by_source.items()]
        last: tuple[StoredEntry, Job] | None = None
        for entry, source in heapq.merge(*listings, key=lambda found: order(found[0].path)):
            if last and _clash(last[0], entry):
                raise ConflictError(
                    f"The outputs of job {last[1]} and job {source} differ at {printable(last[0].path)!r}. "
                    "Give each job a path of its own."
                )
            last = entry, source


def _overlapping(outputs: Sequence[NeededOutput]) -> Iterator[dict[Job, list[NeededOutput]]]:
    """Each path that several jobs have outputs at or below. No other listing need be read."""
    by_top: defaultdict[str, defaultdict[Job, list[NeededOutput]]] = defaultdict(lambda: defaultdict(list))
    top = ""
    for output in sorted(outputs, key=lambda each: order(each.path)):
        if not f"{output.path}/".startswith(f"{top}/"):
            top = output.path
        by_top[top][output.source].append(output)
    return (by_source for by_source in by_top.values() if len(by_source) > 1)


def _clash(first: StoredEntry, second: StoredEntry) -> bool:
    """Of two entries that follow one another in a listing."""
    if first.path != second.path:
        return first.kind is not Kind.FOLDER and second.path.startswith(f"{first.path}/")
    if (first.kind, first.size, first.target) != (second.kind, second.size, second.target):
        return True
    return first.extents != second.extents and _digest(first) != _digest(second)


def _digest(file: StoredEntry) -> bytes:
    digest = hashlib.sha256()
    for block in filesets.read(file):
        digest.update(block)
    return digest.digest()
