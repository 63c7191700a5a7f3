"""Users' values as JSON text, which gives back NUL, lone surrogates, the order of keys and `1.0`."""

import json
import math
from typing import Any

from pydantic_core import PydanticSerializationError, to_json


def dump(value: Any) -> str:
    """NaN and the infinities become null."""
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # a lone surrogate, which only an escape can carry
        return json.dumps(finite(value), separators=(",", ":"))


def finite(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return None
        case dict():
            return {key: finite(item) for key, item in value.items()}
        case list() | tuple():
            return [finite(item) for item in value]
    return value
