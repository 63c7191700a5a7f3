"""Every change to the state of a job or an attempt.

Each function takes a set of rows, locks their jobs, checks what is stored, and commits the change with its events.
Repeating a call does no harm.
"""

from jobs.state.admitting import admit
from jobs.state.opening import open_job, open_jobs
from jobs.state.reporting import Ended, Launched, Progressed, Removed, Report, apply_reports
from jobs.state.stopping import request_clean, request_stop
from jobs.state.transitions import finish_cleaning

__all__ = [
    "Ended",
    "Launched",
    "Progressed",
    "Removed",
    "Report",
    "admit",
    "apply_reports",
    "finish_cleaning",
    "open_job",
    "open_jobs",
    "request_clean",
    "request_stop",
]
