"""Pipelines: ordinary jobs that are submitted together, each `after` those that it needs."""

from jobs.pipelines.request import PipelineRequest, parse_pipeline
from jobs.pipelines.rerunning import rerun, rerun_job
from jobs.pipelines.steps import Progress, StepProgress, progress_of
from jobs.pipelines.stopping import cancel, clean
from jobs.pipelines.submitting import check, submit

__all__ = [
    "PipelineRequest",
    "Progress",
    "StepProgress",
    "cancel",
    "check",
    "clean",
    "parse_pipeline",
    "progress_of",
    "rerun",
    "rerun_job",
    "submit",
]
