"""Every change to the state of a job or an attempt.

Each function takes a set of rows, locks their jobs, checks what is stored, and commits the change with its events.
Repeating a call does no harm.
"""

from jobs.state.attendance import (
    INTERACTIVE_JOBS,
    claim_first_attachment,
    note_heartbeat,
    release_first_attachment,
    stop_abandoned,
    stop_jobs_with_cut_pipes,
    stop_unattended_jobs,
)
from jobs.state.backoff import end_backoffs, release_hold
from jobs.state.clean import finish_cleaning
from jobs.state.commit import commit_plan
from jobs.state.create import open_job, open_jobs
from jobs.state.default_resources import give_defaults
from jobs.state.exhausted_budgets import BUDGETED_ALLOCATIONS, stop_jobs_over_budget
from jobs.state.flow_commands import (
    fail_logistics,
    receiving_definition,
    record_health,
    restart_operations,
    stop_operations,
)
from jobs.state.new_workspace import replace_workspace
from jobs.state.pending_limit import check_pending_limit
from jobs.state.reports import Ended, Launched, Progressed, Removed, Report, Stopping, Stored, TimedOut, apply_reports
from jobs.state.stop import (
    evict,
    fail_unreserved_jobs,
    request_auto_clean,
    request_clean,
    request_container_removal,
    request_expiry,
    request_stop,
    restart_replicas,
)
from jobs.state.update import Parts, update_job

__all__ = [
    "BUDGETED_ALLOCATIONS",
    "INTERACTIVE_JOBS",
    "Ended",
    "Launched",
    "Parts",
    "Progressed",
    "Removed",
    "Report",
    "Stopping",
    "Stored",
    "TimedOut",
    "apply_reports",
    "check_pending_limit",
    "claim_first_attachment",
    "commit_plan",
    "end_backoffs",
    "evict",
    "fail_logistics",
    "fail_unreserved_jobs",
    "finish_cleaning",
    "give_defaults",
    "note_heartbeat",
    "open_job",
    "open_jobs",
    "receiving_definition",
    "record_health",
    "release_first_attachment",
    "release_hold",
    "replace_workspace",
    "request_auto_clean",
    "request_clean",
    "request_container_removal",
    "request_expiry",
    "request_stop",
    "restart_operations",
    "restart_replicas",
    "stop_abandoned",
    "stop_jobs_over_budget",
    "stop_jobs_with_cut_pipes",
    "stop_operations",
    "stop_unattended_jobs",
    "update_job",
]
