"""The pages of an input's listing as a client sends them, and the rules that make them a safe tree."""

import hashlib
import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError

from jobs.filesets.listings import StoredEntry, order
from jobs.util.errors import InvalidError, problems_of, under
from jobs.util.limits import MAX_PROBLEMS
from plugins import archives
from plugins.archives import BadArchiveError, Kind
from plugins.archives.members import to_bytes, to_text

MAX_PAGES_AT_ONCE = 1000
MAX_PAGE_ENTRIES = 1024
LAST_SECOND = 253_402_300_799  # of the year 9999

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def _name(value: object) -> str:
    """Pydantic's own `str` refuses the surrogates that stand for bytes that are not UTF-8."""
    if not isinstance(value, str):
        raise ValueError("Expected text")
    try:
        return to_text(to_bytes(value))
    except UnicodeEncodeError:
        raise ValueError("Only the surrogates from U+DC80 to U+DCFF stand for bytes") from None


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    path: Annotated[str, PlainValidator(_name)]
    type: Literal["file", "folder", "link"]
    mode: Annotated[int, Field(ge=0, le=0o777)]
    modified: Annotated[int, Field(ge=0, le=LAST_SECOND)]
    chunks: Annotated[list[Digest], Field(fail_fast=True)] = []
    target: Annotated[str, PlainValidator(_name)] = ""


_PAGE = TypeAdapter(Annotated[list[_Entry], Field(min_length=1, max_length=MAX_PAGE_ENTRIES, fail_fast=True)])


@dataclass(frozen=True, slots=True)
class SentPage:
    digest: bytes
    entries: list[StoredEntry]  # without their sizes and extents
    chunks: list[list[bytes]]  # the digests of each entry's


def parse_pages(body: bytes) -> list[SentPage]:
    """One on each line. Raises `InvalidError`, whose paths begin with the line's index."""
    lines = body.removesuffix(b"\n").split(b"\n", MAX_PAGES_AT_ONCE)
    if len(lines) > MAX_PAGES_AT_ONCE:
        raise InvalidError.at(message=f"One request takes at most {MAX_PAGES_AT_ONCE:,} pages")
    return [_parse_page(index, line) for index, line in enumerate(lines)]


def check_follows(before: str, before_is_folder: bool, path: str, *where: str | int) -> None:
    """If this holds for every two neighbours, no path comes twice, and each lies directly in a folder of the tree."""
    if order(path) <= order(before):
        raise InvalidError.at(*where, message=f"{path[:200]!a} must come before {before[:200]!a}, and only once")
    parent = path.rpartition("/")[0]
    if parent and not (before.startswith(f"{parent}/") or (before == parent and before_is_folder)):
        raise InvalidError.at(*where, message=f"{path[:200]!a} does not lie in a folder that is listed before it")


def _parse_page(index: int, line: bytes) -> SentPage:
    try:
        sent = _PAGE.validate_python(json.loads(line))
    except ValidationError as error:
        problems = problems_of(error)[:MAX_PROBLEMS]
        raise InvalidError(under((index,), problems)) from None
    except (ValueError, RecursionError):
        raise InvalidError.at(index, message="Expected a page, as JSON on one line") from None
    entries = [StoredEntry(each.path, Kind(each.type), 0, each.mode, each.modified, each.target) for each in sent]
    for place, each in enumerate(sent):
        if not each.path or (each.chunks and each.type != "file") or (each.target and each.type != "link"):
            message = "Every entry has a path, only a file has chunks, and only a link has a target"
            raise InvalidError.at(index, place, message=message)
    try:
        list(archives.checked((entry, ()) for entry in entries))
    except BadArchiveError as error:
        raise InvalidError.at(index, message=str(error)) from None
    for before, entry in pairwise(entries):
        check_follows(before.path, before.kind is Kind.FOLDER, entry.path, index)
    chunks = [[bytes.fromhex(digest) for digest in each.chunks] for each in sent]
    return SentPage(hashlib.sha256(line).digest(), entries, chunks)
