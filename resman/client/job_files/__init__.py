"""Job files. See docs/guides/job-files.md."""
