"""Each field of a job's request reaches every place that has it. A failure here names the copy that is out of step."""

import inspect
import re
from pathlib import Path

import pytest
from django.test import Client as Browser

from jobs import control
from jobs.catalogue import grants
from jobs.flows.request import FlowRequest
from jobs.models import Job, JobStatus, Queue
from jobs.submission import JobRequest
from jobs.submission.job_options import COLUMNS
from resman.api.odata.resources import JOBS
from resman.api.resources.job_schemas import OPTIONS, JobRead
from resman.cli import flow, job_selection, run
from resman.client import Client, records
from resman.client.submissions import FlowFields, JobFields, JobKeywords
from tests.support.api import Api, ok
from tests.support.records import DOCKER, make_job, make_plugin, make_queue, make_secret, make_user

GUIDE = Path(__file__).parents[2] / "docs/guides/jobs.md"

# A value for each field, other than its default.
EXAMPLES = {
    "name": "train",
    "arguments": ["--epochs", "3"],
    "attributes": {"command": ["false"]},
    "auto_clean": True,
    "env": {"A": "b"},
    "git_clean": False,
    "git_commit": "9922d19" + "0" * 33,
    "hold": True,
    "labels": {"team": "vision"},
    "notify": ["fail", "timeout-15m"],
    "on_failure": "stop",
    "outputs": ["model.pt", "out/{replica}"],
    "parallelism": 2,
    "params": {"lr": ["1", "2", "3", "4", "5"]},
    "placeholders": False,
    "preemptible": True,
    "priority": -3,
    "private_workspace": True,
    "replica_count": 5,
    "requirements": {"cpu_cores": 1},
    "resources_requested": {"cpu": 1},
    "retry": {"max_attempts": 2, "on_exit_codes": [7], "backoff_seconds": 1, "memory_factor": 1},
    "secret_env": {"TOKEN": "token"},
    "spare": True,
    "stop_grace_seconds": 7,
    "timeout_seconds": 60,
    "workdir": True,
    "workspace": True,
}
NOT_WITH_THOSE = {"interactive": "terminal"}  # which no array may have
QUEUE = {"spare_utilization_percent": 50, "attributes": {"allowed_images": ["*"]}}
REFERENCES = {"queue_id", "application_id", "parent_job_id", "depends_on", "reservation_id", "inputs", "after"}

# The command line sets these fields through a parameter of another name.
PARAMETERS = {
    "application_id": "application",
    "attributes": "image",
    "definition": "file",
    "queue_id": "queue",
    "resources_requested": "cpu",
}
WITHOUT_A_FLAG = {"placeholders", "git_clean", "git_commit", "depends_on", "on_failure", "parent_job_id"}


@pytest.fixture
def api(db):
    return Api(make_user(is_staff=True, is_superuser=True))


@pytest.fixture
def sent(api):
    """All fields but the reservation, which a spare job cannot have."""
    earlier = make_job(api.user, make_queue(make_plugin(**DOCKER), **QUEUE))
    make_secret(api.user, "token")
    relatives = {"parent_job_id": earlier.pk, "depends_on": [{"job_id": earlier.pk, "condition": "ended"}]}
    other = make_job(api.user, earlier.queue)
    relatives["after"] = [other.pk]
    relatives["depends_on"].append({"job_id": other.pk, "condition": "succeeded"})
    relatives["inputs"] = [{"id": ok(api.post("/inputs", {"pages": []}))["id"], "path": "data"}]
    return EXAMPLES | relatives | {"queue_id": earlier.queue_id, "application_id": earlier.application_id}


def test_each_field_has_a_column():
    assert JobRequest.model_fields.keys() - COLUMNS.keys() == {"hold", "params", "workspace"}, "Add a column to Job."


def test_each_field_has_an_example():
    assert JobRequest.model_fields.keys() == EXAMPLES.keys() | NOT_WITH_THOSE.keys() | REFERENCES, (
        "Add a value to EXAMPLES."
    )
    assert [name for name, value in EXAMPLES.items() if value == JobRequest.model_fields[name].default] == []


