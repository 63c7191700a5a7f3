"""The routes about the installation, which stands where the format has one node. They are public."""

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.flows.node_key import node_address
from jobs.models import Host, JobStatus, Step
from resman.api.authentication import require_caller
from resman.api.node.views import NodeViewSet, text

MAX_IMAGES = 1000


class Node(NodeViewSet):
    def address(self, request: Request) -> HttpResponse:
        return text(node_address())

    def info(self, request: Request) -> Response:
        """Hosts and images are not for everyone to know, so it tells only of those that a bearer token may see."""
        if not request.headers.get("Authorization", "").lower().startswith("bearer "):
            return _info("OTHER", [], [])
        caller = require_caller(request)
        running = access.listed_jobs(caller).filter(status=JobStatus.RUNNING)
        images = Step.objects.filter(job__in=running).values_list("specification__image", flat=True).distinct()
        hosts = Host.objects.filter(engine__plugin__in=access.visible_plugins(caller), present=True)
        gpus = {(host.machine, gpu["id"]): gpu for host in hosts.order_by("pk") for gpu in host.gpus}
        devices = [{"index": index, "name": gpu["name"], "uuid": gpu["id"]} for index, gpu in enumerate(gpus.values())]
        return _info(
            "RUNNING_JOB" if running.exists() else "QUEUED", devices, sorted(filter(None, images[:MAX_IMAGES]))
        )


def _info(state: str, gpus: list[dict[str, object]], images: list[str]) -> Response:
    return Response(
        {"state": state, "info": {"gpus": {"devices": gpus}}, "resources": {"images": images, "volumes": []}}
    )
