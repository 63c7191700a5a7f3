"""Image references, read as container runtimes read them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from plugins.image_names import registry_of
from plugins.values import PullPolicy

_HOST_LABEL = r"[A-Za-z0-9]+(?:-+[A-Za-z0-9]+)*"
_REGISTRY = re.compile(rf"(?:{_HOST_LABEL}(?:\.{_HOST_LABEL})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?")
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_AFTER_REGISTRY = re.compile(
    rf"(?P<path>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha\d+:[0-9a-f]{{32,}}))?",
    re.ASCII,
)

_PULL_POLICIES = {policy.value: policy for policy in PullPolicy} | {"ifnotpresent": PullPolicy.IF_MISSING}


@dataclass(frozen=True, slots=True)
class Image:
    registry: str  # empty for the default one
    name: str  # with the registry, and without tag or digest
    tag: str
    digest: str

    @classmethod
    def parse(cls, reference: str) -> Self:
        registry = registry_of(reference)
        prefix = f"{registry}/" if registry else ""
        parts = _AFTER_REGISTRY.fullmatch(reference.removeprefix(prefix))
        if not parts or (registry and not _REGISTRY.fullmatch(registry)):
            raise ValueError("An image is written [registry/]name[:tag][@digest], with its name in lower case")
        return cls(registry, prefix + parts["path"], parts["tag"] or "", parts["digest"] or "")

    @property
    def usual_pull_policy(self) -> PullPolicy:
        return PullPolicy.ALWAYS if self.tag in {"", "latest"} and not self.digest else PullPolicy.IF_MISSING

    def matches(self, glob: str) -> bool:
        # `busybox:*` must not let in busybox:5000/x, nor `team*` let in team.example.org/x: those are other registries.
        registry_glob = registry_of(glob) or ("*" if glob.startswith("*") else "")
        return fnmatchcase(self.registry, registry_glob) and any(
            fnmatchcase(spelling, glob) for spelling in self._spellings(glob)
        )

    def _spellings(self, glob: str) -> list[str]:
        if not self.digest:
            tagged = f"{self.name}:{self.tag or 'latest'}"
            return [tagged, self.name] if self.tag in {"", "latest"} else [tagged]
        # Runtimes ignore a tag that stands beside a digest, so the tag alone proves nothing.
        spellings = [f"{self.name}@{self.digest}"]
        if "@" in glob or glob.endswith(":*"):
            spellings.append(f"{self.name}:{self.tag}@{self.digest}")
        return spellings


def is_allowed(reference: str | None, globs: Iterable[str]) -> bool:
    """Only `*` allows a job that has no image at all."""
    if reference is None:
        return "*" in globs
    return any(map(Image.parse(reference).matches, globs))


def parse_pull_policy(text: str) -> PullPolicy:
    if policy := _PULL_POLICIES.get(text.lower()):
        return policy
    raise ValueError("The pull policy is always, if_missing (or IfNotPresent) or never")
