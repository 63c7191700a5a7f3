"""A job's stored outputs."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import filterfalse
from pathlib import Path

from resman.client.archives.extraction import Placement
from resman.client.downloads import Routes, download
from resman.client.errors import ApiError
from resman.client.fetched import Arrival, Brought, Ledger, OwnFiles
from resman.client.paths import LocalPath, check_path, output_pattern
from resman.client.progress import Progress, reporting
from resman.client.records import Job, OutputFile, OutputTotals
from resman.client.transport import Transport

PAGE = 10_000
MOST_NAMED = 10


class Outputs:
    """For each path that the job names, what the last attempt stored, unless a replica or an attempt was chosen."""

    def __init__(
        self,
        transport: Transport,
        find_job: Callable[..., int],
        read_job: Callable[[int], Job],
        replica: int | None,
        attempt: int | None,
        continued: bool = False,
    ) -> None:
        self._transport, self._find_job, self._read_job, self._job_id = transport, find_job, read_job, find_job()
        self._job = f"/jobs/{self._job_id}"
        self._choice = {name: it for name, it in (("replica", replica), ("attempt", attempt)) if it is not None}
        self._query = self._choice | ({"continued": True} if continued else {})

    def files(self, path: str = "") -> Iterator[OutputFile]:
        """Every file, folder and link at or below `path`, and whatever could not be stored, with its `problem`."""
        query = {**self._query, "path": path, "limit": PAGE}
        while True:
            page = self._transport.json("GET", f"{self._job}/outputs", params=query)
            yield from map(OutputFile.model_validate, page["files"])
            if not page["next"]:
                return
            query["after"] = page["next"]

    def totals(self) -> OutputTotals:
        page = self._transport.json("GET", f"{self._job}/outputs", params={**self._query, "limit": 1})
        return OutputTotals.model_validate(page["totals"])

    def download(
        self,
        folder: str | os.PathLike[str] = ".",
        path: str = "",
        *,
        replace: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """Fetches them, or those at or below `path`, to the same paths in `folder` as they had in the workspace.

        Without `replace`, a local file that differs is kept. Once the rest has come, `IncompleteCopyError` names such
        files, and whatever was not stored.
        """
        job, folder = self._read_job(self._job_id), Path(folder)
        own_files: OwnFiles = "replace" if replace else "keep"
        arrival = Arrival(Ledger(folder, is_blank=True), folder, job, own_files, self._is_stored)
        self._download(folder, path, arrival, progress)

    def update(
        self,
        folder: LocalPath = ".",
        path: str = "",
        *,
        own_files: OwnFiles = "rename",
        progress: Progress | None = None,
        say: Callable[[str], object] = warnings.warn,
        belongs: Callable[[int], bool] = lambda job_id: False,
    ) -> None:
        """As `download`, but a file that an earlier `update` brought is replaced, if it is unchanged and still stored.

        Any other that differs is the user's own: it is renamed to `NAME.~1~`, or kept, or replaced. `say` is told.
        It is also told of the files that other jobs have left among them, unless such a job `belongs` there.
        """
        job, folder = self._read_job(self._job_id), Path(folder)
        with Ledger.in_turn(folder) as ledger:
            arrival = Arrival(ledger, folder, job, own_files, self._is_stored)
            try:
                self._download(folder, path, arrival, progress)
            finally:
                is_whole = not (path or self._choice)
                is_output = re.compile(f"{output_pattern(job.outputs if is_whole else ())}(?:/|$)").match
                left_over = Counter(filterfalse(belongs, arrival.left_over(is_output)))
                for words in _changes_in_words(arrival, left_over, job):
                    say(words)

    def delete(self) -> None:
        """Deletes those of earlier attempts too, unless an attempt was chosen."""
        job_id = self._find_job(unique=True)
        self._transport.json("DELETE", f"/jobs/{job_id}/outputs", params=self._choice, repeatable=True)

    def _download(self, folder: LocalPath, path: str, placement: Placement, progress: Progress | None) -> None:
        routes = Routes(f"{self._job}/output-archive", f"{self._job}/outputs", self._query)
        target = Path(folder, check_path(path)).parent if path else Path(folder)
        with reporting(progress) as progress:
            download(self._transport, routes, path, target, progress, keep_name=bool(path), placement=placement)

    def _is_stored(self, path: str, brought: Brought) -> bool:
        """Whether that job's outputs are all still there. One file shows that it is that job, on that server."""
        try:
            query = {"path": path, "limit": 1, "continued": True}
            page = self._transport.json("GET", f"/jobs/{brought.job_id}/outputs", params=query)
        except (ApiError, UnicodeError):
            return False
        return not page["totals"]["deleted"] and any(
            file.modified_at and int(file.modified_at.timestamp()) == brought.modified_ns // 10**9
            for file in map(OutputFile.model_validate, page["files"])
        )


def _changes_in_words(arrival: Arrival, left_over: Counter[int], job: Job) -> Iterator[str]:
    if arrival.replaced:
        yield f"Replaced {_of_jobs(arrival.replaced)}, which `resman outputs` can fetch again."
    own = [f"Your {path} was in the way, and is now {backup}." for path, backup in arrival.renamed]
    own += [f"Replaced your {path}." for path in arrival.overwritten]
    yield from own[:MOST_NAMED]
    if len(own) > MOST_NAMED:
        yield f"The same goes for {len(own) - MOST_NAMED:,} more."
    if left_over:
        yield f"Still in {', '.join(job.outputs)}, and not from job {job.id}: {_of_jobs(left_over)}."


def _of_jobs(files: Counter[int]) -> str:
    jobs = f"job {min(files)}" if len(files) == 1 else f"{len(files):,} earlier jobs"
    return f"{files.total():,} file{'' if files.total() == 1 else 's'} of {jobs}"
