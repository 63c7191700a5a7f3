"""Reads a flow's definition, and traces its faults back to their lines."""

import re
from collections.abc import Iterable
from typing import BinaryIO

from resman.client import yaml_files
from resman.client.yaml_files import FileError, Path

# Where only text can be meant, so that YAML needs no quotes around 0.1 or true.
TEXT = re.compile(
    r"version|deployment_id|global/(env|variables|entrypoint)/.*|ops/\d+/(id|execution/(group|depends_on/\d+))"
    r"|ops/\d+/args/((cmd|entrypoint|aliases)(/\d+)?|env/.*|name|volumes/\d+/name|authentication/.*)"
    r"|ops/\d+/args/(resources/\d+/revision|expose/.*/(expected_response|headers/.*))"
)


class FlowFile:
    def __init__(self, file: BinaryIO) -> None:
        self.name: str = getattr(file, "name", "<stdin>")
        content = file.read(yaml_files.MAX_BYTES + 1)
        self.warnings: list[str] = []
        try:
            documents = list(yaml_files.read(content, _is_text, exact_json=True))  # as the API would judge it
            self.warnings = yaml_files.warnings_of(self.name, documents)
            self._document = _only_one(documents)
            faults = self._document.faults
        except FileError as fault:
            faults = [fault]
        self.faults = [f"{self.name}:{each.line}: {each}" for each in faults]

    @property
    def definition(self) -> dict[str, object]:
        """Only if there are no `faults`."""
        return self._document.data

    def traced(self, problems: Iterable[tuple[Path, str]]) -> list[str]:
        """Each as FILE:LINE: PATH: message, in the order of the file."""
        found = sorted((self._document.line_of(path), ".".join(map(str, path)), text) for path, text in problems)
        return [f"{self.name}:{line}: {field and f'{field}: '}{text}" for line, field, text in found]


def _only_one(documents: Iterable[yaml_files.Document]) -> yaml_files.Document:
    found = [each for each in documents if each.data is not None]
    if len(found) > 1:
        raise FileError(found[1].line_of(()), "A file holds one definition")
    if not found or not isinstance(found[0].data, dict):
        raise FileError(1, "Expected a definition, with the keys version, type and ops")
    return found[0]


def _is_text(path: Path) -> bool:
    return TEXT.fullmatch("/".join(map(str, path))) is not None
