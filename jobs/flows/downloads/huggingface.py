"""The files of a model on the Hugging Face Hub."""

from collections.abc import Iterator, Mapping
from urllib.parse import quote

import httpx
from django.conf import settings
from pydantic import BaseModel, Field, NonNegativeInt

from jobs.flows.downloads import remote
from jobs.flows.downloads.remote import DownloadError, RemoteFile
from jobs.flows.resources import HuggingFaceResource


class LargeFile(BaseModel):
    sha256: str


class Entry(BaseModel):
    path: str = Field(alias="rfilename")
    size: NonNegativeInt
    blob_id: str = Field(alias="blobId")
    lfs: LargeFile | None = None


class Revision(BaseModel):
    commit: str = Field(alias="sha", pattern="^[0-9a-f]+$")
    entries: list[Entry] = Field(alias="siblings")


def list_files(resource: HuggingFaceResource) -> Iterator[RemoteFile]:
    hub, repo = settings.RESMAN_HUGGING_FACE_URL.rstrip("/"), quote(resource.repo)
    token = remote.check_credential(resource.access_token, "accessToken")

    def authorize(url: httpx.URL) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {token}"} if token else {}

    url = f"{hub}/api/models/{repo}/revision/{quote(resource.revision, safe='')}?blobs=true"
    revision = remote.parse_json(Revision, remote.read_document(url, authorize), "a model's description")
    entries = {entry.path: entry for entry in revision.entries}
    for path in resource.files or entries:
        if (entry := entries.get(path)) is None:
            raise DownloadError(f"{resource.repo} has no file {path!r} at {resource.revision}")
        yield RemoteFile(
            path=path,
            size=entry.size,
            version=entry.blob_id,
            url=f"{hub}/{repo}/resolve/{revision.commit}/{quote(path)}",  # a branch may move during the download
            authorize=authorize,
            sha256=entry.lfs.sha256 if entry.lfs else "",
        )
