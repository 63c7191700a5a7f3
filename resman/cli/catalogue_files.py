"""Joins files into the one document that the API applies, and traces its refusals back to their lines."""

import re
from collections.abc import Iterable
from typing import Any

from resman.client import yaml_files
from resman.client.yaml_files import Document, FileError, Path

SECTIONS = ("plugins", "queues", "applications", "runtime_configs", "users", "groups", "grants")
# Within a record, where only text can be meant.
TEXT = re.compile(
    r"name|version|description|plugin|queue|cohort|application_type|(parent|application)/(name|version)|(secret_)?env/.*"
    r"|user|group|username|email|members/\d+|oidc/(issuer|subject)"
    r"|attributes/(image|network|namespace|registry_secret|service_account)"
    r"|attributes/(command|allowed_images|node_selector|image_pull_secrets)/.*"
    r"|attributes/(hosts/\d+/(name|gpus/\d+/id)|registries/.*/(username|password))"
)


class CatalogueFiles:
    def __init__(self) -> None:
        self.body: dict[str, list[Any]] = {section: [] for section in SECTIONS}
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self._origins: dict[Path, tuple[str, Document, Path]] = {}
        self._names: list[str] = []

    def add(self, name: str, content: bytes) -> None:
        self._names.append(name)
        faults: list[FileError] = []
        try:
            documents = [each for each in yaml_files.read(content, _is_text) if each.data is not None]
            self.warnings += yaml_files.warnings_of(name, documents)
            if not documents:
                raise FileError(1, "The file declares nothing")
            for document in documents:
                faults += [*document.faults, *self._take(name, document)]
        except FileError as fault:
            faults.append(fault)
        self.faults += dict.fromkeys(f"{name}:{each.line}: {each}" for each in sorted(faults, key=lambda f: f.line))

    def traced(self, problems: Iterable[tuple[Path, str]]) -> list[str]:
        """Each problem of `body` as FILE:LINE: message, in the order of the files."""
        found = []
        for path, message in problems:
            if origin := self._origins.get(path[:2]):
                name, document, start = origin
                line, field = document.line_of((*start, *path[2:])), ".".join(map(str, path[2:]))
                found.append((self._names.index(name), line, f"{name}:{line}: {field and f'{field}: '}{message}"))
            else:
                found.append((0, 0, f"{', '.join(self._names)}: {message}"))
        return [text for *_, text in sorted(found)]

    def _take(self, name: str, document: Document) -> Iterable[FileError]:
        expected = f"the keys {', '.join(SECTIONS)}"
        if not isinstance(document.data, dict):
            yield FileError(document.line_of(()), f"Expected a mapping with {expected}")
            return
        for section, records in document.data.items():
            line = document.line_of((section,))
            if section not in SECTIONS:
                if not section.startswith("x-"):  # a place for anchors, as in Compose
                    yield FileError(line, f"{section}: Unknown key. A document has {expected}")
            elif not isinstance(records, list | None):
                yield FileError(line, f"{section}: Expected a list")
            else:
                for index, record in enumerate(records or ()):
                    self._origins[section, len(self.body[section])] = name, document, (section, index)
                    self.body[section].append(record)


def _is_text(path: Path) -> bool:
    return TEXT.fullmatch("/".join(map(str, path[2:]))) is not None
