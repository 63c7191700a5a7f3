"""What in an op's `args` stands for something else, and how validation waits until that is known."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, WrapValidator

LITERAL = re.compile(r"%%((?:globals?|ops\.[^.%\s]+)\.[A-Za-z0-9._-]+)%%")
VARIABLES = "global.variables."
SPREAD = "__spread__"
PAIRS = "__pairs__"
REMOVE_IF_EMPTY = "__remove-if-empty__"

UNRESOLVED = "unresolved"  # the context for validating `args` as they were written


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


class _Spread(Shape):
    model_config = ConfigDict(alias_generator=lambda name: SPREAD if name == "source" else name)

    source: str
    chunked: bool = False


def holds_literal(value: object) -> bool:
    return isinstance(value, str) and LITERAL.search(value) is not None


def is_spread(value: object) -> bool:
    return isinstance(value, dict) and SPREAD in value


def one_of(shapes: dict[str, type[Shape]]) -> BeforeValidator:
    """Choose by `type`. Pydantic's own tagged union would put the tag into an error's path."""

    def choose(value: object, info: ValidationInfo) -> Shape:
        kind = value.get("type") if isinstance(value, dict) else None
        if not isinstance(kind, str) or kind not in shapes:
            raise ValueError(f"Expected an object whose type is {' or '.join(shapes)}")
        return shapes[kind].model_validate(value, context=info.context)

    return BeforeValidator(choose)


def _waiting_for(is_unknown: Callable[[Any], bool]) -> WrapValidator:
    def validate(value: object, check: Callable[[object], object], info: ValidationInfo) -> object:
        return value if info.context == UNRESOLVED and is_unknown(value) else check(value)

    return WrapValidator(validate)


def _is_unknown_item(value: object) -> bool:
    return value == REMOVE_IF_EMPTY or holds_literal(value)


def _stands_for_items(value: object) -> bool:
    if not is_spread(value):
        return _is_unknown_item(value)
    if not LITERAL.fullmatch(_Spread.model_validate(value).source):
        raise ValueError(f"In a list, {SPREAD} takes one literal, such as %%ops.ID.results.KEY%%")
    return True


OR_LITERAL = _waiting_for(holds_literal)
OR_MARKER = _waiting_for(_is_unknown_item)  # for an item of a list directly under `args`
OR_SPREAD = _waiting_for(_stands_for_items)
