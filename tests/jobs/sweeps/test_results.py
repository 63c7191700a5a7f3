"""Reading a result file, and the rows of `GET /jobs/{id}/results`."""

import json

import pytest

from jobs import control, reruns
from jobs.catalogue import grants
from jobs.models import Job
from jobs.state.admission import admit_waiting_jobs
from jobs.sweeps import result_files
from plugins.results import UnreadableResultError
from tests.resman.admin.support import url
from tests.support.api import Api, faults, ok, refused
from tests.support.records import make_job, make_user
from tests.support.results import finish_with
from tests.support.simulated import fresh, simulated_queue, start


def test_a_result_may_have_what_pythons_json_writes():
    written = '\ufeff{"b": NaN, "a": [Infinity, -Infinity, 1e999, 0.1]}\r\n'.encode()
    assert list(result_files.parse(written).items()) == [
        ("b", "NaN"),
        ("a", ["Infinity", "-Infinity", "Infinity", 0.1]),
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"loss": 0.', "line 1 column 11"),
        (b"{}\n{}", "Extra data"),
        (b"0.5", "not an object"),
        (b'{"a": "\xff"}', "not UTF-8"),
        (b'{"a": "\\ud800"}', "lone surrogate"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
        (b"[" * 60_000, "nested"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_result_is_named_for_what_it_is(content, words):
    with pytest.raises(UnreadableResultError, match=words):
        result_files.parse(content)


@pytest.fixture
def sweep(db):
    queue, owner = simulated_queue(access="restricted"), make_user()
    grants.give(queue, "submitter", user=owner)
    job = make_job(owner, queue, params={"lr": ["10", "9", "1e-3", "auto", "4", "5", "6", "7"]}, parallelism=7)
    admit_waiting_jobs()
    for replica, loss in enumerate([2, "NaN", -0.5, "Infinity"]):
        finish_with(job, replica, {"loss": loss, "val": {"top.1": replica}, "note": "<b>"}, exit_code=int(replica == 3))
    finish_with(job, 4, problem="The result file is not UTF-8.")
    start(job, 5)
    return job


def order(job, sort):
    return [row["replica"] for row in ok(Api(job.owner).get(f"/jobs/{job.pk}/results", sort=sort))]


def test_every_replica_has_a_row(sweep):
    api = Api(sweep.owner)
    rows = ok(api.get(f"/jobs/{sweep.pk}/results"))
    result = {"loss": 2, "val": {"top.1": 0}, "note": "<b>"}
    assert rows[0] == {"replica": 0, "params": {"lr": "10"}, "status": "succeeded", "result": result}
    assert (rows[4]["result"], rows[4]["problem"]) == (None, "The result file is not UTF-8.")
    assert [row["status"] for row in rows[3:]] == ["failed", "succeeded", "running", "scheduled", "pending"]
    told = sweep.events.get(kind="result_unreadable")
    assert (told.replica, told.message) == (4, "The result file is not UTF-8.")
    control.cancel([sweep.pk], by="a test")
    assert ok(api.get(f"/jobs/{sweep.pk}/results"))[7]["status"] == "failed"


def test_missing_values_come_last_in_either_order(sweep):
    assert order(sweep, "loss") == [2, 0, 3, 1, 4, 5, 6, 7]
    assert order(sweep, "-result.loss") == [3, 0, 2, 1, 4, 5, 6, 7]
    assert order(sweep, "-val.top.1") == [3, 2, 1, 0, 4, 5, 6, 7]
    assert order(sweep, "lr") == [2, 4, 5, 6, 7, 1, 0, 3]
    assert order(sweep, "status") == [3, 7, 5, 6, 0, 1, 2, 4]
    misspelt = Api(sweep.owner).get(f"/jobs/{sweep.pk}/results", sort="los")
    assert faults(misspelt) == [["query", "sort"]]
    assert "lr, loss, val.top.1, note" in misspelt.json()["detail"][0]["msg"]


def test_a_viewer_gets_the_results_and_cannot_sort_by_the_hidden_params(sweep):
    viewer = Api(make_user())
    grants.give(sweep.queue, "viewer", user=viewer.user)
    [row] = ok(viewer.get(f"/jobs/{sweep.pk}/results", sort="loss", limit=1))
    assert (row["params"], row["result"]["loss"]) == ({"lr": "(hidden)"}, -0.5)
    assert refused(viewer.get(f"/jobs/{sweep.pk}/results", sort="lr")) == 403


def test_a_replica_that_is_tried_again_does_not_show_its_earlier_result(db):
    job = make_job(queue=simulated_queue(), retry={"max_attempts": 2})
    admit_waiting_jobs()
    finish_with(job, 0, {"loss": 9}, exit_code=1)
    api, path = Api(job.owner), f"/jobs/{job.pk}/results"
    assert ok(api.get(path, sort="loss")) == [{"replica": 0, "params": {}, "status": "pending", "result": None}]
    admit_waiting_jobs()
    finish_with(job, 0, {})
    assert ok(api.get(path)) == [{"replica": 0, "params": {}, "status": "succeeded", "result": {}}]


def test_a_rerun_of_failed_replicas_has_the_results_of_the_others_too(db, admin_client):
    first = job = make_job(queue=simulated_queue(), params={"n": ["a", "b", "c"]})
    for run in range(3):
        if run:
            job = reruns.rerun(first.owner, fresh(job), failed_only=True)
        admit_waiting_jobs()
        for replica in range(run, 3):
            finish_with(job, replica, {"run": run}, exit_code=int(replica > run))

    def rows():
        return ok(Api(job.owner).get(f"/jobs/{job.pk}/results"))

    assert [(row["params"]["n"], row["result"]["run"]) for row in rows()] == [("a", 0), ("b", 1), ("c", 2)]
    assert order(job, "-run") == [2, 1, 0]
    assert (
        f'href="{url(Job, "change", first.pk)}?replica=0#output"' in admin_client.get(url(Job, "change", job.pk)).text
    )
    Job.objects.filter(pk=first.pk).update(owner=make_user(), private=True)
    hidden, *others = rows()
    assert (hidden["result"], [row["result"] for row in others]) == (None, [{"run": 1}, {"run": 2}])
    assert f"is with job {first.pk}" in hidden["problem"]


def test_many_rows_are_streamed(db):
    job = make_job(params={"n": list(range(250))})
    reply = Api(job.owner).get(f"/jobs/{job.pk}/results", sort="-n")
    assert [row["params"]["n"] for row in json.loads(reply.getvalue())] == [str(n) for n in range(249, -1, -1)]
    assert reply["X-Total-Count"] == "250"


def test_the_jobs_page_has_the_table(sweep, admin_client):
    page = admin_client.get(url(type(sweep), "change", sweep.pk), {"sort": "-loss"})
    assert [row["replica"] for row in page.context["results"]["rows"]] == order(sweep, "-loss")
    assert all(text in page.text for text in ("<td>1e-3</td>", "<td>&lt;b&gt;</td>", "The result file is not UTF-8."))
    assert "No result or param is named" in admin_client.get(page.request["PATH_INFO"], {"sort": "los"}).text
