"""The client's call that reaches a job's ports."""

from typing import TYPE_CHECKING, cast

from resman.client.jobs import JobCalls, JobLike

if TYPE_CHECKING:
    from resman.client.client import Client
    from resman.client.forwarding import PortForward


class PortCalls(JobCalls):
    def port_forward(
        self,
        job: JobLike,
        port: int,
        *,
        local_port: int = 0,
        op: str | None = None,
        replica: int | None = None,
    ) -> "PortForward":
        """Waits for the job to start, and serves its `port` on 127.0.0.1 until the result is closed.

        By default a free local port is chosen: see the result's `local_port` and `url`.
        """
        from resman.client.forwarding import PortForward  # asyncio would slow the start of every command

        job_id, forward = self._live_id(job), PortForward(port, local_port)
        try:
            forward.aim_at(cast("Client", self), job_id, op=op, replica=replica)
            forward.await_job()
        except BaseException:
            forward.close()
            raise
        return forward
