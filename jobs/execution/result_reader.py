"""Fetches the result of an attempt whose container has ended."""

import json

from jobs.db.transactions import storable
from jobs.execution.attempt_secrets import AttemptSecrets
from jobs.execution.masking_throttle import MaskingTooSlowError
from jobs.models import Attempt, Result
from jobs.sweeps import result_files
from jobs.util import crypto
from plugins.base import Engine
from plugins.results import UnreadableResultError
from plugins.values import Workload


def read_result(engine: Engine, attempt: Attempt, workload: Workload, secrets: AttemptSecrets) -> Result | None:
    """Unsaved, and None if it wrote none. Raises `UnreachableError` or `MaskingBusyError`, to be called again."""
    try:
        if not (content := engine.result(attempt.container_id, workload)).strip():
            return None
        masked = secrets.masked_json(result_files.parse(content))
        return Result(attempt_id=attempt.pk, content=json.dumps(masked, ensure_ascii=False))
    except UnreadableResultError as error:
        problem = secrets.masked_words(attempt, f"The result file {error}.")
    except (MaskingTooSlowError, crypto.UndecryptableError):
        problem = "The result is left out, as the job's secrets could not be masked in it."
    return Result(attempt_id=attempt.pk, problem=storable(problem))
