"""The client's calls about a job's logs, its workspace and its outputs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Unpack

from resman.client import files
from resman.client.jobs import JobCalls, JobLike
from resman.client.logs import LogChoice, as_text, log_query, read_log
from resman.client.outputs import Outputs
from resman.client.paths import LocalPath
from resman.client.progress import Progress, reporting
from resman.client.records import File, Job
from resman.client.submissions import check_keywords
from resman.log_lines import LogPiece


class JobDataCalls(JobCalls):
    def logs(self, job: JobLike, *, timestamps: bool = False, **choice: Unpack[LogChoice]) -> Iterator[bytes]:
        """A replica's output, or an op's, in pieces. A dropped connection is resumed at the very byte.

        It is the latest attempt's, but following with no `attempt` and no `tail` covers them all, from the first.
        If bytes are missing from what is asked for, `IncompleteLogError` follows the last piece.
        """
        check_keywords(self.logs, LogChoice, choice)
        query = log_query(choice) | {"timestamps": timestamps or None}
        return as_text(read_log(self._transport, self._id(job), query), timestamps=timestamps)

    def log_pieces(self, job: JobLike, *, previews: bool = False, **choice: Unpack[LogChoice]) -> Iterator[LogPiece]:
        """As `logs`, but each piece has its stream and its time. A preview replaces the last one of its stream."""
        check_keywords(self.log_pieces, LogChoice, choice)
        return read_log(self._transport, self._id(job), log_query(choice), previews=previews)

    def files(self, job: JobLike, path: str = "") -> list[File]:
        """The workspace's files at or below `path`."""
        return files.list_files(self._transport, self._id(job), path)

    def upload(
        self,
        job: JobLike,
        source: LocalPath | bytes | Sequence[LocalPath],
        path: str,
        *,
        progress: Progress | None = None,
    ) -> None:
        """Stores a local file or folder, or bytes, at `path` in the workspace. A list of sources goes into `path`.

        Raises `IncompleteCopyError` for what could not be copied, once the rest has arrived.
        """
        with reporting(progress) as progress:
            files.upload(self._transport, self._live_id(job), source, path, progress)

    def download(
        self, job: JobLike, path: str | Sequence[str], target: LocalPath, *, progress: Progress | None = None
    ) -> None:
        """Fetches a file or a folder as `target`, or a list of them into it. A file is replaced once it is whole.

        Raises `IncompleteCopyError` for what could not be copied, once the rest has arrived.
        """
        with reporting(progress) as progress:
            files.download(self._transport, self._id(job), path, target, progress)

    def outputs(
        self, job: JobLike, *, replica: int | None = None, attempt: int | None = None, continued: bool = False
    ) -> Outputs:
        """The job's stored outputs, to list, download or delete.

        With `continued`, those that are read of a rerun of failed replicas include the other replicas'.
        """
        read_job = (lambda _: job) if isinstance(job, Job) else self.job
        return Outputs(self._transport, partial(self._id, job), read_job, replica, attempt, continued)
