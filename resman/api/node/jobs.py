"""The routes about one job that answer at once."""

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, control
from jobs.access import Ability, audit
from jobs.flows import logistics
from jobs.flows.progress import progress_of
from jobs.flows.report import flow_state
from jobs.flows.submitting import deliver_definition
from jobs.models import Exposure
from jobs.secrets import inheritance
from jobs.util.errors import ConflictError
from resman.api import parsing
from resman.api.node import states
from resman.api.node.operations import find_operations, statuses, subject
from resman.api.node.stats import StatsQuery, history
from resman.api.node.views import JobViewSet, text


class Jobs(JobViewSet):
    no_job_status = 400
    abilities = {
        **dict.fromkeys(["definition", "results", "endpoints"], Ability.READ_JOBS),
        "define": Ability.SUBMIT_JOBS,
        "stop": Ability.STOP_JOBS,
    }

    def definition(self, request: Request, reference: str) -> Response:
        if self.job.awaits_definition:
            raise ConflictError(f"Job {self.job.pk} has not been sent its definition.")
        return Response(states.visible_definition(self.user, self.job))

    def define(self, request: Request, reference: str) -> HttpResponse:
        access.check_define(self.user, self.job)
        inheritance.check_steers(self.user, self.job, "send the definition of")
        deliver_definition(self.job, parsing.read_json(request), access.scope_of(self.user).token_id)
        audit.record("define", [self.job])
        return text("The definition is received.")

    def results(self, request: Request, reference: str) -> Response:
        access.check_read_log(self.user, self.job)  # the state has its last lines
        awaited = logistics.awaits_collection(self.job)
        if self.job.is_live and not awaited:
            raise ConflictError(f"Job {self.job.pk} has not ended.")
        state = flow_state(self.job)
        if awaited:
            state["status"] = states.WAITING_FOR_RESULT
            if request.method == "GET" and access.can_control(self.user, self.job):  # an onlooker collects nothing
                logistics.mark_collected(self.job)
        return Response(state)

    def endpoints(self, request: Request, reference: str) -> Response:
        if not (endpoints := states.visible_endpoints(self.user, self.job)):
            if self.job.is_flow and not access.sees_endpoints(self.user, self.job):  # the format has no 403 here
                raise ConflictError(f"The endpoints of job {self.job.pk} are shown only to those who may stop it.")
            raise ConflictError(f"Job {self.job.pk} exposes no endpoint now.")
        is_up = any(each.status != Exposure.Status.OFFLINE for each in endpoints)
        return Response({"urls": states.urls(endpoints), "status": "ONLINE" if is_up else "OFFLINE"})

    def stop(self, request: Request, reference: str) -> HttpResponse:
        self.check_control("stop")
        control.expire(self.job, by=self.user.username)
        return text("The job is being stopped." if self.job.is_live else "The job had ended.")


class Statuses(JobViewSet):
    no_job_status = 400
    abilities = dict.fromkeys(["list", "of_op", "of_current_group"], Ability.READ_JOBS)

    def list(self, request: Request, reference: str, group: str | None = None) -> Response:
        return Response(statuses(find_operations(self.job, group=group)))

    def of_op(self, request: Request, reference: str, op: str) -> Response:
        return Response(find_operations(self.job, op=op)[0].live_status)

    def of_current_group(self, request: Request, reference: str) -> Response:
        return Response(statuses(each for each in progress_of(self.job) if each.is_current))


class Restarts(JobViewSet):
    no_job_status = no_op_status = 400
    conflict_status = 500
    abilities = {"create": Ability.STOP_JOBS}

    def create(self, request: Request, reference: str, group: str, op: str | None = None) -> Response:
        access.check_start(self.user, self.job, "restart the ops of")
        control.restart_operations(self.job, find_operations(self.job, group=group, op=op), by=self.user.username)
        return Response({"message": f"{subject(group, op)} is being restarted."}, status=202)


class Stats(JobViewSet):
    def list(self, request: Request, reference: str) -> Response:
        return Response(history(self.job, self.query(StatsQuery)))
