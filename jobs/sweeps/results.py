"""A row for each of a job's replicas, with its params, its status and its result."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jobs import access
from jobs.models import AttemptState, Job, JobStatus, Result
from jobs.sweeps import params
from jobs.util.env_values import hide_values
from jobs.util.errors import ConflictError, ForbiddenError, InvalidError

ROWS_AT_ONCE = 100
NAMES_SUGGESTED = 20
STATUSES: dict[str, JobStatus] = {
    AttemptState.ASSIGNED: JobStatus.SCHEDULED,
    AttemptState.STARTING: JobStatus.SCHEDULED,
    AttemptState.RUNNING: JobStatus.RUNNING,
    AttemptState.SUCCEEDED: JobStatus.SUCCEEDED,
    AttemptState.FAILED: JobStatus.FAILED,
}


class Replica(NamedTuple):
    number: int
    status: JobStatus
    attempt_id: int | None = None  # its last, unless it waits for another
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Row:
    replica: int
    params: dict[str, str]
    status: JobStatus
    result: dict[str, Any] | None
    problem: str | None


class Results:
    """The replicas as they stand at one moment. Their values are read a few at a time, so memory stays bounded."""

    def __init__(self, reader: access.Caller, job: Job, sort: str = "") -> None:
        """`sort` names a column, after a `-` for the highest first. Raises `InvalidError` if there is none."""
        if job.is_flow:
            raise ConflictError(f"Job {job.pk} is a flow, whose results are those that its ops name.")
        self._job = job
        self._sees_params = not job.param_axes or access.sees_env(reader, job)
        self.replicas = _all_replicas(reader, job)
        if sort:
            self._sort(sort.removeprefix("-"), descending=sort.startswith("-"))

    def batches(self, replicas: Sequence[Replica]) -> Iterator[list[Row]]:
        for start in range(0, len(replicas), ROWS_AT_ONCE):
            yield self.rows(replicas[start : start + ROWS_AT_ONCE])

    def rows(self, replicas: Sequence[Replica]) -> list[Row]:
        values = params.of_replicas(self._job.pk, self._job.param_axes, (each.number for each in replicas))
        stored = Result.objects.in_bulk([each.attempt_id for each in replicas if each.attempt_id])
        return [
            Row(
                replica=number,
                params=values[number] if self._sees_params else hide_values(values[number]),
                status=status,
                result=json.loads(result.content) if result and result.content else None,
                problem=(result.problem or None) if result else problem,
            )
            for number, status, attempt_id, problem in replicas
            for result in [stored.get(attempt_id)]
        ]

    def _sort(self, column: str, *, descending: bool) -> None:
        """Numbers come first, then text, and missing values last, in either direction. Ties go by replica."""
        keys = self._keys(column)
        self.replicas = [
            each
            for kind in (float, str)
            for each in sorted(
                (each for each in self.replicas if isinstance(keys.get(each.number), kind)),
                key=lambda each: keys[each.number],
                reverse=descending,
            )
        ] + [each for each in self.replicas if keys.get(each.number) is None]

    def _keys(self, column: str) -> dict[int, Any]:
        if column in ("replica", "status"):
            return {number: float(number) if column == "replica" else status for number, status, *_ in self.replicas}
        param, keys, known = column.removeprefix("params."), {}, dict.fromkeys(self._job.param_names)
        key, has_results = column.removeprefix("result."), False
        for batch in self.batches([each for each in self.replicas if each.attempt_id]):
            for row in batch:
                has_results |= row.result is not None
                values = dict(_flattened(row.result or {}))
                if len(known) < NAMES_SUGGESTED:
                    known |= dict.fromkeys(values)
                if column in values or key in values:
                    keys[row.replica] = _sort_key(values.get(key, values.get(column)))
        if not keys and param in self._job.param_names:
            if not self._sees_params:
                raise ForbiddenError(f"You may not read the values of the params of job {self._job.pk}.")
            return {row.replica: _sort_key(row.params[param]) for batch in self.batches(self.replicas) for row in batch}
        if not keys and has_results:
            names = ", ".join(list(known)[:NAMES_SUGGESTED]) or "none"
            raise InvalidError.at("sort", message=f"No result or param is named {column}. The names include: {names}")
        return keys


def _all_replicas(reader: access.Caller, job: Job) -> list[Replica]:
    """A rerun of failed replicas goes on from an earlier job, which has those that had succeeded."""
    found, run = {each.number: each for each in _replicas(job)}, job
    while len(found) < job.replica_count:
        if (earlier := access.visible_jobs(reader).filter(pk=run.rerun_of or 0).first()) is None:
            problem = f"Its result is with job {run.rerun_of}, which was deleted or is not open to you."
            found = {n: Replica(n, JobStatus.SUCCEEDED, problem=problem) for n in range(job.replica_count)} | found
        else:
            found, run = {each.number: each for each in _replicas(earlier)} | found, earlier
    return [found[number] for number in range(job.replica_count)]


def _replicas(job: Job) -> list[Replica]:
    """As in `jobs.replicas`, one that will now never run has failed."""
    not_run = JobStatus.PENDING if job.is_live and not job.stop_requested else JobStatus.FAILED
    last = job.attempts.order_by("replica", "-id").distinct("replica")
    begun = {
        number: Replica(number, STATUSES[state], pk)
        for number, state, pk, awaits_retry in last.values_list("replica", "state", "pk", "awaits_retry")
        if not awaits_retry
    }
    return [begun.get(number) or Replica(number, not_run) for number in job.only_replicas or range(job.replica_count)]


def _flattened(result: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each value, under the keys that lead to it, with dots between them."""
    for key, value in result.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _sort_key(value: object) -> float | str | None:
    """Text that spells a number counts as that number, and NaN as missing."""
    if not isinstance(value, int | float | str) or value == "":
        return None
    try:
        return None if math.isnan(number := float(value)) else number
    except ValueError:
        return str(value)
