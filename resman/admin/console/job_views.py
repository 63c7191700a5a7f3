"""A job's page, and the logs and files that it fetches. All go by the admin's session."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_GET

from jobs import access, logs
from jobs.models import Attempt, Job
from jobs.storage import StorageAwayError
from jobs.util.errors import DomainError, TooLargeError
from jobs.workspaces.downloading import Download, Listing
from jobs.workspaces.files import check_path
from jobs.workspaces.transfers import pauses
from resman.admin import display
from resman.admin.base import ReadOnlyAdmin
from resman.admin.console import log_text, output_views
from resman.admin.console.charts import size
from resman.admin.console.job_page import job_page, natural
from resman.admin.console.job_update import JobUpdateForm
from resman.api.log_pieces import pieces_of
from resman.api.resources import files
from resman.log_lines import LogPiece, Merger

Result = TypeVar("Result")

FILES_SHOWN = 200
MAX_DOWNLOAD_BYTES = 64 * 1024**2  # a download here holds one of the web process's few threads
PIECE_BYTES = 1024**2


class JobViews(ReadOnlyAdmin):
    def get_urls(self) -> list[URLPattern]:
        views: list[tuple[str, Any]] = [
            ("log", log),
            ("output", whole_log),
            ("files", file_list),
            ("file", download),
            ("stored_outputs", output_views.file_list),
            ("stored_output", output_views.download),
        ]
        own = [
            path(f"<int:object_id>/{name}/", admin.site.admin_view(require_GET(view)), name=f"jobs_job_{name}")
            for name, view in views
        ]
        update = path("<int:object_id>/update/", admin.site.admin_view(self.update_view), name="jobs_job_update")
        return [*own, update, *super().get_urls()]

    def update_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        """The form of the job's page is posted here, and shown again if it is refused."""
        job = _find_job(request, object_id)
        if not access.can_start(request.user, job):
            raise PermissionDenied
        if (form := JobUpdateForm(request.user, job, request.POST or None)).submit():
            messages.success(request, "The job is changed." if form.has_changed() else "There was nothing to change.")
            return HttpResponseRedirect(display.page_of(job))
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": f"Change job {job}"}
        return TemplateResponse(request, "admin/resman/update_job.html", context | {"job": job, "update_form": form})

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        job = _find_job(request, natural(object_id) or 0)
        if request.method == "POST":
            return super().change_view(request, object_id, *args, **kwargs)  # which refuses
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": str(job)}
        return TemplateResponse(request, "admin/resman/job.html", context | job_page(request.user, job, request.GET))


def log(request: HttpRequest, object_id: int) -> HttpResponse:
    attempt = _find_attempt(request, object_id)
    asked = request.GET.get("position", "")
    if (position := natural(asked)) is None and asked:
        return JsonResponse({"detail": "The position is a count of bytes."}, status=400)
    return JsonResponse(asdict(log_text.read(attempt, position, request.GET.get("style", ""))))


def whole_log(request: HttpRequest, object_id: int) -> HttpResponseBase:
    attempt, merger = _find_attempt(request, object_id), Merger()

    def pieces(page: logs.LogPage) -> Iterator[bytes]:
        """If storage goes away meanwhile, the download breaks off."""
        while True:
            yield b"".join(map(merger.add, pieces_of(page.spans)))
            if not page.spans or page.position >= attempt.log_bytes:
                break
            page = logs.read(attempt.pk, page.position, logs.SMALL_PAGE_BYTES)
        if page.missing:
            note = f"[resman: output is missing: {logs.why_missing(page.missing)}]\n"
            yield merger.add(LogPiece(logs.NOTE, None, note.encode()))

    try:
        first = logs.read(attempt.pk, 0, logs.SMALL_PAGE_BYTES)
    except StorageAwayError as error:
        return HttpResponse(str(error), status=503, content_type="text/plain; charset=utf-8")
    part = attempt.step.name if attempt.job.is_flow else attempt.replica
    headers = files.download_headers(f"job-{object_id}-{part}-{attempt.number}.log", 0)
    del headers["Content-Length"]
    return StreamingHttpResponse(pieces(first), headers=headers)


def file_list(request: HttpRequest, object_id: int) -> HttpResponse:
    job = _find_job(request, object_id)
    context: dict[str, Any] = {"job": job}
    try:
        access.check_read_files(request.user, job)
        with closing(Listing(job, "", request.user.pk, limit=FILES_SHOWN + 1)) as listing:
            context["listing"] = files.FileQuery(limit=FILES_SHOWN).reply(_wait_for(listing.poll))
    except DomainError as error:
        context["problem"] = str(error)
    return TemplateResponse(request, "admin/resman/console/files.html", context)


def download(request: HttpRequest, object_id: int) -> HttpResponseBase:
    job, name = _find_job(request, object_id), request.GET.get("path", "")
    try:
        access.check_read_files(request.user, job)
        with ExitStack() as stack:
            transfer = stack.enter_context(
                closing(Download(job, check_path(name), request.user.pk, end=MAX_DOWNLOAD_BYTES))
            )
            if (length := _wait_for(transfer.poll)) > MAX_DOWNLOAD_BYTES:
                raise TooLargeError(f"It is larger than {size(MAX_DOWNLOAD_BYTES)}: fetch it with `resman cp`.")
            stack.pop_all()
    except (DomainError, ValueError) as error:
        messages.error(request, f"The file was not fetched. {error}")
        return HttpResponseRedirect(display.page_of(job))
    return StreamingHttpResponse(_blocks_of(transfer), headers=files.download_headers(name, length))


def _blocks_of(transfer: Download) -> Iterator[bytes]:
    with closing(transfer):
        while block := _wait_for(partial(transfer.read, PIECE_BYTES)):
            yield block


def _wait_for(poll: Callable[[], Result | None]) -> Result:
    waits = pauses()
    while (result := poll()) is None:
        time.sleep(next(waits))
    return result


def _find_job(request: HttpRequest, job_id: int) -> Job:
    jobs = access.visible_jobs(request.user).select_related("owner", "queue", "application")
    return get_object_or_404(jobs, pk=job_id)


def _find_attempt(request: HttpRequest, job_id: int) -> Attempt:
    """One whose log the user may read."""
    if (attempt_id := natural(request.GET.get("attempt", ""))) is None:
        raise Http404
    if not access.can_read_log(request.user, job := _find_job(request, job_id)):
        raise Http404
    return get_object_or_404(job.attempts, pk=attempt_id)
