"""Reads what a replica wrote to `$RESMAN_RESULT_FILE`."""

import json
import math
from typing import Any

from jobs.util import limits
from jobs.util.errors import InvalidError
from plugins.results import UnreadableResultError


def parse(content: bytes) -> dict[str, Any]:
    """NaN and the infinities become text, as JSON has no such numbers. No error quotes the content."""
    try:
        result = json.loads(content, parse_constant=str, parse_float=_finite_or_text)
        limits.check_json(result)
    except json.JSONDecodeError as error:
        raise UnreadableResultError(f"is not valid JSON: {error}") from None
    except UnicodeDecodeError:
        raise UnreadableResultError("is not UTF-8") from None
    except ValueError:
        raise UnreadableResultError("has a number with too many digits") from None
    except RecursionError:
        raise UnreadableResultError(f"is nested more than {limits.MAX_JSON_DEPTH} deep") from None
    except InvalidError as error:
        raise UnreadableResultError(f"cannot be stored. {error.problems[0].message}") from None
    if not isinstance(result, dict):
        raise UnreadableResultError('holds JSON, but not an object such as {"loss": 0.25}')
    return result


def _finite_or_text(written: str) -> float | str:
    return number if math.isfinite(number := float(written)) else json.dumps(number)
