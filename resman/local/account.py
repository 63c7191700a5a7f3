"""The account that the private servers run as. PostgreSQL refuses root, and Redis has no need of it."""

import os
import pwd
from dataclasses import dataclass
from typing import Any

from resman.local.errors import LocalError


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def unprivileged(cls) -> "Account":
        """Our own account, unless that is root."""
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        for name in ("postgres", "nobody"):
            try:
                entry = pwd.getpwnam(name)
            except KeyError:
                continue
            return cls(entry.pw_uid, entry.pw_gid)
        raise LocalError("PostgreSQL cannot run as root, and this machine has no user `postgres` or `nobody`.")

    @property
    def is_ours(self) -> bool:
        return self.uid == os.geteuid()

    def process_options(self) -> dict[str, Any]:
        """Arguments for `subprocess` that start a server as this account, with none of our environment."""
        options = {"cwd": "/", "env": {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}}
        return options if self.is_ours else {**options, "user": self.uid, "group": self.gid, "extra_groups": []}

    def give(self, path_or_descriptor: os.PathLike[str] | int) -> None:
        if not self.is_ours:
            os.chown(path_or_descriptor, self.uid, self.gid)
