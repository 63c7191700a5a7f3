"""Rules about attributes that plugins share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from posixpath import normpath
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from plugins.errors import RefusedError
from plugins.values import Mount

Shape = TypeVar("Shape", bound=BaseModel)

GIB = 1024**3


def parse_attributes(shape: type[Shape], attributes: Mapping[str, Any]) -> Shape:
    try:
        return shape.model_validate(attributes)
    except ValidationError as error:
        first = error.errors()[0]
        # Not chained: pydantic's own text quotes the input, which may be a credential.
        raise RefusedError(first["msg"].removeprefix("Value error, "), first["loc"]) from None


def check_host_paths(mounts: Iterable[Mount], allowed_host_paths: Sequence[str]) -> None:
    for mount in mounts:
        if not mount.source.startswith("/"):
            continue
        source = PurePosixPath(normpath(mount.source))
        if not any(source.is_relative_to(normpath(root)) for root in allowed_host_paths):
            raise RefusedError(f"the host path {mount.source} is not under the plugin's allowed_host_paths", ["mounts"])


def to_millis(cores: float) -> int:
    return max(1, round(cores * 1000)) if cores else 0


def to_bytes(gib: float) -> int:
    """Round down, so that ten shares of 0.1 GiB fit in one."""
    return max(1, int(gib * GIB)) if gib else 0
