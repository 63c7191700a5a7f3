import re

import pytest
from django.test import Client as Browser

from jobs.catalogue import grants
from tests.support.api import Api
from tests.support.outputs import leave
from tests.support.pipelines import current, make_pipeline
from tests.support.records import make_user
from tests.support.simulated import simulated_queue

pytestmark = pytest.mark.django_db


def browser_of(user):
    browser = Browser()
    browser.force_login(user)
    return browser


def press(browser, page, words):
    """Send the form that has this button, and confirm."""
    [form] = [each for each in re.findall(r"<form.*?</form>", browser.get(page).text, re.DOTALL) if words in each]
    selected, action = (re.findall(f'name="{name}" value="(\\w+)"', form) for name in ("_selected_action", "action"))
    return browser.post("/admin/jobs/job/", {"_selected_action": selected, "action": action, "confirmed": "1"})


def test_a_steps_page_and_the_pipelines_show_the_steps_with_buttons_for_those_who_may():
    api, viewer, queue = Api(make_user(is_staff=True)), make_user(is_staff=True), simulated_queue()
    grants.give(queue, "submitter", user=api.user)
    grants.give(queue, "viewer", user=viewer)
    pipeline = make_pipeline(api, queue, **{"<i>train": {}, "report": {"needs": ["<i>train"]}, "other": {"hold": True}})
    leave(failed := current(pipeline)["<i>train"], {}, code=1)
    pages, browser = (
        (f"/admin/jobs/job/{failed.pk}/change/", f"/admin/jobs/pipeline/{pipeline.pk}/change/"),
        browser_of(api.user),
    )

    for page in pages:
        text = browser_of(viewer).get(page).text
        assert [
            words in text for words in ("report", "&lt;i&gt;train", "<i>", "Rerun failed steps", "Cancel pipeline")
        ] == [*(True, True, False, False, False)]
    press(browser, pages[0], "Rerun failed steps")
    assert [job.is_live for job in current(pipeline).values()] == [True] * 3
    press(browser, pages[1], "Cancel pipeline")
    assert [job.reason_code for job in current(pipeline).values()] == ["cancelled"] * 3
