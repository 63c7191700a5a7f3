"""Pipelines whose jobs run in simulation."""

from jobs import pipelines
from jobs.execution.output_unpacker import unpack_outputs
from jobs.models import Application, Pipeline
from tests.support.api import ok
from tests.support.outputs import contents
from tests.support.records import make_runtime_config
from tests.support.simulated import fresh


def body_of(queue, **steps):
    """By name, each step's own fields."""
    config = queue.runtime_configs.first() or make_runtime_config(queue, Application.objects.first())
    shared = {"queue_id": queue.pk, "application_id": config.application_id}
    return {"name": "nightly", "steps": [{"name": name, **shared, **fields} for name, fields in steps.items()]}


def make_pipeline(api, queue, **steps):
    return Pipeline.objects.get(pk=ok(api.post("/pipelines", body_of(queue, **steps))))


def current(pipeline):
    """By name, each step's job."""
    return {step.job.name: fresh(step.job) for step in pipelines.progress_of([pipeline])[pipeline.pk].steps}


def given_to(job):
    """The files that the worker would put into its workspace."""
    files = {}
    unpack_outputs(fresh(job).workspace, lambda tar: files.update(contents(tar)), lambda: 1024**2)
    return {path: content for path, content in files.items() if not isinstance(content, int)}
