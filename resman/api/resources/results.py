"""The params and the result of each of a job's replicas."""

from typing import Annotated, Self

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs.access import Ability
from jobs.models import JobStatus
from jobs.sweeps.results import ROWS_AT_ONCE, Results, Row
from jobs.util import limits
from jobs.util.errors import InvalidError
from resman.api.errors import InvalidRequestError
from resman.api.openapi import operation
from resman.api.paging import TOTAL_HEADER, stream_array
from resman.api.parsing import DIGITS, Natural
from resman.api.resources.jobs import find_job
from resman.api.resources.schemas import Object
from resman.api.views import ApiViewSet


class ResultsQuery(BaseModel):
    sort: str = Field(
        "",
        max_length=limits.MAX_NAME_LENGTH,
        description="A key of the results, a param, `replica` or `status`. A `-` before it puts the highest first. "
        "Missing values come last.",
    )
    limit: Annotated[int, Field(ge=0, le=limits.MAX_REPLICAS), DIGITS] = Field(
        limits.MAX_REPLICAS, description="The most rows to return."
    )
    offset: Natural = Field(0, description="How many rows to skip.")


class ResultRead(BaseModel):
    replica: int
    params: dict[str, str] = Field(description="Each value reads `(hidden)` to those who only see the job.")
    status: JobStatus
    result: Object | None = Field(
        description="What its last attempt wrote to `$RESMAN_RESULT_FILE`. NaN and the infinities are text."
    )
    problem: str | None = Field(None, description="Present only if its result cannot be given: why not.")

    @classmethod
    def of(cls, row: Row) -> Self:
        problem = {"problem": row.problem} if row.problem else {}
        return cls(replica=row.replica, params=row.params, status=row.status, result=row.result, **problem)


class JobResults(ApiViewSet):
    abilities = {"list": Ability.READ_JOBS}

    @operation(
        "jobs-get_job_results",
        "List the params and the result of each replica",
        query=ResultsQuery,
        reply=ResultRead,
        refusals=(403, 404, 409),
    )
    def list(self, request: Request, job_id: str) -> Response:
        """Those that wait have a row too. `X-Total-Count` has the number of all rows."""
        job, query = find_job(self.user, job_id), self.query(ResultsQuery)
        try:
            results = Results(self.user, job, query.sort)
        except InvalidError as error:
            raise InvalidRequestError("query", error.problems) from None
        headers = {TOTAL_HEADER: str(len(results.replicas))}
        page = results.replicas[query.offset : query.offset + query.limit]
        if len(page) <= ROWS_AT_ONCE:
            return Response([ResultRead.of(row) for row in results.rows(page)], headers=headers)
        return stream_array(([ResultRead.of(row) for row in batch] for batch in results.batches(page)), headers)