def test_each_field_is_read_back_and_kept_by_a_rerun(api, sent):
    first = ok(api.post("/jobs", sent | {"auto_clean": False}))
    control.cancel([first], by="test")
    Job.objects.filter(pk=first).update(auto_clean=True)  # any earlier, it would have taken the workspace away
    for job_id in (ok(api.post("/jobs", sent)), ok(api.post(f"/jobs/{first}/rerun", {"hold": True}))):
        read = ok(api.get(f"/jobs/{job_id}"))
        read["params"] = {"lr": [row["params"]["lr"] for row in ok(api.get(f"/jobs/{job_id}/results"))]}
        assert {name: read[name] for name in sent} == sent


def test_the_other_fields_are_read_back_and_filtered_on(api):
    job_id = make_job(api.user, **NOT_WITH_THOSE).pk
    for name, value in NOT_WITH_THOSE.items():
        [found] = ok(api.get("/jobs", limit=10, filter_exp=f"{name} eq {value!r}"))
        assert (found["id"], found[name]) == (job_id, value)


def test_each_plain_value_can_be_filtered_on(api, sent):
    job_id = ok(api.post("/jobs", sent))
    for name, value in sent.items():
        if name != "workspace" and not isinstance(value, dict | list):
            literal = repr(value) if isinstance(value, str) else str(value).lower()
            found = ok(api.get("/jobs", limit=10, filter_exp=f"{name} eq {literal}"))
            assert job_id in [each["id"] for each in found], name


def test_what_a_viewer_may_not_read_cannot_be_filtered_on(api, sent):
    """Filters are derived from the columns, and one would give a hidden value away a letter at a time."""
    viewer = Api(make_user())
    Queue.objects.update(access="restricted")
    grants.give(Queue.objects.get(pk=sent["queue_id"]), "viewer", user=viewer.user)
    job_id = ok(api.post("/jobs", sent | {"parent_job_id": None}))  # the child of a private job would be private
    read = ok(viewer.get(f"/jobs/{job_id}"))
    hidden = {name for name, value in ok(api.get(f"/jobs/{job_id}")).items() if read[name] != value}
    assert "env" in hidden
    assert hidden & {path.partition("/")[0] for path in (*JOBS.fields, *JOBS.maps)} == set()


def test_the_admins_form_has_each_field_and_requires_no_option(api):
    browser = Browser()
    browser.force_login(api.user)
    form = browser.get("/admin/jobs/job/add/").context["adminform"].form
    assert {name.removesuffix("_id") for name in JobRequest.model_fields} <= form.fields.keys()
    assert {name for name, field in form.fields.items() if field.required} == {"queue", "replica_count"}


@pytest.mark.parametrize(
    ("method", "fields", "request_type"),
    [(Client.job_body, JobFields, JobRequest), (Client.submit_flow, FlowFields, FlowRequest)],
)
def test_the_client_sends_exactly_the_servers_fields(method, fields, request_type):
    named = {"queue_id", *inspect.signature(method).parameters}
    advice = "Bring resman/client/submissions.py in step."
    assert fields.__annotations__.keys() == request_type.model_fields.keys() - named, advice


def test_submit_takes_each_keyword_of_a_jobs_body():
    named = inspect.signature(Client.job_body).parameters.keys() - {"self", "name", "fields"}
    assert JobKeywords.__annotations__.keys() - JobFields.__annotations__.keys() == named


def test_the_client_expects_no_field_that_the_server_lacks():
    assert records.Job.model_fields.keys() <= JobRead.model_fields.keys()


@pytest.mark.parametrize(("command", "request_type"), [(run.run, JobRequest), (flow.run, FlowRequest)])
def test_the_command_line_sets_each_field(command, request_type):
    wanted = {PARAMETERS.get(name, name) for name in request_type.model_fields.keys() - WITHOUT_A_FLAG}
    if request_type is FlowRequest:
        wanted.remove("image")  # each op names its own
    advice = "Add a flag in resman/cli/run.py, or name the field in WITHOUT_A_FLAG."
    assert wanted - {each.name for each in command.params} == set(), advice


def test_the_command_line_knows_each_status():
    assert set(job_selection.STATUSES) == set(JobStatus.values)


def test_the_manual_describes_each_option():
    listed = re.findall(r"^\| `(\w+)` \|", GUIDE.read_text(), re.MULTILINE)
    assert set(OPTIONS).difference(listed) <= {"workspace"}, f"Add a row to the options in {GUIDE}."
