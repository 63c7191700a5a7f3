"""Form fields that turn what people type into JSON values, and back. What is allowed is for the domain to say."""

import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from django import forms
from django.core.exceptions import ValidationError

from jobs.models import Condition
from jobs.util.errors import Problem
from resman.admin.display import indented
from resman.admin.widgets import CodeBox, Group, Row, Rows
from resman.metric_values import read_value


class Typed:
    """What a refused form gives back: the input as it was typed."""

    def __init__(self, data: Any) -> None:
        self.data = data


class ValueField(forms.Field):
    """Optional. Subclasses define `to_python` and its inverse, `show`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, **options)

    def show(self, value: Any) -> Any:
        raise NotImplementedError

    def describe(self, problem: Problem) -> str:
        """The problem's path starts inside this field's value."""
        return str(problem)

    def bound_data(self, data: Any, initial: Any) -> Typed:
        return Typed(data)

    def prepare_value(self, value: Any) -> Any:
        return value.data if isinstance(value, Typed) else self.show(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return self.to_python(data) != self.to_python(self.show(initial))
        except ValidationError:
            return True


def _text(typed: str | None) -> str:
    """Browsers send each line's end as CRLF."""
    return (typed or "").replace("\r\n", "\n").replace("\r", "\n")


class JsonField(ValueField):
    def __init__(self, example: str = "", **options: Any) -> None:
        super().__init__(widget=CodeBox(example), **options)

    def show(self, value: Any) -> str:
        return "" if value in (None, {}, []) else indented(value)

    def to_python(self, value: Any) -> Any:
        text = _text(value).strip()
        try:
            return json.loads(text.encode()) if text else None
        except json.JSONDecodeError as error:
            message = f"This is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}."
        except RecursionError:
            message = "This JSON is nested too deeply."
        except ValueError:
            message = "This JSON holds a number that is too long."
        raise ValidationError(message)


class WordsField(ValueField):
    """A command line. It is split as a shell would, but nothing is expanded."""

    def __init__(self, example: str, **options: Any) -> None:
        super().__init__(widget=CodeBox(example, spare_rows=0), **options)

    def show(self, value: Any) -> str:
        return shlex.join(value or ())

    def to_python(self, value: Any) -> list[str] | None:
        try:
            return shlex.split(_text(value)) or None
        except ValueError:
            raise ValidationError("A quote is not closed, or the text ends with a backslash.") from None

    def describe(self, problem: Problem) -> str:
        return _numbered("Word", problem)


class LinesField(ValueField):
    def __init__(self, example: str, **options: Any) -> None:
        super().__init__(widget=CodeBox(example), **options)

    def show(self, value: Any) -> str:
        return "\n".join(value or ())

    def to_python(self, value: Any) -> list[str] | None:
        return [line.strip() for line in _text(value).split("\n") if line.strip()] or None

    def describe(self, problem: Problem) -> str:
        return _numbered("Line", problem)


class IdsField(ValueField):
    def show(self, value: Any) -> str:
        return _shown(value)

    def to_python(self, value: Any) -> list[float] | None:
        try:
            return _numbers(_text(value)) or None
        except ValueError:
            raise ValidationError("Give ids, with commas between them.") from None

    def describe(self, problem: Problem) -> str:
        return problem.message


def _numbered(thing: str, problem: Problem) -> str:
    first = problem.path[0] if problem.path else None
    return f"{thing} {first + 1}: {problem.message}" if isinstance(first, int) else str(problem)


def _number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _numbers(text: str) -> list[float]:
    return [_number(word) for word in text.replace(",", " ").split()]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return "" if value is None else str(value).removesuffix(".0")


