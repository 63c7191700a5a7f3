"""Inputs: trees of files that are stored by their content, before the job that needs them is submitted."""

import zlib
from datetime import datetime, timedelta
from functools import partial
from itertools import accumulate, pairwise
from typing import Annotated, Self

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.access import Ability
from jobs.filesets import freeing, inputs, quota
from jobs.filesets.collecting import input_retention_seconds
from jobs.filesets.packs import CHUNK_BYTES
from jobs.filesets.sent_pages import Digest, parse_pages
from jobs.models import FileSet, ScheduleInput, WorkspaceInput
from jobs.util.errors import InvalidError, TooLargeError
from jobs.util.limits import MAX_PATH_LENGTH
from resman.api.odata.resources import INPUTS
from resman.api.openapi import operation
from resman.api.paging import PageQuery
from resman.api.parsing import Body
from resman.api.views import ApiViewSet, find

MAX_PAGES = 30_000  # of one input
MAX_CHUNKS = 10_000  # in one request
MAX_SIZES_BYTES = 256 * 1024
MAX_CHUNKS_BODY_BYTES = CHUNK_BYTES + MAX_SIZES_BYTES

_Size = Annotated[int, Field(strict=True, ge=1, le=CHUNK_BYTES)]
_SIZES = TypeAdapter(Annotated[list[_Size], Field(max_length=MAX_CHUNKS, fail_fast=True)])


class InputCreate(Body):
    pages: Annotated[list[Digest], Field(max_length=MAX_PAGES, fail_fast=True)] = Field(
        description="The SHA-256 of each page of its listing, in order."
    )
    name: str = Field("", max_length=MAX_PATH_LENGTH, description="For you to know it by, such as its local path.")
    size: int = Field(0, ge=0, description="The bytes of its files, so that too large a one is refused at once.")


class InputRead(BaseModel):
    id: str
    name: str
    files: int
    size: int = Field(description="The bytes of its files. Content that several inputs have is stored once.")
    in_use: bool = Field(description="Whether a schedule, or a job that is not cleaned, has it.")
    created_at: datetime
    used_at: datetime = Field(description="When it was last sent, or a job last let go of it.")
    expires_at: datetime | None = Field(description="Null while it is in use, or if inputs do not expire.")

    @classmethod
    def of(cls, fileset: FileSet) -> Self:
        seconds, in_use = input_retention_seconds(), vars(fileset)["in_use"]
        # One that a cleaned job has yet to let go of is about to begin its time afresh.
        expires = seconds and not in_use and not vars(fileset)["is_held"]
        return cls(
            id=fileset.key,
            in_use=in_use,
            expires_at=fileset.used_at + timedelta(seconds=seconds) if expires else None,
            **{name: getattr(fileset, name) for name in ("name", "files", "size", "created_at", "used_at")},
        )


class InputStored(BaseModel):
    id: str | None = Field(description="For a job's `inputs`. Null while pages are missing.")
    missing_pages: list[int] = Field(description="Their places in `pages`, from 0.")


class PagesStored(BaseModel):
    missing_chunks: list[list[int]] = Field(
        description="For each page, their places among all of its chunks, from 0. A page that lacks none is stored."
    )


class InputUsage(BaseModel):
    input_bytes: int
    upload_bytes: int = Field(description="Of the files that were uploaded to your jobs' workspaces.")
    limit_bytes: int = Field(description="For the two together.")


class InputsPruned(BaseModel):
    deleted: int
    freed_bytes: int


