"""Reads YAML and JSON as people save them, remembering the line of each value; and writes what it reads.

Plain scalars follow YAML 1.2, so `no`, `1:30` and `2024-01-01` are text.
"""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from resman.client import syntax_causes

Path = tuple[str | int, ...]

MAX_BYTES = 2 * 1024**2
MAX_VALUES = 100_000  # with aliases expanded
MAX_CHARACTERS = 4 * 1024**2  # likewise
MAX_DEPTH = 64

TAG = "tag:yaml.org,2002:"
INTEGER = re.compile(r"[-+]?[0-9]{1,100}$")
DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$")
PLAIN = {
    "null": re.compile(r"(~|null|Null|NULL|)$"),
    "bool": re.compile(r"(true|True|TRUE|false|False|FALSE)$"),
    "int": INTEGER,
    "float": DECIMAL,
    "merge": re.compile(r"<<$"),
}


class FileError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Document:
    data: Any = None
    lines: dict[Path, int] = field(default_factory=dict)
    faults: list[FileError] = field(default_factory=list)
    no_break_lines: set[int] = field(default_factory=set)  # where one stands in for a space, and YAML kept it as text

    def line_of(self, path: Path) -> int:
        """Of the value, or else of the nearest one that would hold it."""
        return next(self.lines[path[:end]] for end in range(len(path), -1, -1) if path[:end] in self.lines)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {None: [(TAG + name, form) for name, form in PLAIN.items()]}


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either version of YAML would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """A script keeps its lines. PyYAML quotes what a block cannot hold."""
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


_Dumper.add_implicit_resolver(TAG + "float", DECIMAL, list("-+.0123456789"))


def write(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=120)


def read(content: bytes, is_text: Callable[[Path], bool], *, exact_json: bool = False) -> Iterator[Document]:
    """Raises `FileError` where it cannot read on.

    Where `is_text` says so, `1.10` and `true` stay as written. With `exact_json`, JSON keeps its own types.
    """
    text = decode(content)
    if is_json := text.lstrip().startswith("{"):
        text = _json_as_yaml(text)
    builder = _Builder(lambda path: not (is_json and exact_json) and is_text(path))
    try:
        if line := syntax_causes.line_of_json_comment(text):
            raise FileError(line, syntax_causes.JSON_COMMENT)
        for node in yaml.compose_all(text, _Loader):
            builder.document = document = Document(lines={(): _line(node)})
            document.data = builder.build(node, ())
            yield document
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a credential
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if cause := syntax_causes.line_of_no_break_space(text, line):
            raise FileError(cause, syntax_causes.NO_BREAK_SPACE) from None
        if text[(index := error.problem_mark.index if error.problem_mark else 0) : index + 1] == "\t":
            raise FileError(line, syntax_causes.TAB) from None
        begun = f" (from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise FileError(
            line, f"{error.context}{begun}: {error.problem}" if error.context else str(error.problem)
        ) from None
    except yaml.reader.ReaderError as error:
        raise FileError(text.count("\n", 0, error.position) + 1, "A control character is not allowed") from None
    except RecursionError:
        raise FileError(1, f"The file is nested more than {MAX_DEPTH} deep") from None


def warnings_of(name: str, documents: Iterable[Document]) -> list[str]:
    """They name the cause if the file is then refused, and what was probably not meant if it is accepted."""
    lines = sorted(line for document in documents for line in document.no_break_lines)
    return [f"Warning: {name}:{line}: {syntax_causes.NO_BREAK_SPACE}" for line in lines]


def decode(content: bytes, max_bytes: int = MAX_BYTES) -> str:
    if len(content) > max_bytes:
        raise FileError(1, f"The file is larger than {max_bytes:,} bytes")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(line, "The file is neither UTF-8 nor UTF-16. Save it as UTF-8") from None
    return re.sub(r"(?m)^\ufeff", "", text)  # YAML 1.2 allows a BOM before each document, and PyYAML does not


def _json_as_yaml(text: str) -> str:
    """PyYAML refuses JSON's tabs, and reads some characters of its strings as line breaks."""

    def mend(match: re.Match[str]) -> str:
        return " " if match[0] == "\t" else re.sub("[\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", match[0])

    return re.sub(r'\t|"(?:[^"\\\n]|\\.)*+"?', mend, text)


class _Builder:
    def __init__(self, is_text: Callable[[Path], bool]) -> None:
        self.document = Document()
        self._is_text = is_text
        self._values = self._characters = 0

    def build(self, node: yaml.Node, path: Path) -> Any:
        self._count(node, len(path))
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, path)
        if node.tag not in {TAG + "map", TAG + "seq"}:
            raise FileError(_line(node), f"The tag {node.tag} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self._member(item, item, (*path, index)) for index, item in enumerate(node.value)]
        return {name: self._member(*pair, (*path, name)) for name, pair in self._pairs(node, len(path)).items()}

    def _member(self, place: yaml.Node, node: yaml.Node, path: Path) -> Any:
        self.document.lines[path] = _line(place)
        return self.build(node, path)

    def _pairs(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise FileError(_line(key), "A key must be text. Put quotes around a value that begins with {{")
            self._count(key, depth)
            if not key.style and syntax_causes.key_has_no_break_space(key.value):
                self.document.no_break_lines.add(_line(key))
            if key.tag == TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count(source, depth)
                    if not isinstance(source, yaml.MappingNode):
                        raise FileError(_line(key), "<< takes a mapping, or a list of them")
                    merged = self._pairs(source, depth + 1) | merged
            elif (name := _text(key)) in own:
                message = f"The key {name} is already on line {_line(own[name][0])}"
                self.document.faults.append(FileError(_line(key), message))
            else:
                own[name] = key, value
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, path: Path) -> Any:
        kind = node.tag.removeprefix(TAG)
        if kind != "str" and not (kind in PLAIN and PLAIN[kind].match(node.value)):
            raise FileError(_line(node), "This tag is not supported. Put quotes around text that begins with !")
        if kind == "str" and not node.style:
            follows_key = bool(path) and isinstance(path[-1], str) and self.document.lines[path] == _line(node)
            may_be_mapping = not (follows_key or self._is_text(path))
            if syntax_causes.value_has_no_break_space(node.value, may_be_mapping=may_be_mapping):
                self.document.no_break_lines.add(_line(node))
        if kind == "null":
            return None
        if kind in {"str", "merge"} or self._is_text(path):
            return _text(node)
        if kind == "float" and not math.isfinite(float(node.value)):
            raise FileError(_line(node), "The number is too large. If it is text, put quotes around it")
        return node.value.lower() == "true" if kind == "bool" else (int if kind == "int" else float)(node.value)

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise FileError(_line(node), f"This is nested more than {MAX_DEPTH} deep, or an anchor holds itself")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            most = f"{MAX_VALUES:,} keys and values, or {MAX_CHARACTERS:,} characters"
            raise FileError(_line(node), f"With its aliases expanded, the file has more than {most}")


def _text(node: yaml.ScalarNode) -> str:
    """JSON escapes an emoji as two halves, which PyYAML leaves apart."""
    try:
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise FileError(_line(node), "A lone surrogate is not allowed") from None


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1
