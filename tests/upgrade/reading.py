"""Reads all that an installation holds, and compares two releases' answers."""

import re
from fnmatch import fnmatchcase

from tests.upgrade.api import FLEET, NODE, STORE
from tests.upgrade.workload import ENDING_MEANWHILE

ALL = "?limit=100"
ACCOUNTS = "/usage?group_by=owner,queue,label:phase"
# What may differ, as globs over "PATH FIELD.FIELD". A change that is made on purpose goes here and in CHANGELOG.md.
MAY_DIFFER = {
    "/tokens* *.last_used_at": "reading uses the tokens",
    "/hosts/* used.*": "some jobs end meanwhile",
    "/hosts[?]* ?.used.*": "some jobs end meanwhile",
    "/hosts* *images": "other tests use the same engines",
    "/queues/*/usage *this_month.*": "a reservation is charged as time passes",
    "/queues/*/usage *used.*": "a reservation's hosts count as used",
    "*/endpoints urls": "a public endpoint gets a URL that its viewers cannot work out",
    "*/job-definition logistics.*.args.endpoint": "only the flow's owner reads it",
    "/jobs* *pending_reason": "it is worded when it is read",
}
# Lists that go on growing, at their end.
MAY_GROW = ("/audit*", "/webhooks/*/deliveries*")


def paths_to_read(api, records, workloads):
    lists = ("queues", "applications", "hosts", "secrets", "users", "groups", "benchmarks", "webhooks")
    ids = {name: [each["id"] for each in api.get(f"/{name}{ALL}")] for name in lists}
    paths = [f"/{name}{ALL}" for name in (*lists, "tokens", "signing-keys", "stores", "audit")]
    paths += [f"/{name}/{each}" for name in lists for each in ids[name]]
    paths += ["/me", "/export", "/plugins", "/metrics", "/metrics/country", ACCOUNTS]
    paths += [f"/plugins/{plugin['name']}" for plugin in api.get("/plugins")]
    paths += [f"/metrics/{key}/values{ALL}" for key in ("country", "score")]
    paths += [f"/benchmarks/{each}/runs{ALL}" for each in ids["benchmarks"]]
    paths += [f"/webhooks/{records.webhook['id']}/deliveries{ALL}"]
    paths += [f"/app-runtime-config/application/{records.application}{ALL}"]
    for queue in ids["queues"]:
        paths += [f"/queues/{queue}/grants{ALL}", f"/app-runtime-config?queue_id={queue}&app_id={records.application}"]
        paths += [f"{FLEET}/markets/{queue}/{part}" for part in ("metadata", "required-resources")]
    paths += [f"/queues/{records.queues[name]}/usage" for name in ("reserved", "process-memory")]
    paths += [f"{FLEET}/reservations", f"{FLEET}/config/failed-metric-retry-minutes"]
    paths += ["/stores/math", "/stores/math/pool", f"/stores/math/grants{ALL}"]
    paths += [f"{STORE}/{part}" for part in ("rollouts", "workers", "resources")]
    for rollout in records.rollouts:
        paths += [f"{STORE}/rollouts/{rollout}/attempts", f"{STORE}/spans?rollout_id={rollout}"]
    paths.append(f"/jobs{ALL}&filter_exp=not endswith(name, 'meanwhile')")
    for workload in workloads:
        paths += _of_jobs(workload)
    return paths


def _of_jobs(workload):
    for name, job in workload.jobs.items():
        if name not in ENDING_MEANWHILE:
            parts = ("", "/status", "/attempts", "/events", "/job-stats", "/logs")
            yield from (f"/jobs/{job}{part}" for part in parts)
    succeeded = workload["succeeded"]
    yield from (f"/jobs/{succeeded}/{part}" for part in ("files", "files/in", "files/out/twice", "usage", "wait"))
    yield f"/jobs/{workload['failed']}/logs?attempt=1"
    yield f"{NODE}/job/{workload['running']}/ssh/keys"
    if workload.runtime.has_containers:
        yield f"{NODE}/job/{workload['ended-flow']}/results"
        yield from (f"{NODE}/job/{workload['flow']}/{part}" for part in ("job-definition", "ops", "endpoints"))
        yield f"/jobs/{workload['flow']}/logs?op=wait"


def read(api, paths):
    replies, refusals = {}, []
    for path in paths:
        try:
            replies[path] = _steady_part(path, api.get(path))
        except AssertionError as refusal:
            refusals.append(str(refusal))
    assert not refusals, "\n".join(refusals)
    return replies


def _steady_part(path, reply):
    """Leaves out what live attempts go on using, and the jobs that end meanwhile."""
    if path == ACCOUNTS:
        return [row for row in reply if row["label:phase"] == "ended"]
    if fnmatchcase(path, "/jobs/*/attempts"):
        return [attempt if attempt["finished_at"] else {**attempt, "usage": None} for attempt in reply]
    if path.startswith("/hosts"):
        for host in reply if isinstance(reply, list) else [reply]:
            host["jobs"] = [job for job in host["jobs"] if not job["name"].endswith(ENDING_MEANWHILE)]
    return reply


def unread_routes(document, paths):
    """The routes of an OpenAPI document that answer GET, and that none of the paths reads."""
    bare = {path.partition("?")[0] for path in paths}
    routes = [route.removeprefix("/api/resources/v1") for route, item in document["paths"].items() if "get" in item]
    patterns = {route: re.compile(re.sub(r"\{\w+\}", "[^/]+", route)) for route in routes}
    return {route for route, pattern in patterns.items() if not any(map(pattern.fullmatch, bare))}


def differences(before, after):
    """Each thing that the later replies have lost or changed. They may add fields."""
    return [found for path, old in before.items() for found in _compare(path, (), old, after[path])]


def _compare(path, fields, old, new):
    where = f"{path} {'.'.join(fields)}"
    if any(fnmatchcase(where, pattern) for pattern in MAY_DIFFER):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from _compare(path, (*fields, key), value, new[key])
            else:
                yield f"{where}: {key} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        may_grow = not fields and any(fnmatchcase(path, pattern) for pattern in MAY_GROW)
        if len(new) < len(old) or (len(new) > len(old) and not may_grow):
            yield f"{where}: {len(old)} items became {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from _compare(path, (*fields, str(index)), *pair)
    elif old != new or type(old) is not type(new):
        yield f"{where}: {old!r:.200} became {new!r:.200}"
