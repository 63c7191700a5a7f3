"""Reads a job file, and traces what is wrong with it back to its lines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from resman.client import yaml_files
from resman.client.errors import JobFileError, Problem
from resman.client.job_files import keys
from resman.client.job_files.keywords import Key, Keywords, below, keyword_of, names_in, overlay, value_of
from resman.client.params import ParamsError, as_texts, combine
from resman.client.paths import LocalPath
from resman.client.spelling import nearest
from resman.client.submissions import NAME_LENGTH
from resman.client.yaml_files import FileError

Place = yaml_files.Path
Fault = tuple[Place, str]

MAX_FAULTS = 50
_PIPES = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")  # as a shell's <(...) gives
_BRACES = ' Put quotes around a word with braces, as in ["--lr={lr}"]'


@dataclass(frozen=True, slots=True)
class _Layer:
    """The keys at one place: the top of the file, or a step."""

    place: Place
    keys: list[Key]
    keywords: Keywords


class JobFile:
    """A job or a pipeline, as a file of YAML or JSON describes it. Raises `JobFileError` if the file has faults.

    `overrides` are keywords of `Client.submit`. They replace the file's values, in each step if it has steps.
    """

    def __init__(self, path: LocalPath | None, content: bytes | None = None, **overrides: Any) -> None:
        self.source = "<stdin>" if path is None else os.fspath(path)
        is_piped = path is None or self.source.startswith(_PIPES)
        self._folder = Path() if is_piped else Path(self.source).parent  # as in Compose
        self._overrides = _given(overrides)
        self.warnings: list[str] = []
        if content is None:
            with Path(self.source).open("rb") as file:
                content = file.read(yaml_files.MAX_BYTES + 1)
        self._document = self._parse(content)
        self._top, *self._steps = self._layers(self._validate())

        stem = "job" if is_piped else Path(self.source).stem[:NAME_LENGTH]
        self.name: str = overrides.get("name") or self._top.keywords.get("name") or stem
        self.is_pipeline = bool(self._steps)
        #: The keywords of `Client.submit`: of the one job, or of each step, with its `needs`.
        self.jobs = [self._job(each) for each in self._steps] or [self._job(None)]
        self._refuse(self._job_faults())
        self.warnings += self._idle_placeholders()

    def trace(self, problem: Problem) -> str | None:
        """The server's objection as FILE:LINE: message, or None if it is to a value that an override gave."""
        field, layers = problem.location[1:], [self._top]
        if self.is_pipeline and field[:1] == ("steps",) and len(field) > 1:
            field, layers = field[2:], [self._steps[int(field[1])], self._top]
        if self._is_overridden(field):
            return None
        places = [
            (*layer.place, *key, *rest[:1])
            for layer in layers
            for key in layer.keys
            if (rest := below(keyword_of(key), field)) is not None
        ]
        if places:
            written = (each for each in places if each in self._document.lines)
            return self._describe(next(written, places[0]), problem.message)
        if len(layers) > 1:
            return self._describe(layers[0].place, str(Problem(("body", *field), problem.message)))
        return None

    def _is_overridden(self, field: Place) -> bool:
        rests = ((value, below(keyword, field)) for keyword, value in self._overrides.items() if keyword != "name")
        return any(
            rest is not None and (not rest or not isinstance(value, Mapping) or rest[0] in value)
            for value, rest in rests
        )

    def _parse(self, content: bytes) -> yaml_files.Document:
        try:
            documents = [each for each in yaml_files.read(content, keys.is_text) if each.data is not None]
            self.warnings = yaml_files.warnings_of(self.source, documents)
            if len(documents) > 1:
                raise FileError(documents[1].line_of(()), "A file holds one job. For several, list them under steps")
            if not documents or not isinstance(documents[0].data, dict):
                raise FileError(1, "Expected the keys of a job, such as image and command")
            faults = documents[0].faults
        except FileError as fault:
            in_list = "flow sequence" in str(fault) and str(fault).endswith("'{'")
            faults = [FileError(fault.line, f"{fault}.{_BRACES}") if in_list else fault]
        if faults:
            raise JobFileError([*self.warnings, *(f"{self.source}:{each.line}: {each}" for each in faults)])
        return documents[0]

    def _validate(self) -> keys.FileKeys:
        data = {key: value for key, value in self._document.data.items() if not keys.is_ignored(key)}
        try:
            return keys.FileKeys.model_validate(data)
        except ValidationError as error:
            raise self._error([_fault(each) for each in error.errors()]) from None

    def _layers(self, file: keys.FileKeys) -> list[_Layer]:
        layers, faults = [], list[Fault]()
        for place, given in [((), file), *((("steps", index), step) for index, step in enumerate(file.steps or ()))]:
            values = {key: value for key, value in _flattened(given) if key != ("steps",)}
            if given.image and given.app:
                faults.append(((*place, "app"), "Give either image or app"))
            for name in (given.attributes or {}).keys() & keys.NO_ATTRIBUTES:
                faults.append(((*place, "attributes", name), f"Give {name} as a key of its own, beside attributes"))
            keywords = {}
            for key, value in values.items():
                try:
                    keywords[keyword_of(key)] = value_of(key, value, self._folder)
                except (ValueError, ParamsError) as error:
                    if keyword_of(key) not in self._overrides:
                        faults.append(((*place, *key), str(error)))
            if "command" in keywords:  # a value is never pasted into a script
                keywords["placeholders"] = False if self._is_script(place) else None
            layers.append(_Layer(place, list(values), keywords))
        self._refuse(faults)
        return layers

    def _is_script(self, place: Place) -> bool:
        typed = self._document.data["steps"][place[1]] if place else self._document.data
        return isinstance(typed.get("command"), str)

    def _job(self, step: _Layer | None) -> Keywords:
        job = overlay({}, self._top.keywords)
        if step:
            job = overlay(job, step.keywords)
        overrides = dict(self._overrides)
        if "arguments" in overrides and "command" in job and "arguments" not in job:
            overrides["command"] = overrides.pop("arguments")
        if "command" in overrides:
            overrides.setdefault("placeholders", None)
        job = overlay(job, overrides) | {"name": step.keywords["name"] if step else self.name}
        if rows := job.pop("params_from", None):
            try:
                job["params"] = combine(rows, job.get("params") or {})
            except ParamsError as error:
                raise self._error([((*(step or self._top).place, "params_from"), str(error))]) from None
        return job

    def _idle_placeholders(self) -> Iterator[str]:
        for layer, job in zip(self._steps or [self._top], self.jobs, strict=True):
            names = names_in(job.get("params", {}))
            written = re.findall(r"(?<!\$)\{(\w+)\}", job["command"][-1]) if job.get("placeholders") is False else []
            if name := next((each for each in written if each in names), None):
                advice = f"{{{name}}} is not replaced in a command that is text. Write ${name} for the param's value"
                yield f"Warning: {self._describe((*layer.place, 'command'), advice)}"

    def _job_faults(self) -> Iterator[Fault]:
        for layer, job in zip(self._steps or [self._top], self.jobs, strict=True):
            if "image" not in job and "application" not in job:
                yield layer.place, "Give an image or an app"
            if job.get("placeholders") is False and job.get("arguments"):
                advice = "Put them in the text, or make it a list"
                yield (*layer.place, "arguments"), f"A command that is text takes no arguments. {advice}"

    def _refuse(self, faults: Iterable[Fault]) -> None:
        if found := list(faults):
            raise self._error(found)

    def _error(self, faults: list[Fault]) -> JobFileError:
        in_order = sorted(faults, key=lambda fault: self._document.line_of(fault[0]))
        return JobFileError([*self.warnings, *(self._describe(*each) for each in in_order[:MAX_FAULTS])])

    def _describe(self, place: Place, message: str) -> str:
        while place not in self._document.lines:
            place = place[:-1]
        key = ".".join(map(str, place))
        return f"{self.source}:{self._document.line_of(place)}: {key and f'{key}: '}{message}"


