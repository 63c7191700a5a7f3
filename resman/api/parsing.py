"""Turns the parts of a request into typed values, or into a 422 that says where it is wrong."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from django.http import HttpRequest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from jobs.util.errors import InvalidError, Problem, problems_of
from jobs.util.limits import MAX_ID, check_json
from jobs.util.written_numbers import read_float
from resman.api.errors import InvalidRequestError, Source

Shape = TypeVar("Shape", bound=BaseModel)


def _plain_digits(value: object) -> object:
    # Pydantic alone would also take "1_0", " 1" and "1.0".
    if isinstance(value, str) and not re.fullmatch(r"-?[0-9]+", value):
        raise PydanticCustomError("int_parsing", "Input should be a valid integer")
    return value


DIGITS = BeforeValidator(_plain_digits)
Id = Annotated[int, Field(ge=-MAX_ID, le=MAX_ID), DIGITS]
Natural = Annotated[int, Field(ge=0, le=MAX_ID), DIGITS]
OpId = Annotated[str, Field(pattern=r"^[^\x00]*$")] | None


class Body(BaseModel):
    """The shape of a body. Types are never coerced, and the rules about values are the domain's."""

    model_config = ConfigDict(strict=True)


class _PathId(BaseModel):
    id: Id


def parse(shape: type[Shape], data: Mapping[str, Any], source: Source) -> Shape:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise InvalidRequestError(source, problems_of(error)) from None


def parse_query(shape: type[Shape], request: HttpRequest) -> Shape:
    return parse(shape, request.GET.dict(), "query")


def parse_id(name: str, text: str) -> int:
    try:
        return _PathId.model_validate({"id": text}).id
    except ValidationError as error:
        problems = [Problem((name,), problem.message, problem.kind) for problem in problems_of(error)]
        raise InvalidRequestError("path", problems) from None


def read_json(request: HttpRequest) -> Any:
    """The body as JSON, whatever its Content-Type: `curl -d` calls it a form."""
    if not request.body:
        raise InvalidError([Problem((), "The request needs a JSON body.", "missing")])
    try:
        # From bytes it detects a BOM, and UTF-16 as PowerShell writes it.
        return json.loads(request.body, parse_float=read_float)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise _not_json(str(error)) from None
    except ValueError:
        raise _not_json("a number has too many digits") from None
    except RecursionError:
        raise _not_json("it is nested too deeply") from None


def read_object(request: HttpRequest) -> dict[str, Any]:
    if not isinstance(data := read_json(request), dict):
        raise InvalidError([Problem((), "The body must be a JSON object.", "dict_type")])
    check_json(data)
    return data


def ignored_fields(parsed: BaseModel, data: Mapping[str, Any]) -> Iterator[str]:
    """The dotted names of what was sent but has no place in the shape."""
    attributes = {field.alias or name: name for name, field in type(parsed).model_fields.items()}
    for name, value in data.items():
        if name not in attributes:
            yield name
        elif isinstance(kept := getattr(parsed, attributes[name]), dict):
            yield from (f"{name}.{key}" for key in value if key not in kept)


def _not_json(cause: str) -> InvalidError:
    return InvalidError([Problem((), f"The body is not valid JSON: {cause}.", "json_invalid")])