class NumbersField(ValueField):
    """An object of numbers, with a box for each key."""

    boxes: ClassVar[Mapping[str, tuple[str, Callable[[str], Any]]]]  # key: its caption, and how it is read

    def __init__(self, **options: Any) -> None:
        super().__init__(widget=Group({key: caption for key, (caption, _) in self.boxes.items()}), **options)

    def show(self, value: Any) -> Row:
        return {key: _shown((value or {}).get(key)) for key in self.boxes}

    def to_python(self, value: Any) -> dict[str, Any] | None:
        numbers = {}
        for key, (caption, read) in self.boxes.items():
            try:
                if text := value[key].strip():
                    numbers[key] = read(text)
            except ValueError:
                raise ValidationError(f"{caption}: Enter a plain number, without a unit.") from None
        return numbers or None

    def describe(self, problem: Problem) -> str:
        box = self.boxes.get(str(problem.path[0])) if problem.path else None
        return f"{box[0]}: {problem.message}" if box else str(problem)


class ResourcesField(NumbersField):
    boxes = {"cpu": ("CPU cores", _number), "memory_gb": ("GiB of memory", _number), "nvidia_gpu": ("GPUs", _number)}


class BudgetField(NumbersField):
    boxes = {"cpu_hours": ("CPU-hours", _number), "gpu_hours": ("GPU-hours", _number)}


class RetryField(NumbersField):
    boxes = {
        "max_attempts": ("Attempts", _number),
        "backoff_seconds": ("Backoff seconds", _number),
        "memory_factor": ("Memory factor", _number),
        "on_exit_codes": ("Exit codes", _numbers),
    }


def _cell(example: str) -> forms.Widget:
    return CodeBox(example, spare_rows=0)


def _by_first_column(rows: list[Row], column: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for number, row in enumerate(rows, 1):
        if not (key := row[column].strip()):
            raise ValidationError(f"Row {number} has no {column}.")
        if key in found:
            raise ValidationError(f"The {column} {key} is given twice.")
        found[key] = row
    return found


class PairsField(ValueField):
    def __init__(self, name: str = "NAME", value: str = "value", **options: Any) -> None:
        super().__init__(widget=Rows({"name": _cell(name), "value": _cell(value)}), **options)

    def show(self, value: Any) -> list[Row]:
        return [{"name": name, "value": text} for name, text in sorted((value or {}).items())]

    def to_python(self, value: Any) -> dict[str, str] | None:
        return {name: _text(row["value"]) for name, row in _by_first_column(value, "name").items()} or None

    def describe(self, problem: Problem) -> str:
        return f"{problem.path[0]}: {problem.message}" if problem.path else problem.message


class RequirementsField(PairsField):
    def __init__(self, **options: Any) -> None:
        super().__init__(name="metric", **options)

    def to_python(self, value: Any) -> dict[str, Any] | None:
        return {key: read_value(typed) for key, typed in (super().to_python(value) or {}).items()} or None


class MountsField(ValueField):
    def __init__(self, **options: Any) -> None:
        mode = forms.Select(choices=[("rw", "read and write"), ("ro", "read only")])
        columns = {"source": _cell("volume or /host/path"), "path": _cell("/path/in/container"), "mode": mode}
        super().__init__(widget=Rows(columns), **options)

    def show(self, value: Any) -> list[Row]:
        targets = {source: {"path": to} if isinstance(to, str) else to for source, to in (value or {}).items()}
        return [
            {"source": source, "path": target["path"], "mode": "ro" if target.get("read_only") else "rw"}
            for source, target in targets.items()
        ]

    def to_python(self, value: Any) -> dict[str, Any] | None:
        return {
            source: {"path": row["path"].strip(), "read_only": True} if row["mode"] == "ro" else row["path"].strip()
            for source, row in _by_first_column(value, "source").items()
        } or None

    describe = PairsField.describe


class PrerequisitesField(ValueField):
    def __init__(self, **options: Any) -> None:
        condition = forms.Select(choices=[(word, f"has {word}") for word in Condition.values])
        super().__init__(widget=Rows({"job": _cell("a job's id"), "condition": condition}), **options)

    def show(self, value: Any) -> list[Row]:
        return [{"job": str(each["job_id"]), "condition": each["condition"]} for each in value or ()]

    def to_python(self, value: Any) -> list[dict[str, Any]] | None:
        try:
            return [{"job_id": int(row["job"]), "condition": row["condition"]} for row in value] or None
        except ValueError:
            raise ValidationError("Name each job by its id, which is a whole number.") from None

    def describe(self, problem: Problem) -> str:
        return _numbered("Row", problem)
