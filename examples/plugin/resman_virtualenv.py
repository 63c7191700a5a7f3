"""Runs a job in a Python virtual environment on the worker's machine. The job's image names the environment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from plugins.attributes import AbsolutePath, parse_attributes, paths_of
from plugins.base import Engine, Plugin
from plugins.errors import RefusedError
from plugins.process import ProcessPlugin
from plugins.values import Workload

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Attributes(BaseModel):
    environments: dict[str, AbsolutePath]  # by name


class VirtualenvPlugin(Plugin):
    """It borrows the process plugin's engine. A plugin for a new runtime implements `Engine` too."""

    has_workspaces = True
    starts_in_workspaces = True
    separates_streams = True
    shares_worker_network = True
    attribute_paths = (*paths_of(Attributes), *ProcessPlugin.attribute_paths)
    queue_attribute_paths = ()
    ignored_attributes = ProcessPlugin.ignored_attributes

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._environments = parse_attributes(Attributes, attributes).environments
        self._processes = ProcessPlugin(attributes)

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        if (folder := self._environments.get(workload.image or "")) is None:
            raise RefusedError(f"the image must name an environment: {', '.join(self._environments)}", ["image"])
        path = f"{folder}/bin:{workload.env.get('PATH', SYSTEM_PATH)}"
        activated = replace(workload, env={**workload.env, "VIRTUAL_ENV": folder, "PATH": path})
        return self._processes.prepare(activated, queue_attributes)

    def engines(self, installation: str) -> Sequence[Engine]:
        return self._processes.engines(installation)
