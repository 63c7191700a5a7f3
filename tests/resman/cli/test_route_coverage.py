"""Each route of the main API has a command, or a reason to have none. `resman api` reaches those too."""

from collections import Counter

from scripts.docs.commands import all_commands
from tests.support.api import BASE, ok

# A line is some methods and then a path. A route that several commands use is under one of them.
ROUTES_BY_COMMAND = {
    "applications delete": [
        "DELETE /applications/{app_id}",
        "DELETE /app-runtime-config/{queue_id}/application/{app_id}",
    ],
    "applications list": ["GET /applications"],
    "applications suggest": ["GET /applications/{app_id}/suggestion"],
    "apply": ["POST /apply"],
    "audit": ["GET /audit"],
    "cancel": ["POST /jobs/{job_id}/cancel", "POST /jobs/cancel", "POST /pipelines/{pipeline_id}/cancel"],
    "clean": ["POST /jobs/{job_id}/clean", "POST /jobs/clean", "POST /pipelines/{pipeline_id}/clean"],
    "cp": ["GET /jobs/{job_id}/files", "GET PUT /jobs/{job_id}/files/{path}", "GET PUT /jobs/{job_id}/archive"],
    "describe": [
        "GET /jobs/{job_id}",
        "GET /jobs/{job_id}/attempts",
        "GET /jobs/{job_id}/events",
        "GET /queues/{queue_id}",
        "GET /applications/{app_id}",
        "GET /pipelines/{pipeline_id}",
    ],
    "doctor": ["GET /diagnosis"],
    "export": ["GET /export"],
    "flow run": ["POST /flows"],
    "grants": ["GET POST /queues/{queue_id}/grants", "DELETE /queues/{queue_id}/grants/{grant_id}"],
    "groups": ["GET POST /groups", "PATCH DELETE /groups/{group_id}"],
    "hosts": ["GET /hosts", "GET /hosts/{host_id}"],
    "hosts cordon": ["POST /hosts/{host_id}/cordon"],
    "hosts drain": ["POST /hosts/{host_id}/drain"],
    "hosts uncordon": ["POST /hosts/{host_id}/uncordon"],
    "init": ["POST /init"],
    "inputs": ["GET /inputs", "GET /inputs/usage", "DELETE /inputs/{input_id}", "POST /inputs/prune"],
    "jobs": ["GET /jobs"],
    "logs": ["GET /jobs/{job_id}/logs"],
    "notify": ["GET POST /notification-channels", "DELETE /notification-channels/{channel_id}"],
    "notify test": [
        "POST /notification-channels/{channel_id}/test",
        "GET /notification-channels/{channel_id}/deliveries",
    ],
    "outputs": [
        "GET DELETE /jobs/{job_id}/outputs",
        "GET /jobs/{job_id}/outputs/{path}",
        "GET /jobs/{job_id}/output-archive",
    ],
    "pipelines": ["GET /pipelines"],
    "plugins": ["GET /plugins", "DELETE /plugins/{name}"],
    "pools": ["GET PUT DELETE /stores/{name}/pool"],
    "queues": ["GET /queues", "DELETE /queues/{queue_id}", "GET /queues/{queue_id}/usage"],
    "queues drain": ["POST /queues/{queue_id}/drain"],
    "queues pause": ["POST /queues/{queue_id}/pause"],
    "queues resume": ["POST /queues/{queue_id}/resume"],
    "release": ["POST /jobs/{job_id}/release"],
    "rerun": ["POST /jobs/{job_id}/rerun", "POST /pipelines/{pipeline_id}/rerun"],
    "results": ["GET /jobs/{job_id}/results"],
    "run": [
        "POST /jobs/{job_id}/heartbeat",
        "POST /jobs",
        "POST /jobs/dry-run",
        "POST /pipelines",
        "POST /pipelines/dry-run",
        "GET /default-queue",
        "POST /inputs",
        "POST /inputs/pages",
        "POST /inputs/chunks",
    ],
    "schedule": ["GET POST /schedules", "GET PATCH DELETE /schedules/{schedule_id}"],
    "schedule describe": ["GET /schedules/{schedule_id}/runs"],
    "schedule pause": ["POST /schedules/{schedule_id}/pause"],
    "schedule resume": ["POST /schedules/{schedule_id}/resume"],
    "schedule run-now": ["POST /schedules/{schedule_id}/run-now"],
    "secrets": ["GET POST /secrets", "PUT DELETE /secrets/{secret_id}"],
    "ssh-config": ["GET /ssh-host-key"],
    "stores": ["GET POST /stores", "GET DELETE /stores/{name}"],
    "stores grant": ["POST /stores/{name}/grants"],
    "stores grants": ["GET /stores/{name}/grants"],
    "stores revoke": ["DELETE /stores/{name}/grants/{store_grant_id}"],
    "token": ["GET POST /tokens", "DELETE /tokens/{token_id}", "POST /tokens/{token_id}/rotate"],
    "update": ["PATCH /jobs/{job_id}"],
    "usage": ["GET /usage"],
    "users": ["GET POST /users", "PUT /users/{user_id}"],
    "wait": ["GET /jobs/{job_id}/wait", "GET /jobs/wait"],
    "webhooks": [
        "GET POST /webhooks",
        "GET PUT DELETE /webhooks/{webhook_id}",
        "GET /webhooks/{webhook_id}/deliveries",
    ],
    "whoami": ["GET /me"],
}
ROUTES_BY_REASON = {
    "`resman apply` and `resman export` write and read the same records, by name.": [
        "POST PUT /plugins",
        "GET PUT PATCH /plugins/{name}",
        "POST PUT /queues",
        "PATCH /queues/{queue_id}",
        "POST PUT /applications",
        "PATCH /applications/{app_id}",
        "GET /app-runtime-config",
        "GET /app-runtime-config/application/{app_id}",
        "GET POST PUT PATCH /app-runtime-config/{queue_id}/application/{app_id}",
        "PUT /groups/{group_id}",
    ],
    "The command that lists these records prints the same fields.": [
        "GET /users/{user_id}",
        "GET /groups/{group_id}",
        "GET /secrets/{secret_id}",
        "GET /inputs/{input_id}",
        "GET /notification-channels/{channel_id}",
    ],
    "`resman describe` shows the status, the exit codes and the peak use. The samples are for a chart.": [
        "GET /jobs/{job_id}/status",
        "GET /jobs/{job_id}/job-stats",
        "GET /jobs/{job_id}/usage",
    ],
    "It is for programs. `resman whoami` checks the service and the token.": ["GET /health"],
    "It is for programs. At a shell, many jobs are a sweep or a pipeline.": ["POST /jobs/batch"],
    "Only programs that speak the Node API sign their requests.": [
        "GET POST /signing-keys",
        "DELETE /signing-keys/{key_id}",
    ],
    "An administrator sets these up once, with the admin's forms.": [
        "PUT /hosts/{host_id}",
        "GET POST /metrics",
        "GET PUT DELETE /metrics/{key}",
        "GET PUT /metrics/{key}/values",
        "DELETE /metrics/{key}/values/{value_id}",
        "GET POST /benchmarks",
        "GET PUT DELETE /benchmarks/{benchmark_id}",
        "GET /benchmarks/{benchmark_id}/runs",
    ],
}


def test_each_route_has_a_command_or_a_reason(client):
    paths = ok(client.get(f"{BASE}/openapi.json"))["paths"]
    routes = {f"{method.upper()} {path.removeprefix(BASE)}" for path, methods in paths.items() for method in methods}
    lines = [line.split() for each in (*ROUTES_BY_COMMAND.values(), *ROUTES_BY_REASON.values()) for line in each]
    named = Counter(f"{method} {path}" for *methods, path in lines for method in methods)
    assert routes - named.keys() == set(), "Give the route a command, and name it here; or say here why it needs none."
    assert [route for route, count in named.items() if count > 1 or route not in routes] == []
    assert ROUTES_BY_COMMAND.keys() - {each.name.removeprefix("resman ") for each in all_commands()} == set()
