"""What git knows of a folder. If git is missing or refuses the repository, its files still say what to ignore."""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

# In a hook, git sets these for its own repository, which need not be this one.
_OF_ONE_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}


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
        return [self.top / self._config.get("core.excludesfile", usual), self._common_folder() / "info" / "exclude"]

    def tracked(self, folder: Path, *, only_ignored: bool) -> list[str]:
        """The paths are absolute. Ignored ones are as `git add --force` leaves them."""
        choice = ("--ignored", "--exclude-standard") if only_ignored else ()
        listed = self._git("ls-files", "-z", "--cached", *choice, folder=folder)
        return [str(folder / each) for each in listed.split("\0") if each]

    def commit(self) -> str | None:
        return self._git("rev-parse", "--quiet", "--verify", "HEAD").strip() or None

    def is_clean(self, does_not_count: Callable[[str], bool]) -> bool | None:
        """Whether no file is changed, or new and not ignored. None if git does not say."""
        listed = self._git("status", "--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all")
        changes = listed.split("\0")[1:-1]  # after the branch, each is two letters, a space and a path
        return all(does_not_count(str(self.top / each[3:])) for each in changes) if listed else None

    def _common_folder(self) -> Path:
        """The `.git` of a submodule or a second working tree is a file that names it."""
        folder = self.top / ".git"
        with suppress(OSError):
            folder = self.top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
            folder /= os.fsdecode((folder / "commondir").read_bytes()).rstrip("\r\n")
        return folder

    @cached_property
    def _config(self) -> dict[str, str]:
        listed = self._git("config", "--null", "--type=path", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
        return dict(each.partition("\n")[::2] for each in listed.split("\0"))

    def _git(self, *arguments: str, folder: Path | None = None) -> str:
        """Empty if it fails."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
        env = {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}
        try:
            result = subprocess.run(
                command, cwd=folder or self.top, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return ""
        return os.fsdecode(result.stdout)
