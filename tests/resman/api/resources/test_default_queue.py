"""Which queue a caller gets when they name none."""

import pytest

from jobs.models import Grant, Queue, QueueAccess, QueueState, Role
from jobs.submission import default_queue
from tests.support.api import Api, ok
from tests.support.records import make_queue, make_user

pytestmark = pytest.mark.django_db


def chosen(user):
    return ok(Api(user).get("/default-queue"))["name"]


def refusal(user):
    response = Api(user).get("/default-queue")
    return response.status_code, response.json()["detail"]


def test_with_no_queue_only_an_administrator_is_sent_to_init():
    words = "There is no queue that you may submit to."
    assert refusal(make_user()) == (404, f"{words} Ask an administrator.")
    assert refusal(make_user(is_superuser=True)) == (404, f"{words} Run `resman init` to make one.")


def test_the_one_named_default_wins_even_while_it_drains():
    user = make_user()
    make_queue(name="big")
    assert chosen(user) == "big"
    make_queue(name="default")
    assert chosen(user) == "default"
    Queue.objects.filter(name="default").update(state=QueueState.DRAINING)
    assert chosen(user) == "default"


def test_only_the_queues_that_take_the_callers_jobs_count():
    user = make_user()
    Grant.objects.create(queue=make_queue(name="default", access=QueueAccess.RESTRICTED), user=user, role=Role.VIEWER)
    make_queue(name="hidden", access=QueueAccess.RESTRICTED)
    make_queue(name="cpu")
    assert chosen(user) == "cpu"

    make_queue(name="big")
    assert refusal(user) == (
        409,
        "You may submit to several queues, and none is named default. Choose one of: big, cpu.",
    )


def test_a_long_list_of_choices_is_cut(monkeypatch):
    monkeypatch.setattr(default_queue, "MAX_NAMED", 2)
    for name in "abc":
        make_queue(name=name)
    assert refusal(make_user())[1].endswith("Choose one of: a, b, and more.")
