"""A job that shares a workspace shows it to nobody new."""

from types import SimpleNamespace

import pytest
from django.test import Client

from jobs import control, grants
from jobs.models import Job, Transfer, Workspace
from tests.admin.support import url
from tests.support.api import Api, ok, refused
from tests.support.closed_queue import MARK
from tests.support.records import make_job, make_queue, make_user

pytestmark = pytest.mark.django_db


@pytest.fixture(params=["a closed queue", "an open queue"])
def family(request):
    """A parent with a file, and its child on a queue whose operator does not see the parent."""
    owner, operator, home = Api(make_user()), Api(make_user(is_staff=True)), make_queue()
    other = make_queue(home.plugin)
    grants.give(other, "operator", user=operator.user)
    for queue in (other, home) if request.param == "a closed queue" else (other,):
        grants.give(queue, "submitter", user=owner.user)
    parent = make_job(owner.user, home, workspace=True, hold=True)
    ok(owner.put(f"/jobs/{parent.pk}/files/{MARK}", b"content"))
    child = make_job(owner.user, other, parent_job_id=parent.pk, hold=True)
    return SimpleNamespace(owner=owner, operator=operator, parent=parent, child=child)


def test_a_child_leads_only_those_who_see_its_parent_to_the_files(family):
    route, operator = f"/jobs/{family.child.pk}", family.operator
    assert family.owner.get(f"{route}/files/{MARK}").getvalue() == b"content"
    assert ok(operator.get(route))["workspace"]
    replies = [operator.get(f"{route}/files"), operator.get(f"{route}/files/{MARK}")]
    assert [refused(each) for each in (*replies, operator.put(f"{route}/files/new", b"x"))] == [403] * 3

    browser = Client()
    browser.force_login(operator.user)
    assert "you may not see" in browser.get(url(Job, "files", family.child.pk)).text
    assert browser.get(url(Job, "file", family.child.pk), {"path": MARK}).status_code == 302
    for model in (Workspace, Transfer):
        assert list(browser.get(url(model, "changelist")).context["cl"].result_list) == []


def test_the_child_s_operator_gets_no_job_of_their_own_into_the_workspace(family):
    child, operator = family.child, family.operator
    job = {"name": "new", "queue_id": child.queue_id, "application_id": child.application_id, "parent_job_id": child.pk}
    assert refused(operator.post("/jobs", job)) == 403
    assert not ok(operator.get(f"/jobs/{ok(operator.post('/jobs', job | {'workspace': False}))}"))["workspace"]

    grandchild = Job.objects.get(pk=ok(family.owner.post("/jobs", job)))
    control.cancel([grandchild.pk], by="admin")
    for body in ({}, {"failed_only": True}):
        assert refused(operator.post(f"/jobs/{grandchild.pk}/rerun", body)) == 403
    again = ok(family.owner.post(f"/jobs/{grandchild.pk}/rerun", {"failed_only": True}))
    assert refused(operator.get(f"/jobs/{again}/files/{MARK}")) == 403


def test_a_viewer_of_both_queues_reads_the_files_of_a_parent_that_is_not_private(family):
    grants.give(family.parent.queue, "viewer", user=family.operator.user)
    reply = family.operator.get(f"/jobs/{family.child.pk}/files/{MARK}")
    assert reply.status_code == (403 if family.parent.private else 200)
    assert refused(family.operator.put(f"/jobs/{family.child.pk}/files/new", b"x")) == 403
