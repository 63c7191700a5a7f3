"""What must be masked in all that one attempt's container prints, and in what its runtime says of it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from jobs.access import controller_tokens
from jobs.db.transactions import borrowed_connection
from jobs.execution.assignments import Assignment
from jobs.execution.log_masker import LogMasker
from jobs.execution.masking_throttle import MaskingBusyError, MaskingTime, MaskingTooSlowError
from jobs.execution.reporter import StaleReportError
from jobs.flows import credentials
from jobs.flows.definition import parse
from jobs.flows.exposed_ports import keys_to_mask
from jobs.flows.policy import definition_of
from jobs.models import Attempt, Step
from jobs.models.attempt import LIVE
from jobs.rollouts import runner_tokens
from jobs.secrets import masks
from jobs.secrets.masking import Masker, Progress, mask_text, patterns_of
from jobs.secrets.references import reveal
from jobs.util import crypto
from plugins.errors import CannotRunError
from plugins.output import Output
from plugins.values import Workload

MAX_SECRET_LINES = 10_000  # each is a search through all of the output
KEY_MISSING = "this worker lacks the key that decrypts the job's secrets, and so cannot mask them"
JOB_TOKEN = re.compile(rf"(?:{controller_tokens.PREFIX}|{runner_tokens.PREFIX})[0-9]{{1,18}}_[0-9a-f]{{64}}")


class AttemptSecrets:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._passed_tokens = _tokens_in(assignment.workload)
        names = (assignment.controller_name, assignment.runner_name)
        has_values = any(each.variable for each in assignment.secrets) or any(names) or self._passed_tokens
        # None until they are read from the database, which an attempt that is given nothing is spared.
        self._patterns: frozenset[bytes] | None = None if has_values or assignment.is_operation else frozenset()
        self.masking_time = MaskingTime(assignment.owner)
        self._is_given = False

    def remember(self, revealed: Workload, other_secrets: Iterable[str] = ()) -> None:
        """Call it before each try at making the container. Raises `CannotRunError`."""
        if self._patterns is not None and not self._is_given:
            return
        values = self._values([revealed.env[each.variable] for each in self._assignment.secrets if each.variable])
        values |= {*_tokens_in(revealed), *other_secrets}
        if (lines := sum(len(value.encode().splitlines()) for value in values)) > MAX_SECRET_LINES:
            raise CannotRunError(f"its secrets have {lines:,} lines in all, and the most is {MAX_SECRET_LINES:,}")
        if not values:
            self._patterns = frozenset()
            return
        try:
            with borrowed_connection():
                masks.add(self._assignment.attempt.pk, values)
        except crypto.UndecryptableError:
            raise CannotRunError(KEY_MISSING) from None
        self._patterns, self._is_given = None, True

    def log_masker(self) -> LogMasker:
        """One that goes on from where the stored log ends. Use it within turns of `masking_time`."""
        progress = {} if self._patterns == frozenset() else self._read()
        return LogMasker(self._load(), progress, self.masking_time.pause)

    def masked_output(self, output: Iterable[Output]) -> Iterator[Output]:
        """Read it within a turn of `masking_time`."""
        timed = self.masking_time.run
        maskers = defaultdict[str, Masker](partial(Masker, self._load(), pause=self.masking_time.pause))
        for each in output:
            masker = maskers[each.stream]
            yield replace(each, data=timed(masker.feed, each.data) + (timed(masker.flush) if each.is_cut else b""))
        for stream, masker in maskers.items():
            yield Output(timed(masker.flush), stream)

    def masked_words(self, attempt: Attempt, words: str) -> str:
        """A runtime's message may quote the container's output or environment."""
        if not words or not (self._is_given or attempt.container_id):
            return words
        own_time = MaskingTime(self._assignment.owner)
        try:
            with own_time.turn():
                return own_time.run(mask_text, self._load(), words, own_time.pause)
        except (MaskingBusyError, MaskingTooSlowError):
            return "has a message that is left out, as it takes too long to mask"
        except crypto.UndecryptableError:
            return f"has a message that is left out, as {KEY_MISSING}"

    def masked_json(self, value: Any) -> Any:
        """Each key and value by itself, so that it stays JSON. A number that shows a secret becomes text."""
        if not (patterns := self._load()):
            return value
        own_time = MaskingTime(self._assignment.owner)

        def mask(part: Any) -> Any:
            if isinstance(part, dict):
                return {mask(key): mask(item) for key, item in part.items()}
            if isinstance(part, list):
                return [mask(item) for item in part]
            text = part if isinstance(part, str) else json.dumps(part)
            masked = mask_text(patterns, text, own_time.pause)
            return part if masked == text else masked

        with own_time.turn():
            return own_time.run(mask, value)

    def _load(self) -> frozenset[bytes]:
        if self._patterns is None:
            self._read()
        return self._patterns or frozenset()

    def _read(self) -> dict[str, Progress]:
        with borrowed_connection():
            values, progress = masks.load(self._assignment.attempt.pk) or (self._reconstruct(), {})
        self._patterns = patterns_of(values)
        return progress

    def _reconstruct(self) -> set[str]:
        """For a container of which nothing is on record, the secrets as they are now."""
        attempt, found = self._assignment.attempt, list[str]()
        if not Attempt.objects.filter(LIVE, pk=attempt.pk).exists():  # its record went with its end
            raise StaleReportError(attempt.container_name)
        for reference in self._assignment.secrets:
            with suppress(CannotRunError):
                found += reveal(Workload(), [replace(reference, must_be_shared=False)]).env.values()
        if self._assignment.is_operation:
            found += _secrets_of_op(attempt)
        if values := self._values(found):
            masks.add(attempt.pk, values)
        return values

    def _values(self, named: Iterable[str]) -> set[str]:
        assignment = self._assignment
        values = {*named, *self._passed_tokens}
        if assignment.controller_name:
            values.add(controller_tokens.issue(assignment.attempt.job_id, assignment.controller_name))
        if assignment.runner_name:
            values.add(runner_tokens.issue(assignment.attempt.job_id, assignment.runner_name))
        return values


def _secrets_of_op(attempt: Attempt) -> set[str]:
    step = Step.objects.select_related("job__flow").get(pk=attempt.step_id)
    written = definition_of(step.job.flow)
    return credentials.in_definition(written) | keys_to_mask(step.job, parse(written), step.index)


def _tokens_in(workload: Workload) -> set[str]:
    """A controller or a runner may hand its token on to a job that it submits."""
    return {token for text in (*workload.env.values(), *workload.arguments) for token in JOB_TOKEN.findall(text)}
