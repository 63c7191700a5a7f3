"""The most that resman accepts. docs/reference/catalogue.md lists these."""

import math
import re
import sys
from collections.abc import Mapping

from jobs.util.errors import InvalidError

MAX_ID = 2**63 - 1
MAX_JSON_DEPTH = 64
MAX_JSON_VALUES = 100_000
MAX_JSON_SIZE = 4 * 1024**2  # characters, in keys and text
MAX_PROBLEMS = 20  # in one refusal

MIN_CPU = 0.001
MAX_CPU = 1_000_000
MAX_MEMORY_GB = 10_000_000
MAX_GPUS = 100_000
MAX_WORKER_INSTANCES = 2**31 - 1
MAX_REPLICAS = 100_000
MAX_BATCH = 1_000  # jobs in one submission
MAX_STEPS = 500  # of a pipeline
MAX_GANG = 1_000  # replicas that are admitted together
MAX_SECONDS = 366 * 24 * 3600
MAX_STOP_GRACE_SECONDS = 3600
MAX_PRIORITY = 1_000_000  # and its negative is the least
MAX_DEPENDENCIES = 1_000
MAX_JOB_INPUTS = 256
MAX_PARAMS = 100
MAX_PARAM_NAME_LENGTH = 100
MAX_ATTEMPTS = 100
MAX_EXIT_CODE = 255
MAX_MEMORY_FACTOR = 16
MAX_BUDGET_HOURS = 10**12

MAX_DECLARED = 2_000  # records in one apply
MAX_DECLARED_GRANTEES = 10_000  # users and groups, besides those
MAX_ANCESTORS = 32
MAX_NAME_LENGTH = 255
MAX_DESCRIPTION_LENGTH = 10_000
MAX_PATH_LENGTH = 4095
MAX_IMAGE_LENGTH = 512
MAX_ALLOWED_IMAGES = 1_000
MAX_MOUNTS = 256
MAX_PORTS = 256
MAX_SECRET_BYTES = 64 * 1024
MAX_SECRET_VARIABLES = 100
MAX_REQUIREMENTS = 64
MAX_LABELS = 256
MAX_LABEL_VALUE_LENGTH = 4096

# Linux's exec takes 128 KiB for each string with its NUL, and by default 2 MiB for them all.
MAX_EXEC_STRING_BYTES = 128 * 1024 - 1
MAX_EXEC_BYTES = 1024**2

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def check_json(value: object) -> None:
    """Raise `InvalidError` for what JSON or PostgreSQL cannot hold, and for what is too deep or too large."""
    values = characters = 0

    def visit(part: object, path: tuple[str | int, ...]) -> None:
        nonlocal values, characters
        values += 1
        characters += len(part) if isinstance(part, str) else 0
        if values > MAX_JSON_VALUES:
            raise InvalidError.at(*path[:1], message=f"The input has more than {MAX_JSON_VALUES:,} values")
        if characters > MAX_JSON_SIZE:
            raise InvalidError.at(*path[:1], message=f"The input is larger than {MAX_JSON_SIZE:,} characters")
        if len(path) > MAX_JSON_DEPTH:
            raise InvalidError.at(*path, message=f"The input is nested more than {MAX_JSON_DEPTH} deep")
        if isinstance(part, Mapping):
            for key, item in part.items():
                if fault := _fault(key) if isinstance(key, str) else "Only text is allowed":
                    raise InvalidError.at(*path, message=f"{fault} in a key")
                characters += len(key)
                visit(item, (*path, key))
        elif isinstance(part, list | tuple):
            for index, item in enumerate(part):
                visit(item, (*path, index))
        elif fault := _fault(part):
            raise InvalidError.at(*path, message=fault)

    visit(value, ())


def _fault(scalar: object) -> str | None:
    match scalar:
        case None:
            return None
        case str():
            if not (found := _UNSTORABLE.search(scalar)):
                return None
            return "NUL is not allowed" if found[0] == "\0" else "A lone surrogate is not allowed"
        case float():
            return None if math.isfinite(scalar) else "NaN and Infinity are not allowed"
        case int():
            # PostgreSQL returns 1e30 as an integer, and what was read must be accepted again.
            return None if abs(scalar) <= sys.float_info.max else "The integer is too large"
    return f"A {type(scalar).__name__} is not a JSON value"
