"""The parts of an image's name, as container runtimes read them."""

import re

from plugins.values import DOCKER_HUB, registry_key

TAG = re.compile(r":[^/]*$")


def registry_of(reference: str) -> str:
    """As it is written, so empty for the default one."""
    first, slash, _ = reference.partition("/")
    is_host = "." in first or ":" in first or first == "localhost" or first != first.lower()
    return first if slash and is_host else ""


def repository_of(reference: str) -> str:
    """The same for all spellings, tags and digests."""
    name = TAG.sub("", reference.partition("@")[0])
    written = registry_of(name)
    registry, path = registry_key(written), name.removeprefix(f"{written}/")
    return f"{registry}/{path.removeprefix('library/') if registry == DOCKER_HUB else path}"


def digest_in(repository_digest: str, image: str) -> str:
    """The digest of `NAME@DIGEST`, if that names the image's own repository. Otherwise empty."""
    name, _, digest = repository_digest.partition("@")
    return digest if repository_of(name) == repository_of(image) else ""
