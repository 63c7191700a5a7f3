"""The routes that answer at once. Those that wait are in `resman.api.node.routes`."""

from django.urls import path

from resman.api.node.jobs import Jobs, Restarts, Stats, Statuses
from resman.api.node.node import Node
from resman.api.node.ssh import SshKeys

# The names of ops and groups may hold slashes.
JOB = "job/<str:reference>"
GROUP = f"{JOB}/group/<path:group>"

urlpatterns = [
    path("", Node.as_view({"get": "address"})),
    path("node/info", Node.as_view({"get": "info"})),
    path(f"{JOB}/job-definition", Jobs.as_view({"get": "definition", "post": "define"})),
    path(f"{JOB}/results", Jobs.as_view({"get": "results"})),
    path(f"{JOB}/endpoints", Jobs.as_view({"get": "endpoints"})),
    path(f"{JOB}/stop", Jobs.as_view({"post": "stop"})),
    path(f"{JOB}/stats", Stats.as_view({"get": "list"})),
    path(f"{JOB}/ops", Statuses.as_view({"get": "list"})),
    path(f"{JOB}/ops/<path:op>", Statuses.as_view({"get": "of_op"})),
    path(f"{JOB}/group/current", Statuses.as_view({"get": "of_current_group"})),
    path(f"{GROUP}/operation/<path:op>/restart", Restarts.as_view({"post": "create"})),
    path(f"{GROUP}/restart", Restarts.as_view({"post": "create"})),
    path(GROUP, Statuses.as_view({"get": "list"})),
    path(f"{JOB}/ssh/authorize", SshKeys.as_view({"post": "authorize"})),
    path(f"{JOB}/ssh/keys", SshKeys.as_view({"get": "list", "delete": "revoke"})),
]
