import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.conf import settings
from django.contrib.sessions.models import Session
from playwright.sync_api import expect, sync_playwright

from jobs.models import AuditEntry
from tests.support.lab import skip_or_fail
from tests.support.records import make_user
from tests.support.sessions import terminal_socket
from tests.support.sharing import share

pytestmark = pytest.mark.slow

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_MS = 60_000


@pytest.fixture
def session(job, client):
    client.force_login(job.owner)
    return client.cookies[settings.SESSION_COOKIE_NAME].value


def opening(server, job, **headers):
    return terminal_socket(server, job, path="/admin/terminal", headers=headers)


def test_the_socket_needs_the_session_and_the_admins_origin_and_ends_at_logout(job, server, session):
    cookie = f"{settings.SESSION_COOKIE_NAME}={session}"
    others = ("http://job.example", "null", server.replace("http", "https"))
    for headers in ({"Origin": server}, {"Cookie": cookie}, *({"Cookie": cookie, "Origin": each} for each in others)):
        with opening(server, job, **headers) as socket:
            assert socket.ending()[1] == 4001
    with opening(server, job, Cookie=cookie, Origin=server) as socket:
        socket.send(type="stdin", data="echo $PLACE\n")
        socket.expect(b"inside")
        Session.objects.all().delete()
        assert socket.ending() == ({"type": "error", "message": "Log in again."}, 4001)
    entry = AuditEntry.objects.get(action="enter")
    assert (entry.actor, entry.changes["way"]["new"]) == (job.owner.username, "admin")


def test_the_page_offers_no_terminal_to_an_operator(job, client):
    share(job, "operator", operator := make_user(is_staff=True))
    client.force_login(operator)
    page = client.get(f"/admin/jobs/job/{job.pk}/change/")
    assert (page.status_code, b'id="terminal"' in page.content) == (200, False)


def test_a_shell_is_used_in_chromium(job, server, session):
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        skip_or_fail("this test needs chromium on PATH")

    def browse():
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--disable-component-update"]
            page, faults = playwright.chromium.launch(executable_path=program, args=flags).new_page(), []
            page.on("pageerror", faults.append)
            page.on("request", lambda asked: asked.url.startswith(server) or faults.append(asked.url))
            page.context.add_cookies([{"name": settings.SESSION_COOKIE_NAME, "value": session, "url": server}])
            page.goto(f"{server}/admin/jobs/job/{job.pk}/change/")
            expect(page.locator("#terminal .commands")).to_contain_text(f"resman port-forward {job.pk} 8888")
            page.get_by_role("button", name="Open a shell").click()
            expect(status := page.locator("#terminal [role=status]")).to_have_text("Connected", timeout=PATIENCE_MS)
            page.keyboard.type("echo '<b>'$PLACE; exit 4\n")
            expect(page.locator("#terminal .xterm-rows")).to_contain_text("<b>inside", timeout=PATIENCE_MS)
            expect(status).to_have_text("The shell exited with 4.", timeout=PATIENCE_MS)
            return faults

    with ThreadPoolExecutor(1) as thread:  # Playwright keeps an event loop, which the ORM refuses
        assert thread.submit(browse).result() == []
