"""From a request to a stored flow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction

from jobs import access, state
from jobs.catalogue import load_plugin
from jobs.catalogue.attributes.mistakes import check_job
from jobs.catalogue.rules import refusals_at
from jobs.flows import redaction
from jobs.flows.definition import Definition, Logistics, parse
from jobs.flows.logistics_queue import plan_errands
from jobs.flows.policy import ANY_IMAGE, Policy, definition_of, draft_policy, policy_of
from jobs.flows.request import FlowRequest
from jobs.flows.requirements import require_stated_vram
from jobs.flows.steps import Layout, lay_out
from jobs.models import Flow, Job, Operation, Step
from jobs.sessions import ssh_keys
from jobs.submission.derived_columns import resolve_options
from jobs.submission.lookups import Lookups
from jobs.submission.resources import check_fit
from jobs.submission.secrets import resolve_secrets
from jobs.submission.submitting import new_job
from jobs.util import crypto
from jobs.util.errors import InvalidError, under
from jobs.workspaces.choosing import give_workspace


@dataclass(frozen=True, slots=True)
class ResolvedFlow:
    """Unsaved."""

    job: Job
    policy: Policy
    definition: dict[str, Any]
    layout: Layout
    logistics: Logistics


def submit_flow(caller: access.Submitter, request: FlowRequest) -> Job:
    """Store the flow, to wait for admission. Raises `InvalidError`, `ForbiddenError` or `ConflictError`."""
    with transaction.atomic():
        return open_flow(caller, resolve_flow(caller, request))


def resolve_flow(caller: access.Submitter, request: FlowRequest, continues: Job | None = None) -> ResolvedFlow:
    """Apply every rule. To store the outcome, do so in the same transaction."""
    lookups, plain = Lookups(caller), request.as_job(ANY_IMAGE)
    sources = lookups.sources(plain)
    if not sources.plugin.runs_flows:
        raise InvalidError.at("queue_id", message=f"The plugin of queue {sources.queue} cannot run flows")
    check_job(request.attributes, sources.plugin, FlowRequest.model_fields)
    parsed = _parse(request.definition)
    _check_written_out(parsed.logistics)
    policy = draft_policy(request, sources)
    options = resolve_options(lookups, plain, sources.queue, policy.template.resources)
    job = new_job(access.user_behind(caller), plain, lookups, policy.template, options)
    job.is_flow, job.attributes = True, request.attributes
    job.awaits_definition = parsed.logistics.send is not None
    policy = replace(
        policy,
        template=give_workspace(job, request.workspace, sources.plugin, policy.template, continues),
        secrets=resolve_secrets(lookups, plain, sources, ANY_IMAGE, any_registry=True),
    )
    if job.awaits_definition and not policy.op_resources:  # or no definition that is delivered could fit
        check_fit(policy.resources_of("", gpu=False), 1, sources.queue)
    layout = Layout([], []) if job.awaits_definition else lay_out(job, parsed, policy, sources.plugin)
    if not job.awaits_definition:
        require_stated_vram(job, parsed)
    return ResolvedFlow(job, policy, request.definition, layout, parsed.logistics)


def open_flow(caller: access.Submitter, resolved: ResolvedFlow) -> Job:
    job = resolved.job

    def store_parts() -> None:
        Flow.objects.create(job=job, policy=resolved.policy.freeze(), **_definition_columns(resolved.definition))
        _store(job, resolved.layout, job.token_id)
        plan_errands(job, resolved.logistics)

    state.open_jobs([(job, [])], store_parts)
    access.pass_scope_on(caller, [job])
    return job


def deliver_definition(job: Job, data: object, token_id: int | None = None) -> None:
    """Put the definition in the place of the stub, whose logistics stay. `token_id` is its sender's, if it was sent.

    Raises `ConflictError` if the flow waits for none, and `InvalidError`, after which it still waits.
    """
    with state.receiving_definition(job.pk) as locked:
        flow = Flow.objects.get(pk=job.pk)
        parsed = _parse(data)
        assert isinstance(data, Mapping)
        if not parsed.ops:
            raise InvalidError.at("definition", "ops", message="A delivered definition needs an op")
        with refusals_at("queue_id"):
            plugin = load_plugin(locked.plugin)
        _store(locked, lay_out(locked, parsed, policy_of(flow), plugin), token_id or job.token_id)
        require_stated_vram(locked, parsed)
        whole = {**data, "logistics": definition_of(flow)["logistics"]}
        Flow.objects.filter(pk=job.pk).update(**_definition_columns(whole))


def _parse(data: object) -> Definition:
    try:
        return parse(data)
    except InvalidError as error:
        raise InvalidError(under(("definition",), error.problems)) from None


def _check_written_out(logistics: Logistics) -> None:
    """Or a copy of someone else's definition would run to its end, and only then fail to post its results."""
    for way, logistic in (("send", logistics.send), ("receive", logistics.receive)):
        if logistic and logistic.args.endpoint == redaction.HIDDEN_URL:
            message = f"{redaction.HIDDEN_URL} stands for a URL that is not shown. Send the URL itself"
            raise InvalidError.at("definition", "logistics", way, "args", "endpoint", message=message)


def _definition_columns(data: dict[str, Any]) -> dict[str, Any]:
    return {"definition": redaction.hide_credentials(data), "encrypted_definition": crypto.encrypt(json.dumps(data))}


def _store(job: Job, layout: Layout, token_id: int | None) -> None:
    for step in layout.steps:
        step.job_id = job.pk
    Step.objects.bulk_create(layout.steps)
    for step, operation in zip(layout.steps, layout.operations, strict=True):
        operation.step, operation.flow_id = step, job.pk
    Operation.objects.bulk_create(layout.operations)
    ssh_keys.grant_defined(job, layout.ssh_keys, token_id)
