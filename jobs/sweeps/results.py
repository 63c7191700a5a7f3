"""A row for each of a job's replicas, with its params, its status and its result."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jobs import access
from jobs.db.prepared import Prepared, among
from jobs.models import AttemptState, Job, JobStatus, Result
from jobs.sweeps import params
from jobs.util.env_values import hide_values
from jobs.util.errors import ConflictError, ForbiddenError, InvalidError

ROWS_AT_ONCE = 100
NAMES_SUGGESTED = 20
RESULTS = Prepared(
    Result.objects.filter(among("pk", "attempts")).order_by("pk").values_list("pk", "content", "problem")
)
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
    job_id: int | None = None  # in which it ran, or waits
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
        return map(self.rows, _in_batches(replicas))

    def rows(self, replicas: Sequence[Replica]) -> list[Row]:
        values, stored = self._params(replicas), _stored(replicas)
        return [
            Row(
                replica=each.number,
                params=values[each.number] if self._sees_params else hide_values(values[each.number]),
                status=each.status,
                result=result,
                problem=problem,
            )
            for each in replicas
            for result, problem in [stored.get(each.number, (None, each.problem))]
        ]

    def _params(self, replicas: Sequence[Replica]) -> dict[int, dict[str, str]]:
        return params.of_replicas(self._job.pk, self._job.param_axes, (each.number for each in replicas))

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
        keys, result_names = self._result_keys(column)
        if keys:
            return keys
        if (param := column.removeprefix("params.")) in self._job.param_names:
            if not self._sees_params:
                raise ForbiddenError(f"You may not read the values of the params of job {self._job.pk}.")
            batches = map(self._params, _in_batches(self.replicas))
            return {number: _sort_key(own[param]) for batch in batches for number, own in batch.items()}
        if result_names:
            names = ", ".join(list(dict.fromkeys([*self._job.param_names, *result_names]))[:NAMES_SUGGESTED])
            raise InvalidError.at("sort", message=f"No result or param is named {column}. The names include: {names}")
        return {}  # no result has come yet

    def _result_keys(self, column: str) -> tuple[dict[int, Any], list[str]]:
        """For the replicas whose results have this column, and some of the names that the results have."""
        key, keys, names = column.removeprefix("result."), {}, dict[str, object]()
        for batch in _in_batches([each for each in self.replicas if each.attempt_id]):
            for number, (result, _) in _stored(batch).items():
                values = dict(_flattened(result or {}))
                if len(names) < NAMES_SUGGESTED:
                    names |= dict.fromkeys(values)
                if column in values or key in values:
                    keys[number] = _sort_key(values.get(key, values.get(column)))
        return keys, list(names)


def _in_batches(replicas: Sequence[Replica]) -> Iterator[Sequence[Replica]]:
    return (replicas[start : start + ROWS_AT_ONCE] for start in range(0, len(replicas), ROWS_AT_ONCE))


def _stored(replicas: Sequence[Replica]) -> dict[int, tuple[dict[str, Any] | None, str | None]]:
    """The result and the problem of each replica that wrote a file."""
    numbers = {each.attempt_id: each.number for each in replicas if each.attempt_id}
    found = RESULTS.tuples(attempts=list(numbers)) if numbers else ()
    return {numbers[pk]: (json.loads(content) if content else None, problem or None) for pk, content, problem in found}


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
        number: Replica(number, STATUSES[state], job.pk, pk)
        for number, state, pk, awaits_retry in last.values_list("replica", "state", "pk", "awaits_retry")
        if not awaits_retry
    }
    numbers = job.only_replicas or range(job.replica_count)
    return [begun.get(number) or Replica(number, not_run, job.pk) for number in numbers]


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
