"""Simulated replicas that end with a result."""

import json

from jobs import state
from jobs.models import Reason, Result
from plugins.values import ContainerState, Phase
from tests.support.simulated import report, start


def finish_with(job, replica, result=None, *, problem="", exit_code=0):
    attempt = start(job, replica)
    container = ContainerState(id=attempt.container_id, phase=Phase.ENDED, exit_code=exit_code)
    written = Result(attempt_id=attempt.pk, content="" if problem else json.dumps(result), problem=problem)
    report(state.Ended(attempt, Reason.EXIT_CODE if exit_code else None, "exited", container, result=written))
