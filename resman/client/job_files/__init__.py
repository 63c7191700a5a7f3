"""Job files. See docs/guides/job-files.md."""

from resman.client.job_files.keys import json_schema
from resman.client.job_files.reading import JobFile

__all__ = ["JobFile", "json_schema"]
