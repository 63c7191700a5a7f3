"""What the DRF views of every API share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeVar, cast

from django.db.models import Model, QuerySet
from django.http import HttpRequest
from rest_framework.exceptions import APIException, NotFound
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from jobs import access, notifications
from jobs.models import Job
from resman.api import parsing
from resman.api.authentication import require_caller
from resman.api.known_names import KnownNames, known_names
from resman.api.odata.fields import Resource
from resman.api.paging import PageQuery, reply_with_page
from resman.api.parsing import Shape
from resman.api.warning_header import warning_header

Row = TypeVar("Row", bound=Model)


class AdministratorsWrite(BasePermission):
    message = "Only an administrator may change queues, applications, runtime configs and plugins."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return request.method in SAFE_METHODS or access.is_administrator(cast(access.Caller, request.user))


class AsyncOnlyError(APIException):
    """Raised by an action that only declares its operation, since an async handler takes the requests first."""

    status_code = 501
    default_detail = "This route needs `resman web`. Django's `runserver` and WSGI servers do not serve it."


class ApiViewSet(ViewSet):
    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    abilities: ClassVar[Mapping[str, access.Ability]] = {}  # by action. The others refuse a job's token.

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warnings: list[str] = []
        self._names: KnownNames | None = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self._names = known_names(getattr(self, self.action or "", None))
        if self._names:
            self._names.check(request)

    @classmethod
    def admit(cls, request: HttpRequest, action: str) -> access.Submitter:
        """Checks the token and the names that were sent, for the async handler that serves the action."""
        caller = require_caller(request, cls.abilities.get(action))
        if names := known_names(getattr(cls, action)):
            names.check(request)
        return caller

    @property
    def user(self) -> access.Submitter:
        return cast(access.Submitter, self.request.user)

    def body(self, shape: type[Shape]) -> Shape:
        return self.body_through(lambda data: parsing.parse(shape, data, "body"))

    def body_through(self, parse: Callable[[dict[str, Any]], Shape]) -> Shape:
        data = parsing.read_object(self.request)
        parsed = parse(data)
        self._warn_of("fields", parsing.ignored_fields(parsed, data))
        return parsed

    def query(self, shape: type[Shape]) -> Shape:
        parsed = parsing.parse_query(shape, self.request)
        self._warn_of("parameters", parsing.ignored_fields(parsed, self.request.GET))
        return parsed

    def page(
        self,
        rows: QuerySet[Row],
        resource: Resource,
        render: Callable[[list[Row]], Iterable[object]],
        shape: type[PageQuery] = PageQuery,
    ) -> Response:
        return reply_with_page(rows, resource, self.query(shape), render)

    def submitted(self, *jobs: Job) -> list[int]:
        """Their ids. The reply warns of what they ask for in vain."""
        self.warnings += notifications.warnings(jobs)
        return [job.pk for job in jobs]

    def finalize_response(self, request: Request, response: Response, *args: Any, **kwargs: Any) -> Response:
        if self.warnings:
            response["Warning"] = warning_header(self.warnings)
        return super().finalize_response(request, response, *args, **kwargs)

    def _warn_of(self, kind: str, ignored: Iterable[str]) -> None:
        """Where they are not refused."""
        if self._names is None and (names := ", ".join(ignored)):
            self.warnings.append(f"Unknown {kind} were ignored: {names}")


def find(rows: QuerySet[Row], what: str, **lookup: object) -> Row:
    try:
        return rows.get(**lookup)
    except rows.model.DoesNotExist:  # type: ignore[attr-defined]
        raise NotFound(f"There is no {what}.") from None
