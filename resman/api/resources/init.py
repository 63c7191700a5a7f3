"""A new installation's first plugin and queue."""

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.apply import starter
from resman.api.openapi import operation
from resman.api.resources.apply import ApplyQuery
from resman.api.resources.schemas import Object
from resman.api.views import ApiViewSet


class InitRequest(BaseModel):
    runtime: starter.Runtime | None = Field(None, description="By default, the first of these that a worker reaches.")


class InitResult(BaseModel):
    created: bool = Field(description="False if the queue already existed, and in a dry run.")
    document: Object = Field(description="The new records, or the existing queue, as `POST /apply` takes them.")
    notes: list[str] = Field(description="What the workers found, and what is left to do.")


class Init(ApiViewSet):
    @operation(
        "catalogue-init",
        "Make the queue `default`, on a runtime that the workers reach",
        body=InitRequest,
        query=ApplyQuery,
        reply=InitResult,
        refusals=(403, 409),
    )
    def create(self, request: Request) -> Response:
        """It changes no record that exists. The status is 409 if no worker answers, or if none reaches a runtime."""
        access.check_administrator(self.user, "make the first queue")
        dry_run = self.query(ApplyQuery).dry_run
        made = starter.set_up(self.body(InitRequest).runtime, dry_run=dry_run)
        return Response(InitResult(created=made.is_new and not dry_run, document=made.document, notes=made.notes))
