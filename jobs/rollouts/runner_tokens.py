"""A runner's token, good for its store alone. Like a controller's, it is derived, so nothing is stored."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from django.utils.crypto import constant_time_compare, salted_hmac

from jobs.access.tokens import backed
from jobs.models import Job

PREFIX = "resman_runner_"
URL_VARIABLE = "RESMAN_STORE_URL"
TOKEN_VARIABLE = "RESMAN_STORE_TOKEN"
TRACES_VARIABLE = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_TOKEN = re.compile(rf"{PREFIX}([0-9]{{1,18}})_[0-9a-f]{{64}}")


def issue(job_id: int, internal_id: str) -> str:
    signature = salted_hmac("resman.runner", f"{job_id} {internal_id}", algorithm="sha256").hexdigest()
    return f"{PREFIX}{job_id}_{signature}"


def variables(job_id: int, internal_id: str, env: Mapping[str, str]) -> dict[str, str]:
    """What a runner's container gets on top of `env`. Each holds the token: Agent Lightning takes it only in a URL."""
    token, plain = issue(job_id, internal_id), urlsplit(env[URL_VARIABLE])
    url = plain._replace(netloc=f"runner:{token}@{plain.netloc.rpartition('@')[2]}").geturl()
    # Later exporters of OpenTelemetry do not follow the store's URL, and would send the traces nowhere.
    traces = {} if TRACES_VARIABLE in env else {TRACES_VARIABLE: f"{url}/v1/traces"}
    return {URL_VARIABLE: url, TOKEN_VARIABLE: token, **traces}


def authenticate(secret: str) -> tuple[int, int] | None:
    """The ids of the store and of the job, for as long as the job lives and the token that saved its pool works."""
    if not (match := _TOKEN.fullmatch(secret)):
        return None
    job_id = int(match[1])
    live = Job.objects.live().filter(backed("owner"), pk=job_id, runner__isnull=False)
    if (found := live.values_list("runner__store", "internal_id").first()) is None:
        return None
    store_id, internal_id = found
    return (store_id, job_id) if constant_time_compare(secret, issue(job_id, internal_id or "")) else None