class Inputs(ApiViewSet):
    abilities = dict.fromkeys(("create", "store_pages", "store_chunks"), Ability.SUBMIT_JOBS)

    @operation(
        "inputs-create_input",
        "Make an input of stored pages, or learn which are missing",
        body=InputCreate,
        reply=InputStored,
        refusals=(403,),
    )
    def create(self, request: Request) -> Response:
        owner_id, body = self._sender_id(), self.body(InputCreate)
        inputs.check_size(body.size)
        found = inputs.complete(owner_id, body.name, [bytes.fromhex(each) for each in body.pages])
        if isinstance(found, FileSet):
            return Response(InputStored(id=found.key, missing_pages=[]))
        return Response(InputStored(id=None, missing_pages=found))

    @operation(
        "inputs-store_pages",
        "Store pages of a listing, or learn which chunks they lack",
        body_is_file=True,
        reply=PagesStored,
        refusals=(403, 413),
    )
    def store_pages(self, request: Request) -> Response:
        """Each line of the body is a page. The body may have `Content-Encoding: gzip`."""
        owner_id = self._sender_id()
        return Response(PagesStored(missing_chunks=inputs.store_pages(owner_id, parse_pages(_decoded(request)))))

    @operation("inputs-store_chunks", "Store chunks of files", body_is_file=True, reply=None, refusals=(403, 413))
    def store_chunks(self, request: Request) -> Response:
        """The first line is a JSON list of the chunks' sizes. The chunks follow, end to end."""
        inputs.store_chunks(self._sender_id(), _chunks(request.read()))
        return Response(status=204)

    @operation("inputs-get_inputs", "List your inputs", query=PageQuery, reply=InputRead, refusals=(403,))
    def list(self, request: Request) -> Response:
        return self.page(self._own(), INPUTS, partial(map, InputRead.of))

    @operation("inputs-get_input", "Read an input", reply=InputRead, refusals=(403, 404))
    def retrieve(self, request: Request, input_id: str) -> Response:
        return Response(InputRead.of(self._find(input_id)))

    @operation("inputs-delete_input", "Delete an input that no job has", reply=None, refusals=(403, 404, 409))
    def destroy(self, request: Request, input_id: str) -> Response:
        freeing.delete_input(self._find(input_id))
        return Response(status=204)

    @operation("inputs-prune_inputs", "Delete all your inputs that no job has", reply=InputsPruned, refusals=(403,))
    def prune(self, request: Request) -> Response:
        before = quota.input_bytes(owner_id := self._manager_id())
        deleted = freeing.prune_inputs(owner_id)
        return Response(InputsPruned(deleted=deleted, freed_bytes=max(before - quota.input_bytes(owner_id), 0)))

    @operation("inputs-get_usage", "See how much of your limit you use", reply=InputUsage, refusals=(403,))
    def usage(self, request: Request) -> Response:
        owner_id, limit = self._manager_id(), settings.RESMAN_UPLOAD_BYTES_PER_USER
        held = {"input_bytes": quota.input_bytes(owner_id), "upload_bytes": quota.upload_bytes(owner_id)}
        return Response(InputUsage(limit_bytes=limit, **held))

    def _sender_id(self) -> int:
        access.check_store_inputs(self.user)
        return access.user_behind(self.user).pk

    def _manager_id(self) -> int:
        access.check_manage_inputs(self.user)
        return access.user_behind(self.user).pk

    def _own(self) -> QuerySet[FileSet]:
        access.check_manage_inputs(self.user)
        uses = WorkspaceInput.objects.filter(fileset=OuterRef("pk"))
        present = uses.filter(workspace__remove_requested=False)
        scheduled = ScheduleInput.objects.filter(fileset=OuterRef("pk"))
        in_use = Exists(present) | Exists(scheduled)
        return access.usable_inputs(self.user).annotate(in_use=in_use, is_held=Exists(uses))

    def _find(self, key: str) -> FileSet:
        return find(self._own(), f"input {key[:64]!a}", key=key.replace("\0", "?"))


def _decoded(request: Request) -> bytes:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if request.headers.get("Content-Encoding") != "gzip":
        return request.body
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        body = inflater.decompress(request.body, limit + 1)
    except zlib.error:
        body = b""
    if len(body) > limit:
        raise TooLargeError(f"The body is larger than {limit} bytes once it is decompressed.")
    if not inflater.eof or inflater.unused_data:
        raise InvalidError.at(message="The body is not one whole gzip stream")
    return body


def _chunks(body: bytes) -> list[memoryview]:
    start = body.find(b"\n", 0, MAX_SIZES_BYTES) + 1
    try:
        sizes = _SIZES.validate_json(body[:start])
    except ValidationError:
        message = (
            f"The first line must list the sizes of at most {MAX_CHUNKS:,} chunks of 1 to {CHUNK_BYTES:,} bytes, "
            "such as [5, 4096]"
        )
        raise InvalidError.at(message=message) from None
    if sum(sizes) != len(body) - start:
        raise InvalidError.at(message=f"The sizes add up to {sum(sizes):,} bytes, but {len(body) - start:,} follow")
    return [memoryview(body)[first:end] for first, end in pairwise(accumulate(sizes, initial=start))]
