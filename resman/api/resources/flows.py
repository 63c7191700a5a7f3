"""Submitting flows. From then on a flow is a job, on the routes of jobs."""

from pydantic import ConfigDict
from rest_framework.request import Request
from rest_framework.response import Response

from jobs.access import Ability
from jobs.flows.request import NOT_FOR_FLOWS, FlowRequest, parse_flow_request
from jobs.flows.submitting import submit_flow
from resman.api.idempotency import idempotently, takes_idempotency_key
from resman.api.openapi import NEW_ID, operation
from resman.api.resources.job_schemas import JobRead
from resman.api.resources.schemas import Object
from resman.api.views import ApiViewSet

HELLO: Object = {"type": "container/run", "id": "hello", "args": {"image": "busybox", "cmd": "echo hello"}}


class FlowCreate(FlowRequest):
    """Each op gets `resources_requested`, unless `op_resources` says otherwise."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"name": "hello", "queue_id": 1, "definition": {"version": "0.1", "type": "container", "ops": [HELLO]}}
            ]
        }
    )


class Flows(ApiViewSet):
    abilities = {"create": Ability.SUBMIT_JOBS}

    @takes_idempotency_key
    @operation(
        "flows-create_flow",
        "Submit a flow",
        body=FlowCreate,
        judges=NOT_FOR_FLOWS,
        read_as=JobRead,
        reply=NEW_ID,
        refusals=(403, 409),
    )
    def create(self, request: Request) -> Response:
        """The reply is the id of its job."""
        asked = self.body_through(parse_flow_request)
        return Response(idempotently(self.user, request, lambda: self.submitted(submit_flow(self.user, asked))[0]))
