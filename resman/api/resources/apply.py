"""The catalogue, users, groups and grants as one document."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.apply.outcomes import Result
from resman.accounts import declared
from resman.api import parsing
from resman.api.openapi import operation
from resman.api.resources.schemas import Object
from resman.api.views import ApiViewSet


class CatalogueDocument(BaseModel):
    """Each record has the fields of its own route, but refers to others by name. Unknown keys are refused."""

    model_config = ConfigDict(extra="allow")  # `jobs.apply` refuses them, together with every other fault

    plugins: list[Object] = []
    queues: list[Object] = []
    applications: list[Object] = []
    runtime_configs: list[Object] = []
    users: list[Object] = []
    groups: list[Object] = []
    grants: list[Object] = []


class ApplyQuery(BaseModel):
    dry_run: bool = Field(False, description="Check and compare, and store nothing.")


class FieldChange(BaseModel):
    field: str
    old: Any
    new: Any


class AppliedRecord(BaseModel):
    kind: str
    name: str
    result: Result
    changes: list[FieldChange]
    warnings: list[str]


class ApplyResult(BaseModel):
    dry_run: bool
    records: list[AppliedRecord]


class Declarations(ApiViewSet):
    @operation(
        "catalogue-apply",
        "Store a document's records, all or none",
        body=CatalogueDocument,
        query=ApplyQuery,
        reply=ApplyResult,
        refusals=(403,),
    )
    def apply(self, request: Request) -> Response:
        access.check_administrator(self.user, "apply a catalogue")
        dry_run = self.query(ApplyQuery).dry_run
        outcomes = declared.apply(parsing.read_object(request), dry_run=dry_run)
        return Response(ApplyResult(dry_run=dry_run, records=[AppliedRecord(**asdict(each)) for each in outcomes]))

    @operation("catalogue-export", "Read the catalogue, without credentials", reply=CatalogueDocument, refusals=(403,))
    def export(self, request: Request) -> Response:
        access.check_administrator(self.user, "export the catalogue")
        return Response(CatalogueDocument.model_construct(None, **declared.export()))
