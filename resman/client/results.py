"""The params and the result of each of a job's replicas."""

from typing import Any

from resman.client.jobs import JobCalls, JobLike
from resman.client.records import Record


class ResultRow(Record):
    replica: int
    params: dict[str, str]
    status: str
    result: dict[str, Any] | None
    problem: str | None = None  # why the file that it wrote could not be read


class ResultCalls(JobCalls):
    def results(self, job: JobLike, *, sort: str | None = None, limit: int | None = None) -> list[ResultRow]:
        """A row for each replica. `sort="loss"` puts the lowest first, and `"-accuracy"` the highest."""
        query = {name: value for name, value in (("sort", sort), ("limit", limit)) if value is not None}
        rows = self.request("GET", f"/jobs/{self._id(job)}/results", params=query)
        return [ResultRow.model_validate(row) for row in rows]
