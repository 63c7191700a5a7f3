"""Words a refusal that comes before any route has the request, in the shape of the API that was addressed."""

from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

from resman.api import errors, fleet, node
from resman.api.fleet import errors as fleet_errors
from resman.api.node import errors as node_errors
from resman.api.sharing.identities import takes_token
from resman.api.streaming.bridge import starlette_response

SHAPES = {f"/{node.BASE}": node_errors.reply_to, f"/{fleet.BASE}": fleet_errors.reply_to}


def refusal_of(error: Exception, scope: Scope) -> Response:
    """Raises an exception that is our own fault again."""
    if not takes_token(scope["path"]) and (described := node_errors.describe(error)):
        status, sentence, headers = described
        return PlainTextResponse(f"{sentence}\n", status, headers)  # a person reads it, in a browser
    reply_to = next((shape for base, shape in SHAPES.items() if scope["path"].startswith(base)), errors.reply_to)
    if (reply := reply_to(error)) is None:
        raise error
    return starlette_response(reply)
