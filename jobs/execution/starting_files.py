"""All that a working copy starts with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from jobs import filesets
from jobs.execution.input_unpacker import inputs_of, place_of
from jobs.execution.output_unpacker import awaited_outputs, explaining
from jobs.models import Workspace, WorkspaceInput
from jobs.outputs import needed
from plugins.archives import Entry

BLOCK_BYTES = 4096  # about what a file takes on a disk, beyond its size


@dataclass(frozen=True, slots=True)
class StartingFiles:
    inputs: Sequence[WorkspaceInput]
    outputs: Sequence[needed.NeededOutput]  # of earlier jobs, which lie on top of the inputs

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls(inputs_of(workspace), awaited_outputs(workspace))

    @property
    def disk_bytes(self) -> int:
        parts = [(each.fileset.size, each.fileset.files) for each in self.inputs]
        parts += [(each.size, each.files) for each in self.outputs]
        return sum(size + BLOCK_BYTES * files for size, files in parts)

    def entries(self, folder: str) -> Iterator[Entry]:
        """As they lie in that copy."""
        for each in self.inputs:
            under = place_of(each, folder)
            yield from (replace(entry, path=f"{under}/{entry.path}") for entry in filesets.entries(each.fileset))
        with explaining():
            yield from (replace(entry, path=f"{folder}/{entry.path}") for entry in needed.entries(self.outputs))
