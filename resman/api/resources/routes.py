"""The routes that wait, and so are async handlers. `urls` lists them too, for the OpenAPI document."""

from collections.abc import Awaitable, Callable
from functools import partial

from django.http import HttpRequest
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from resman.api.errors import reply_to
from resman.api.resources.file_streams import Downloads, Uploads
from resman.api.resources.files import ANY_PATH
from resman.api.resources.logs import LogStreams
from resman.api.resources.output_streams import OutputStreams
from resman.api.resources.urls import BASE
from resman.api.resources.waiting import LongPolls
from resman.api.resources.waiting_many import ManyPolls
from resman.api.streaming.bridge import django_request, starlette_response
from resman.api.streaming.threads import DatabaseThreads
from resman.api.streaming.wakeups import Wakeups

Handler = Callable[[Request, HttpRequest], Awaitable[Response]]

JOB = f"/{BASE}jobs/{{job_id}}"


class FilePathConvertor(PathConvertor):
    regex = ANY_PATH


register_url_convertor("file", FilePathConvertor())


def reading_routes(
    threads: DatabaseThreads, storage_threads: DatabaseThreads, log_threads: DatabaseThreads, wakeups: Wakeups
) -> list[Route]:
    downloads = Downloads(storage_threads)
    outputs = OutputStreams(storage_threads, downloads.whole_readers)
    handlers: dict[str, Handler] = {
        "logs": LogStreams(log_threads, wakeups).serve,
        "wait": LongPolls(threads, wakeups).serve,
        "files": downloads.list,
        "files/{path:file}": downloads.serve_file,
        "archive": downloads.serve_archive,
        "outputs": outputs.list,
        "outputs/{path:file}": outputs.serve_file,
        "output-archive": outputs.serve_archive,
    }
    many = Route(f"/{BASE}jobs/wait", partial(_serve, ManyPolls(threads, wakeups).serve))
    return [many, *(Route(f"{JOB}/{path}", partial(_serve, handler)) for path, handler in handlers.items())]


def upload_routes(storage_threads: DatabaseThreads) -> list[Route]:
    """They read their own bodies, which may be far larger than any other."""
    uploads = Uploads(storage_threads)
    handlers: dict[str, Handler] = {"files/{path:file}": uploads.serve_file, "archive": uploads.serve_archive}
    return [Route(f"{JOB}/{path}", partial(_serve, handler), methods=["PUT"]) for path, handler in handlers.items()]


async def _serve(handler: Handler, request: Request) -> Response:
    try:
        body = b"" if request.method == "PUT" else await request.body()
        response = await handler(request, django_request(request.scope, body))
    except Exception as error:
        if (reply := reply_to(error)) is None:
            raise
        response = starlette_response(reply)
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response
