"""The files of an Ollama model, laid out as Ollama's own folder of models is."""

import hashlib
import re
from collections.abc import Iterator

from django.conf import settings
from pydantic import BaseModel, Field, NonNegativeInt

from jobs.flows.downloads import remote
from jobs.flows.downloads.remote import DownloadError, RemoteFile
from jobs.flows.resources import OllamaResource

DEFAULT_HOST = "registry.ollama.ai"  # Ollama looks for a model under this name, wherever it came from
MODEL = re.compile(r"(?:(?:(?P<host>[\w.:-]+)/)?(?P<owner>[\w.-]+)/)?(?P<name>[\w.-]+)(?::(?P<tag>[\w.-]+))?")
ACCEPT = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}


class Layer(BaseModel):
    digest: str = Field(pattern="^sha256:[0-9a-f]{64}$")
    size: NonNegativeInt


class Manifest(BaseModel):
    config: Layer
    layers: list[Layer]


def list_files(resource: OllamaResource) -> Iterator[RemoteFile]:
    if not (model := MODEL.fullmatch(resource.model)):
        raise DownloadError("a model is named [[host/]namespace/]name[:tag]")
    host, tag = model["host"] or DEFAULT_HOST, model["tag"] or "latest"
    repository = f"{model['owner'] or 'library'}/{model['name']}"
    registry = settings.RESMAN_OLLAMA_URL.rstrip("/") if host == DEFAULT_HOST else f"https://{host}"
    url = f"{registry}/v2/{repository}"
    document = remote.read_document(f"{url}/manifests/{tag}", remote.anonymous, ACCEPT)
    manifest = remote.parse_json(Manifest, document, "a model's manifest")
    for layer in (manifest.config, *manifest.layers):
        sha256 = layer.digest.removeprefix("sha256:")
        path = f"blobs/sha256-{sha256}"
        yield RemoteFile(path=path, size=layer.size, version=sha256, url=f"{url}/blobs/{layer.digest}", sha256=sha256)
    version = hashlib.sha256(document).hexdigest()
    yield RemoteFile(path=f"manifests/{host}/{repository}/{tag}", size=len(document), version=version, content=document)
