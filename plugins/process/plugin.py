"""What the process plugin accepts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plugins.attributes import parse_attributes, paths_of
from plugins.base import Engine, Plugin
from plugins.errors import RefusedError
from plugins.process.attributes import Attributes
from plugins.process.engine import ProcessEngine
from plugins.values import Workload

#: Set it to `1` to allow the [process plugin](process.md), which runs jobs without any isolation.
ALLOW_VARIABLE = "RESMAN_ALLOW_PROCESS_PLUGIN"


class ProcessPlugin(Plugin):
    has_workspaces = True
    starts_in_workspaces = True
    has_results = True
    takes_input = True
    separates_streams = True
    shares_worker_network = True
    attribute_paths = paths_of(Attributes)
    queue_attribute_paths = ()
    # Not `image` and `pull_policy`: where there is no Docker, it runs the jobs that name an image.
    ignored_attributes = ("registry_secret", "shm_size_gb", "working_dir")

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        if os.environ.get(ALLOW_VARIABLE) != "1":
            raise RefusedError(
                "the process plugin runs jobs as the worker's own user and isolates nothing; "
                f"to allow it, set {ALLOW_VARIABLE}=1 for both web and worker"
            )
        self._attributes = parse_attributes(Attributes, attributes)

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        if workload.mounts:
            raise RefusedError("the process plugin cannot mount anything; use the machine's own paths", ["mounts"])
        if workload.network:
            raise RefusedError("the process plugin cannot join a network; a job has the machine's own", ["network"])
        if workload.ports:
            raise RefusedError("the process plugin cannot publish ports; a job binds the machine's own", ["ports"])
        argv = workload.command + workload.arguments
        if not argv or not argv[0]:
            raise RefusedError("the process plugin needs a command, since it runs no image", ["command"])
        return replace(workload, image=None, working_dir="")

    def engines(self, installation: str) -> Sequence[Engine]:
        return [ProcessEngine(self._attributes, installation)]
