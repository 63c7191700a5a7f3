"""Examines an installation from outside, as far as it can be reached."""

import httpx

from resman.cli.connection import connect
from resman.client import AuthenticationError, Client, ConfigurationError, ResmanError
from resman.diagnosis import Check, service_checks

ANSWER_SECONDS = 30
WHERE_FROM = "A `resman up` or a demo is found with no login while it runs as this user on this machine."


def examine() -> list[Check]:
    try:
        client = connect(retry_seconds=0)
    except ConfigurationError as error:
        return [Check("settings", False, str(error), WHERE_FROM)]
    with client:
        return _examine(client)


def _examine(client: Client) -> list[Check]:
    try:
        reply = httpx.get(f"{client.url}/readyz", timeout=ANSWER_SECONDS, verify=client.ssl_context)
    except httpx.RequestError as error:
        detail = f"No answer from {client.url}: {str(error) or type(error).__name__}."
        return [Check("server", False, detail, "Start it with `resman up` or `resman web`, or correct the address.")]
    server = Check("server", True, f"resman answers at {client.url}.")
    try:
        checks = [Check(**check) for check in client.request("GET", "/diagnosis")["checks"]]
    except AuthenticationError as error:
        remedy = "Issue one in the admin, under Tokens. Then set RESMAN_TOKEN, or run `resman login`."
        return [server, Check("token", False, str(error), remedy), *_without_a_token(reply)]
    except (ResmanError, LookupError, TypeError) as error:
        if not (checks := _without_a_token(reply)):
            detail = f"{client.url} does not answer as resman does: {error}"
            return [Check("server", False, detail, "Correct the address, or see that its proxy leads to resman.")]
        if all(check.ok for check in checks):
            server = Check("server", False, f"It refused the checks: {error}", "Read the web process's log.")
        return [server, *checks]
    return [server, Check("token", True, "It works."), *checks]


def _without_a_token(readiness: httpx.Response) -> list[Check]:
    try:
        states = readiness.json()
        return service_checks(states["database"], states["redis"], states["workers"], states.get("disk"))
    except (ValueError, LookupError, TypeError):
        return []
