"""Which paths of a folder its ignore files leave out. A match in any `.resmanignore` goes before git's rules."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

from resman.client.errors import InvalidError
from resman.client.workdir.git import Repository
from resman.client.workdir.patterns import IgnoreFile

GIT, GITIGNORE, RESMANIGNORE = ".git", ".gitignore", ".resmanignore"
NEVER_SENT = {GIT, ".resman"}  # the latter is where `resman up` keeps its database and its keys


@dataclass(frozen=True, slots=True)
class Rules:
    """Those that hold in one folder. Paths are absolute, and a later file goes before an earlier."""

    gits: tuple[IgnoreFile, ...] = ()
    own: tuple[IgnoreFile, ...] = ()
    ignore_case: bool = False
    # By folder, the names that are, or lead to, files which git tracks although it would ignore them.
    tracked: Mapping[str, set[str]] = field(default_factory=dict)
    only_tracked: bool = False  # the folder is ignored, so it is not even listed

    @classmethod
    def of(cls, folder: Path, repository: Repository | None) -> tuple[Self, bool]:
        """The rules in the folder, and whether git ignores the folder itself.

        The user has named it, so a parent's pattern that would leave it all out does not count. The others do.
        """
        if repository is None:
            return cls()._with_files(str(folder)), False
        way_down = [str(each) for each in (*reversed(folder.parents), folder) if each.is_relative_to(repository.top)]
        rules, in_git, is_ignored = cls()._in_repository(repository, folder), True, False
        for parent, child in pairwise(way_down):
            rules = rules._with_files(parent)
            in_git = in_git and not _ignores(rules.gits, child, is_folder=True)
            is_ignored = is_ignored or not in_git or bool(_ignores(rules.own, child, is_folder=True))
        if is_ignored:
            rules = cls()._in_repository(repository, folder, way_down)
            for parent in way_down[:-1]:
                rules = rules._with_files(parent, sparing=way_down)
        return rules._with_files(str(folder)), not in_git and str(folder) not in rules.tracked

    def takes(self, path: str, *, is_folder: bool) -> bool:
        folder, _, name = path.rpartition("/")
        if name in NEVER_SENT:
            return False
        if (is_ignored := _ignores(self.own, path, is_folder=is_folder)) is not None:
            return not is_ignored
        return name in self.tracked.get(folder, ()) or not _ignores(self.gits, path, is_folder=is_folder)

    def enter(self, folder: str, descriptor: int) -> tuple[Self, Collection[str]]:
        """The rules in a folder that these have taken, and the names there that they need to see."""
        if folder in self.tracked and self._is_ignored(folder):
            names = [name for name in self.tracked[folder] if os.path.lexists(f"{folder}/{name}")]
            return replace(self, only_tracked=True), names
        rules, names = replace(self, only_tracked=False) if self.only_tracked else self, os.listdir(descriptor)
        if GIT in names:  # the rules around it still hold for what it does not track, such as its `.env`
            rules = rules._in_repository(Repository(Path(folder)), Path(folder))
        return rules._with_files(folder) if GITIGNORE in names or RESMANIGNORE in names else rules, names

    def _is_ignored(self, folder: str) -> bool:
        if _ignores(self.own, folder, is_folder=True) is False:
            return False
        return self.only_tracked or bool(_ignores(self.gits, folder, is_folder=True))

    def _in_repository(self, repository: Repository, folder: Path, sparing: Sequence[str] = ()) -> Self:
        tracked: dict[str, set[str]] = {}
        for path in repository.tracked(folder, only_ignored=not self.gits):
            while len(path) > len(str(folder)):
                path, _, name = path.rpartition("/")
                tracked.setdefault(path, set()).add(name)
        rules = replace(self, ignore_case=repository.ignores_case, tracked=tracked)
        files = [it for each in repository.exclude_files() for it in rules._read(each, str(repository.top), sparing)]
        return replace(rules, gits=(*self.gits, *files))

    def _with_files(self, folder: str, sparing: Sequence[str] = ()) -> Self:
        gitignore = Path(folder, GITIGNORE)
        gits = () if gitignore.is_symlink() else self._read(gitignore, folder, sparing)  # git follows no link here
        return replace(
            self, gits=self.gits + gits, own=self.own + self._read(Path(folder, RESMANIGNORE), folder, sparing)
        )

    def _read(self, file: Path, folder: str, sparing: Sequence[str]) -> tuple[IgnoreFile, ...]:
        try:
            content = file.read_bytes() if file.is_file() else b""
        except OSError as error:  # what it is there to keep back must not be sent
            raise InvalidError(
                f"{file} cannot be read, so it is not known what to leave out: {error.strerror}."
            ) from None
        return (IgnoreFile(content, folder, ignore_case=self.ignore_case, sparing=sparing),) if content else ()


def _ignores(files: Sequence[IgnoreFile], path: str, *, is_folder: bool) -> bool | None:
    for file in reversed(files):
        if (verdict := file.ignores(os.fsencode(path), is_folder=is_folder)) is not None:
            return verdict
    return None