def _given(overrides: Mapping[str, Any]) -> Keywords:
    """Rows take the place of the file's `params_from`, so its other `params` still apply."""
    given = {keyword: value for keyword, value in overrides.items() if value is not None}
    if "params" in given:
        params = as_texts(given.pop("params"))
        given["params_from" if params and isinstance(params, list) else "params"] = params
    return given


def _fault(error: ErrorDetails) -> Fault:
    place, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        meant = nearest(str(place[-1]), known := keys.names_beside(place))
        return (
            place,
            f"Unknown key. Did you mean {meant}?" if meant else f"Unknown key. The keys are {', '.join(known)}",
        )
    if kind == "missing":
        return place[:-1], f"{place[-1]} is missing"
    if kind in {"dict_type", "model_type"}:
        return place, "Expected keys with values, each as NAME: VALUE"
    return place, error["msg"].removeprefix("Value error, ")


def _flattened(given: BaseModel) -> Iterator[tuple[Key, Any]]:
    """The keys that are written, even without a value."""
    for name in type(given).model_fields:
        if name not in given.model_fields_set:
            continue
        value = getattr(given, name)
        if name != "resources":
            yield (name,), value
        elif value is None:
            yield from (((name, each), None) for each in keys.Resources.model_fields)
        else:
            yield from (((name, *key), amount) for key, amount in _flattened(value))
