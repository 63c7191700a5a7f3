"""The client's methods for a job's `workdir`."""

import warnings
from collections.abc import Sequence
from typing import Any

from resman.client.calls import Calls
from resman.client.inputs.sending import store
from resman.client.paths import LocalPath
from resman.client.progress import Progress
from resman.client.workdir.folder import LocalWorkdir, StoredWorkdir


class WorkdirCalls(Calls):
    def store_workdir(
        self, folder: LocalPath | LocalWorkdir, outputs: Sequence[str] = (), *, progress: Progress | None = None
    ) -> StoredWorkdir:
        """Sends what the server lacks of a folder, and returns a `workdir` for any number of jobs.

        `LocalWorkdir` says what is left out. `progress` counts only what has to be sent.
        """
        if not isinstance(folder, LocalWorkdir):
            folder = LocalWorkdir(folder, outputs, reading := Progress())
            for skipped in reading.skipped:
                warnings.warn(f"Left out {skipped}", stacklevel=2)
        input_id = store(self._transport, folder, progress or Progress())
        return StoredWorkdir(input_id, folder.git_commit, folder.git_clean)

    def _with_workdir(self, body: dict[str, Any], workdir: LocalPath | StoredWorkdir | bool) -> dict[str, Any]:
        """The folder is the first input, so that the others lie on top of it. With True, there are only those."""
        if isinstance(workdir, bool):
            return body | {"workdir": workdir}
        if not isinstance(workdir, StoredWorkdir):
            workdir = self.store_workdir(workdir, body.get("outputs", ()))
        git = {"git_commit": workdir.git_commit, "git_clean": workdir.git_clean}
        inputs = [{"id": workdir.input_id, "path": ""}, *body.get("inputs", ())]
        return ({} if "git_commit" in body else git) | body | {"workdir": True, "inputs": inputs}
