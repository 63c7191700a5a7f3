"""The client's methods for inputs."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import count
from urllib.parse import quote

from resman.client.calls import PAGE, Calls
from resman.client.inputs.listing import LocalInput
from resman.client.inputs.sending import store
from resman.client.paths import LocalPath
from resman.client.progress import Progress
from resman.client.records import Record

InputLike = LocalPath | tuple[LocalPath, str] | Mapping[str, str]


class Input(Record):
    id: str
    name: str
    files: int
    size: int
    in_use: bool
    created_at: datetime
    used_at: datetime
    expires_at: datetime | None


class InputUsage(Record):
    input_bytes: int
    upload_bytes: int
    limit_bytes: int


class InputCalls(Calls):
    def store_input(
        self, source: LocalPath | LocalInput, path: str | None = None, *, progress: Progress | None = None
    ) -> dict[str, str]:
        """Sends what the server lacks of a file or a folder, and returns an item for a job's `inputs`.

        `LocalInput` says what `path` means. `progress` counts only what has to be sent.
        """
        if not isinstance(source, LocalInput):
            source = LocalInput(source, path, reading := Progress())
            for skipped in reading.skipped:
                warnings.warn(f"Left out {skipped}", stacklevel=2)
        return {"id": store(self._transport, source, progress or Progress()), "path": source.path}

    def inputs(self) -> Iterator[Input]:
        for offset in count(0, PAGE):
            page = self.request("GET", "/inputs", params={"limit": PAGE, "offset": offset})
            yield from map(Input.model_validate, page)
            if len(page) < PAGE:
                return

    def input_usage(self) -> InputUsage:
        return InputUsage.model_validate(self.request("GET", "/inputs/usage"))

    def delete_input(self, input_id: str) -> None:
        self.send("DELETE", f"/inputs/{quote(input_id, safe='').replace('.', '%2E')}")

    def prune_inputs(self) -> tuple[int, int]:
        """Deletes all that no job has. Returns how many those were, and the bytes that this has freed."""
        reply = self.request("POST", "/inputs/prune", repeatable=True)
        return reply["deleted"], reply["freed_bytes"]

    def _stored_inputs(self, inputs: Sequence[InputLike]) -> list[Mapping[str, str]]:
        if isinstance(inputs, str | os.PathLike):
            raise TypeError("inputs is a list of paths, not one path.")
        return [self._stored(each) for each in inputs]

    def _stored(self, item: InputLike) -> Mapping[str, str]:
        if isinstance(item, Mapping):
            return dict(item)
        return self.store_input(*item) if isinstance(item, tuple) else self.store_input(item)
