"""Finds the PostgreSQL and Redis programs: the machine's own, else conda-forge's."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from resman.local import conda
from resman.local.account import Account
from resman.local.errors import LocalError

OLDEST_POSTGRES = 14  # Django's limit
FETCHED_POSTGRES = 17
OLDEST_REDIS = 6
# Debian and Red Hat keep the server's programs off the PATH.
POSTGRES_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")


def find_postgres(account: Account, major: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`. Existing data opens only with the major version that made it."""
    for folder in _postgres_folders():
        version = _major_version(folder / "postgres", account) if (folder / "initdb").exists() else None
        if version is not None and (version == major if major else version >= OLDEST_POSTGRES):
            return folder
    return _fetched("postgresql", major or FETCHED_POSTGRES, "postgres", account).parent


def find_redis(account: Account) -> Path:
    for name in ("redis-server", "valkey-server"):
        # Links stay unresolved: Debian's leads to a program that acts by the name it is called by.
        found = shutil.which(name)
        if found and (_major_version(Path(found).absolute(), account) or 0) >= OLDEST_REDIS:
            return Path(found).absolute()
    return _fetched("redis-server", None, "redis-server", account)


def _postgres_folders() -> Iterator[Path]:
    for entry in os.get_exec_path():
        if found := shutil.which("postgres", path=entry):
            yield Path(found).resolve().parent
    for pattern in POSTGRES_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major_version(program: Path, account: Account) -> int | None:
    """None if the account cannot run the program, as when it lies in root's home."""
    try:
        result = subprocess.run(
            [program, "--version"], capture_output=True, timeout=30, check=True, **account.process_options()
        )
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.search(rb"(?:\(PostgreSQL\) |v=)(\d+)", result.stdout)
    return int(match[1]) if match else None


def _fetched(package: str, major: int | None, name: str, account: Account) -> Path:
    program = conda.fetch(package, major) / "bin" / name
    if _major_version(program, account) is None:
        raise LocalError(
            f"{program} does not run as user {account.uid}. Install {package} from this system's packages."
        )
    return program
