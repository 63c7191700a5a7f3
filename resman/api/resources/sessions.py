"""What a client needs beside its socket into a job."""

from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import state
from jobs.sessions import entering, host_key
from resman.api.openapi import ACCEPTED, operation
from resman.api.resources.jobs import find_job
from resman.api.views import ApiViewSet


class HostKeyRead(BaseModel):
    public_key: str = Field(description="The algorithm and the key, as in a `known_hosts` file.")


class Sessions(ApiViewSet):
    @operation(
        "jobs-send_heartbeat", "Say that an interactive job still has its client", reply=ACCEPTED, refusals=(403, 404)
    )
    def heartbeat(self, request: Request, job_id: str) -> Response:
        """A client that has attached sends this every 10 s, or the job is cancelled. Any other job stays as it is."""
        job = find_job(self.user, job_id)
        entering.check_permitted(self.user, job)
        state.note_heartbeat(job)
        return Response(None)

    @operation("ssh-get_host_key", "Read the host key of SSH into jobs", reply=HostKeyRead)
    def host_key(self, request: Request) -> Response:
        return Response(HostKeyRead(public_key=host_key.public_line()))
