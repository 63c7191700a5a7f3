"""One attempt's folder, and what its files say."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from plugins.errors import UnreachableError
from plugins.process.strays import kill_strays
from plugins.process.supervisor import files
from plugins.process.supervisor.cgroups import remove_cgroups
from plugins.results import MAX_BYTES, NOT_A_FILE, UnreadableResultError, check_size
from plugins.values import ContainerState, Failure, Phase

SPEC = "spec.json"  # deleted at the start, since the environment may hold secrets
STARTS_IN = "starts-in"  # the path of the folder in which the command starts, unless that is its own
RESULT = "result.json"
LIMITS = "limits"  # record: enforcement, cgroup0, cgroup1 ...
VISITED = "visited"  # a command was run beside the job, and its supervisor knows nothing of it
LOCK_SECONDS = 20
LOST_MESSAGE = "its end was not seen: its supervisor was killed, or the machine restarted"


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def until_timeout(complaint: str) -> Iterator[None]:
    """Pace a loop that waits for something, and raise if it goes on too long."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.002)
    raise UnreachableError(complaint)


class Attempt:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name

    def working_dir(self) -> Path:
        try:
            return Path(os.fsdecode((self.folder / STARTS_IN).read_bytes()))
        except FileNotFoundError:
            return self.folder / files.WORK

    def phase(self) -> Phase | None:
        """None if it is gone. ENDED may mean that its supervisor is, which only `inspect` follows up."""
        if (self.folder / files.ENDED).exists():
            return Phase.ENDED
        if not (self.folder / files.CLAIMED).exists():
            return Phase.CREATED if self.folder.exists() else None
        try:
            if not self._is_supervised():
                return Phase.ENDED
        except FileNotFoundError:
            return None
        return Phase.RUNNING if (self.folder / files.RUNNING).exists() else Phase.STARTING

    def inspect(self) -> ContainerState | None:
        phase = self.phase()
        if phase is Phase.CREATED and self._predates_boot():  # a power cut may have undone its claim
            return ContainerState(id=self.id, phase=Phase.ENDED, failure=Failure.LOST, message=LOST_MESSAGE)
        ended = self._settle() if phase is Phase.ENDED else {}
        running = files.read_record(self.folder / files.RUNNING)
        limits = files.read_record(self.folder / LIMITS)
        if phase is None or not self.folder.exists():
            return None
        return ContainerState(
            id=self.id,
            phase=phase,
            exit_code=int(ended["exit_code"]) if "exit_code" in ended else None,
            failure=Failure(ended["failure"]) if "failure" in ended else None,
            message=ended.get("message", ""),
            interruption=ended.get("interruption", ""),
            started_at=_moment(running.get("started_at")),
            finished_at=_moment(ended.get("finished_at")),
            enforcement=limits.get("enforcement", ""),
        )

    def result(self) -> bytes:
        try:
            if not stat.S_ISREG((self.folder / RESULT).lstat().st_mode):
                raise UnreadableResultError(NOT_A_FILE)
            with opened(self.folder / RESULT, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as descriptor:
                content = os.read(descriptor, MAX_BYTES + 1)
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise UnreadableResultError(f"could not be read: {error.strerror}") from None
        check_size(len(content))
        return content

    def claim(self) -> bool:
        """Take the one right to start it. The caller holds the lock."""
        try:
            (self.folder / files.CLAIMED).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def record_failure(self, failure: Failure, message: str) -> dict[str, str]:
        record = {"finished_at": str(time.time()), "failure": failure.value, "message": message}
        with suppress(OSError):  # without the record it still reads as lost, and a full disk must not block removal
            files.write_record(str(self.folder / files.ENDED), **record)
        return record

    def stop(self, *, force: bool) -> None:
        if not files.send(self.folder / files.CONTROL, files.KILL if force else files.TERMINATE):
            self.inspect()  # kills whatever has outlived its supervisor

    @contextmanager
    def killed(self) -> Iterator[None]:
        """Leave no process, and keep it from starting while the block runs."""
        with opened(self.folder / files.LOCK) as lock:
            for _ in until_timeout(f"{self.id} does not end, even by SIGKILL"):
                if try_lock(lock, fcntl.LOCK_SH):
                    break
                files.send(self.folder / files.CONTROL, files.KILL)
            if (self.folder / files.CLAIMED).exists():
                self._settle()
            remove_cgroups(self.cgroups())
            yield

    def _predates_boot(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.folder / files.LOCK).stat().st_mtime < psutil.boot_time()
        return False

    def _is_supervised(self) -> bool:
        with opened(self.folder / files.LOCK) as lock:
            return not try_lock(lock, fcntl.LOCK_SH)

    def _settle(self) -> dict[str, str]:
        """Say how it ended. If no supervisor has seen to that, first make sure that nothing of it still runs."""
        ended = files.read_record(self.folder / files.ENDED)
        if ended and not (self.folder / VISITED).exists():
            return ended
        kill_strays(self.id, self.cgroups(), files.read_record(self.folder / files.RUNNING))
        remove_cgroups(self.cgroups())
        (self.folder / VISITED).unlink(missing_ok=True)
        return ended or self.record_failure(Failure.LOST, LOST_MESSAGE)

    def cgroups(self) -> list[str]:
        return [path for key, path in files.read_record(self.folder / LIMITS).items() if key.startswith("cgroup")]


def _moment(timestamp: str | None) -> datetime | None:
    return datetime.fromtimestamp(float(timestamp), UTC) if timestamp else None
