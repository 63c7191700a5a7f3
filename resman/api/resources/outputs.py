"""The operations on stored outputs: their schemas and access checks. `output_streams` serves those that read."""

from dataclasses import asdict
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, NoReturn, Self
from urllib.parse import quote, unquote

from django.http import HttpRequest
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiResponse
from pydantic import AfterValidator, BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.models import Output
from jobs.outputs import deleting
from jobs.outputs.reading import StoredOutputs
from jobs.outputs.versions import Choice
from jobs.util import limits
from plugins.archives import Entry, Kind
from plugins.archives.members import to_bytes
from plugins.workspaces import printable
from resman.api.openapi import BINARY, operation
from resman.api.parsing import DIGITS, parse_query
from resman.api.resources.files import MAX_LISTED, TAR, PathOrTop
from resman.api.resources.jobs import find_job
from resman.api.views import ApiViewSet, AsyncOnlyError


def _path_after(cursor: str) -> str:
    if "\0" in (path := unquote(cursor, errors="surrogateescape")):
        raise ValueError("Expected the `next` of an earlier page")
    return path


class OutputChoice(BaseModel):
    replica: Annotated[int, Field(ge=0, lt=limits.MAX_REPLICAS), DIGITS] | None = Field(
        None, description="Only what this replica stored."
    )
    attempt: Annotated[int, Field(ge=1, le=2**31 - 1), DIGITS] | None = Field(
        None, description="Only what the attempts with this number stored."
    )

    @property
    def choice(self) -> Choice:
        return Choice(self.replica, self.attempt)


class OutputQuery(OutputChoice):
    continued: bool = Field(
        False, description="For a rerun of failed replicas, add the other replicas' outputs from the jobs before it."
    )


class OutputPathQuery(OutputQuery):
    path: PathOrTop = Field("", description="Only what is at or below this path.")


class OutputListQuery(OutputPathQuery):
    limit: Annotated[int, Field(ge=1, le=MAX_LISTED, description="The most entries to list."), DIGITS] = 1000
    after: Annotated[str, AfterValidator(_path_after)] = Field("", description="The `next` of the page before.")


class OutputFile(BaseModel):
    path: str
    type: str = Field(description="`file`, `folder`, `link`, or `other` for what is not stored.")
    size: int
    mode: int
    target: str | None = Field(description="Of a link.")
    modified_at: datetime | None
    problem: str | None = Field(description="Why it is not stored.")
    replica: int
    attempt: int

    @classmethod
    def of(cls, output: Output, entry: Entry) -> Self:
        return cls(
            path=printable(entry.path),
            type=entry.kind,
            size=entry.size,
            mode=entry.mode,
            target=printable(entry.target) or None,
            modified_at=None if entry.kind is Kind.OTHER else datetime.fromtimestamp(entry.modified, UTC),
            problem=printable(entry.error) or None,
            replica=output.attempt.replica,
            attempt=output.attempt.number,
        )


class OutputTotals(BaseModel):
    """Whatever `path` is. The last four count the paths that the job names, with one for each `{replica}`."""

    files: int
    size: int
    stored: int
    storing: int
    not_stored: int
    deleted: int


class OutputList(BaseModel):
    files: list[OutputFile]
    next: str | None = Field(description="The `after` of the next page. Null on the last.")
    totals: OutputTotals


def open_outputs(caller: access.Caller, job_id: str, query: OutputQuery) -> StoredOutputs:
    return StoredOutputs(caller, find_job(caller, job_id), query.choice, continued=query.continued)


def list_outputs(caller: access.Caller, job_id: str, request: HttpRequest) -> OutputList:
    query = parse_query(OutputListQuery, request)
    outputs = open_outputs(caller, job_id, query)
    if query.path:
        outputs.check_has(query.path)
    found = list(islice(outputs.entries(query.path, query.after), query.limit + 1))
    page = found[: query.limit]
    return OutputList(
        files=[OutputFile.of(*each) for each in page],
        next=quote(to_bytes(page[-1][1].path)) if len(found) > len(page) else None,  # a name need not be UTF-8
        totals=OutputTotals(**asdict(outputs.totals())),
    )


class Outputs(ApiViewSet):
    abilities = {
        **dict.fromkeys(["list", "retrieve", "archive"], access.Ability.READ_JOBS),
        "destroy": access.Ability.STOP_JOBS,
    }

    @operation(
        "jobs-get_job_outputs",
        "List a job's stored outputs",
        query=OutputListQuery,
        reply=OutputList,
        refusals=(403, 404, 410),
    )
    def list(self, request: Request, job_id: str) -> NoReturn:
        raise AsyncOnlyError

    @operation(
        "jobs-get_job_output",
        "Download a file of a job's outputs, or a range of it",
        query=OutputQuery,
        reply=OpenApiResponse(OpenApiTypes.BINARY, "The file, byte for byte."),
        media_type=BINARY,
        refusals=(403, 404, 409, 410, 416),
    )
    def retrieve(self, request: Request, job_id: str, path: str) -> NoReturn:
        raise AsyncOnlyError

    @operation(
        "jobs-get_job_output_archive",
        "Download a job's outputs as a tar",
        query=OutputPathQuery,
        reply=OpenApiResponse(OpenApiTypes.BINARY, "A tar in the format of a workspace's archive."),
        media_type=TAR,
        refusals=(403, 404, 410),
    )
    def archive(self, request: Request, job_id: str) -> NoReturn:
        raise AsyncOnlyError

    @operation(
        "jobs-delete_job_outputs", "Delete a job's stored outputs", query=OutputChoice, reply=None, refusals=(403, 404)
    )
    def destroy(self, request: Request, job_id: str) -> Response:
        deleting.delete(self.user, find_job(self.user, job_id), self.query(OutputChoice).choice)
        return Response(status=204)
