"""The BusyBox image of the containers that resman runs for itself."""

from contextlib import suppress

from docker.errors import NotFound

from plugins.docker import images
from plugins.docker.attributes import DockerAttributes
from plugins.docker.client import Client

DEFAULT_IMAGE = "busybox:1.37"


def provide(client: Client, attributes: DockerAttributes) -> str:
    """Unless one is named, any BusyBox that the engine holds will do, so that it needs no registry."""
    named = attributes.helper_image
    with suppress(NotFound):
        return client.inspect_image(named or DEFAULT_IMAGE)["Id"]
    if not named and (held := client.images("busybox")):
        return max(held, key=lambda image: image["Created"])["Id"]
    images.pull_image(client, named or DEFAULT_IMAGE, attributes.registries)
    return named or DEFAULT_IMAGE
