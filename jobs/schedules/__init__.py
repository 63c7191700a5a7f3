"""Schedules: a stored request for a job or a pipeline, which is submitted at the times of a cron expression."""

from jobs.schedules.defining import ScheduleFields, ScheduleRequest, change, create, delete, pause, resume
from jobs.schedules.firing import DUE, fire_due, run_now, skip_due
from jobs.schedules.reading import last_runs, statuses, with_token_state
from jobs.schedules.submitting import LABEL, NO_TOKEN

__all__ = [
    "DUE",
    "LABEL",
    "NO_TOKEN",
    "ScheduleFields",
    "ScheduleRequest",
    "change",
    "create",
    "delete",
    "fire_due",
    "last_runs",
    "pause",
    "resume",
    "run_now",
    "skip_due",
    "statuses",
    "with_token_state",
]
