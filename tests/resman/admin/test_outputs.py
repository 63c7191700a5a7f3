import pytest
from django.test import Client

from jobs.models import Job
from tests.resman.admin.support import url
from tests.support.outputs import contents, leave, stored
from tests.support.records import make_job, make_user
from tests.support.simulated import simulated_queue

pytestmark = pytest.mark.django_db

MARKUP = "<script>&#"


@pytest.fixture
def job():
    job = make_job(make_user(is_staff=True), simulated_queue(), outputs=["out", MARKUP])
    leave(job, {f"out/{MARKUP}": b"content"})
    return job


@pytest.fixture
def browser(job):
    browser = Client()
    browser.force_login(job.owner)
    return browser


def test_the_page_lists_them_and_leads_to_each_download(browser, job):
    download = url(Job, "stored_output", job.pk)
    page, files = (browser.get(url(Job, name, job.pk)).text for name in ("change", "stored_outputs"))
    assert (f'href="{download}?path=out"' in page, "It does not exist" in page) == (True, True)
    assert f'href="{download}?path=out/%3Cscript%3E%26%23"' in files
    assert MARKUP not in page + files

    assert browser.get(download, {"path": f"out/{MARKUP}"}).getvalue() == b"content"
    assert contents([browser.get(download).getvalue()]) == stored(job)
    assert "The output was not fetched" in browser.get(download, {"path": "../a"}, follow=True).text


def test_the_page_shows_the_commit(browser, job):
    Job.objects.update(git_commit="c9138d4f2d97" + "0" * 28, git_clean=False)
    assert "c9138d4f2d97</code> with uncommitted changes" in browser.get(url(Job, "change", job.pk)).text


def test_deleting_asks_first(browser, job):
    form = {"action": "delete_outputs", "_selected_action": job.pk}
    assert "Delete the outputs of 1 job?" in browser.post(url(Job, "changelist"), form).text
    assert stored(job)[f"out/{MARKUP}"] == b"content"
    browser.post(url(Job, "changelist"), form | {"confirmed": "yes"})
    assert stored(job, "out") == {"out": "it was deleted"}
