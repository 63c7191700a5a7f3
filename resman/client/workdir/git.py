"""What git knows of a folder. If git is missing or refuses the repository, its files still say what to ignore."""

import os
import subprocess
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self


class Repository:
    def __init__(self, top: Path) -> None:
        self.top = top

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        return next((cls(each) for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)

    @property
    def ignores_case(self) -> bool:
        return self._config.get("core.ignorecase", "false").lower() in {"true", "yes", "on", "1"}

    def exclude_files(self) -> list[Path]:
        """The user's and then the repository's, which goes before it."""
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        own = ".git/info/exclude"
        if not (self.top / ".git").is_dir():  # a submodule, or a second working tree
            own = self._git("rev-parse", "--git-path", "info/exclude").removesuffix("\n") or own
        return [self.top / self._config.get("core.excludesfile", usual), self.top / own]

    def tracked_though_ignored(self, folder: Path) -> list[str]:
        """As `git add --force` leaves them. The paths are absolute."""
        listed = self._git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", folder=folder)
        return [str(folder / each) for each in listed.split("\0") if each]

    def commit(self) -> str | None:
        return self._git("rev-parse", "--quiet", "--verify", "HEAD").strip() or None

    def is_clean(self, does_not_count: Callable[[str], bool]) -> bool | None:
        """Whether no file is changed, or new and not ignored. None if git does not say."""
        listed = self._git("status", "--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all")
        changes = listed.split("\0")[1:-1]  # after the branch, each is two letters, a space and a path
        return all(does_not_count(str(self.top / each[3:])) for each in changes) if listed else None

    @cached_property
    def _config(self) -> dict[str, str]:
        listed = self._git("config", "--null", "--type=path", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
        return dict(each.partition("\n")[::2] for each in listed.split("\0"))

    def _git(self, *arguments: str, folder: Path | None = None) -> str:
        """Empty if it fails."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
        try:
            result = subprocess.run(
                command, cwd=folder or self.top, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return ""
        return os.fsdecode(result.stdout)
