from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

from resman.api import errors, fleet, health, node
from resman.api.job_file_schema import job_file_schema
from resman.api.resources import urls as resources
from resman.api.resources.monitoring import Metrics

admin.autodiscover()

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", admin.site.urls),
    # Under ASGI, resman.asgi answers the probes before they get here.
    path("healthz", health.liveness),
    path("readyz", health.readiness),
    path("metrics", Metrics.as_view({"get": "retrieve"})),
    path(resources.BASE, include(resources)),
    path(node.BASE, include("resman.api.node.urls")),
    path(fleet.BASE, include("resman.api.fleet.urls")),
    path("api/job-file.schema.json", job_file_schema),
    re_path(r"^api/docs/?$", RedirectView.as_view(pattern_name="resources-docs")),
    re_path(r"^api/schema/?$", RedirectView.as_view(pattern_name="resources-openapi")),
    re_path(r"^api/", errors.unknown_route),
]

handler400 = errors.bad_request
handler500 = errors.server_error
