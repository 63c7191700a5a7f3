"""Validates a request for a job, and resolves it into a frozen specification."""

from jobs.submission.batches import parse_batch, submit_batch
from jobs.submission.job_options import JobRequest, parse_request
from jobs.submission.submitting import check, resolve, submit

__all__ = ["JobRequest", "check", "parse_batch", "parse_request", "resolve", "submit", "submit_batch"]
