"""The data folder: its lock, what it remembers between runs, and its `env` file."""

import contextlib
import dataclasses
import json
import os
import secrets
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from resman.local import files
from resman.local.errors import LocalError

STATE_NAME, STORAGE_NAME = "state.json", "storage"


def is_own_storage(url: str) -> bool:
    """Whether it is the folder that `resman up` keeps in some data folder."""
    path = Path(unquote(url.removeprefix("file://")))
    return path.name == STORAGE_NAME and path.with_name(STATE_NAME).exists()


def _new_secret() -> str:
    return secrets.token_hex(16)


@dataclass(repr=False)
class State:
    """Made on the first run, and kept."""

    secret_key: str
    admin_password: str = field(default_factory=_new_secret)
    postgres_password: str = field(default_factory=_new_secret)
    redis_password: str = field(default_factory=_new_secret)
    token: str = ""
    # Used again where still free, so that separate workers carry on after a restart.
    postgres_port: int = 0
    redis_port: int = 0


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.env_path = self.path / "env"
        self.storage_path = self.path / STORAGE_NAME
        self._state_path = self.path / STATE_NAME
        self._lock: int | None = None

    def acquire(self) -> None:
        """Makes the folder if need be, and keeps any other `resman up` out of it."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self.path.iterdir()):  # it may lie in a project, and neither git nor --workdir should take it
                (self.path / ".gitignore").write_text("*\n")
            self._refuse_foreign_files()
            lock = files.open_private(self.path / "up.pid")
        except OSError as error:
            raise LocalError(f"Cannot keep data in {self.path}: {error.strerror}.") from error
        if not files.try_lock(lock):
            holder = files.read_pid(lock)
            os.close(lock)
            raise LocalError(f"Another `resman up` (process {holder}) is using {self.path}.")
        self._lock = lock
        with contextlib.suppress(OSError):  # on a full disk; the number only serves the message above
            files.write_pid(lock, os.getpid())
        self.withdraw_env()

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def load_state(self, secret_key: str = "") -> State:
        if not self._state_path.exists():
            state = State(secret_key or secrets.token_hex(32))
            self.save_state(state)
            return state
        try:
            return State(**json.loads(self._state_path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise LocalError(f"{self._state_path} is damaged. It holds the keys to the data: restore it.") from error

    def save_state(self, state: State) -> None:
        files.write_private(self._state_path, json.dumps(dataclasses.asdict(state), indent=2))

    def write_env(self, variables: Mapping[str, str]) -> None:
        lines = (f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        files.write_private(self.env_path, "".join(lines))

    def withdraw_env(self) -> None:
        """Its presence tells others that we are ready."""
        self.env_path.unlink(missing_ok=True)

    def _refuse_foreign_files(self) -> None:
        if self._state_path.exists():
            return
        if (self.path / "postgres").exists():
            raise LocalError(
                f"{self.path} has a `postgres` folder but no {self._state_path.name}, which holds its password. "
                "Restore that file, or choose another folder."
            )
        if self.env_path.exists() and not (self.env_path.is_file() and b"RESMAN_URL=" in self.env_path.read_bytes()):
            raise LocalError(f"{self.env_path} is not resman's, and would be replaced. Choose another folder.")
