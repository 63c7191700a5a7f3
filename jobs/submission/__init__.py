"""Validates a request for a job, and resolves it into a frozen specification."""

from jobs.submission.request import JobRequest, parse_request
from jobs.submission.submitting import resolve, submit

__all__ = ["JobRequest", "parse_request", "resolve", "submit"]
