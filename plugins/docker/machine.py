"""The machine that an engine runs on, and what it offers. What is declared wins over what is found."""

import time
from contextlib import suppress

from docker.errors import APIError

from plugins.attributes import to_bytes, to_millis
from plugins.docker.attributes import HostAttributes
from plugins.docker.client import Client
from plugins.docker.containers import Json
from plugins.docker.gpu_probe import Finding, GpuProbe
from plugins.values import Gpu, HostInfo

IMAGES_SECONDS = 60
MAX_IMAGES = 500


class Machine:
    def __init__(self, declared: HostAttributes, probe: GpuProbe) -> None:
        self._declared, self._probe = declared, probe
        self._images: tuple[str, ...] = ()
        self._images_due = 0.0

    def describe(self, client: Client, info: Json) -> HostInfo:
        declared = self._declared
        if declared.gpus is None:
            finding = self._probe.latest(info)
        else:
            finding = Finding(tuple(Gpu(**gpu.model_dump()) for gpu in declared.gpus))
        labels = (label.partition("=") for label in info.get("Labels") or ())
        return HostInfo(
            name=declared.name or info["Name"],
            cpu_millis=to_millis(declared.cpu or info["NCPU"]),
            memory_bytes=to_bytes(declared.memory_gb) if declared.memory_gb else info["MemTotal"],
            gpus=finding.gpus,
            labels={key: value for key, _, value in labels} | declared.labels,
            images=self._read_images(client),
            warning=finding.warning,
        )

    def note_pull(self) -> None:
        self._images_due = 0.0

    def _read_images(self, client: Client) -> tuple[str, ...]:
        if time.monotonic() >= self._images_due:
            self._images_due = time.monotonic() + IMAGES_SECONDS
            with suppress(APIError):  # an engine that will not list them still runs jobs
                newest_first = [name for image in client.images() for name in _names(image)]
                self._images = tuple(sorted(newest_first[:MAX_IMAGES]))
        return self._images


def _names(image: Json) -> list[str]:
    tags, digests = (
        [name for name in image.get(kind) or () if not name.startswith("<none>")]
        for kind in ("RepoTags", "RepoDigests")
    )
    return tags or digests
