"""`resman run -f` and `--dry-run`."""

from pathlib import Path

import pytest

from jobs.models import FileSet, Job
from resman.cli.submission import UNSENT_INPUT
from resman.client import Client, InvalidError
from tests.support.commands import run_resman
from tests.support.records import DOCKER, make_plugin, make_queue

TRAIN = """\
image: python:3.12
queue: small
command: python train.py --lr $lr
workdir: .
inputs: [train.py:copy.py]
outputs: [out]
resources: {cpu: 2, memory: 16Gi}
timeout: 4h
params: {lr: [0.01, 0.10], bs: [8, 16]}
"""
STEPS = """\
image: python:3.12
queue: small
workdir: .
steps:
  - {name: prepare, command: [python, prepare.py], outputs: [data]}
  - name: train
    needs: [prepare]
    resources: {cpu: 3}
"""


@pytest.fixture(autouse=True)
def project(transactional_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("print(1)")
    plugin = make_plugin(**DOCKER)
    for name in ("small", "other"):
        make_queue(plugin, name=name, maximum_resources={"cpu": 4}, attributes={"allowed_images": ["python:*"]})


def check(command_line, text, *flags, code=0):
    Path("train.yaml").write_text(text)
    return command_line("run", "-f", "train.yaml", "--dry-run", *flags, code=code)


def submit(command_line, text, *flags):
    """`resman run` takes over the signals of its process."""
    return run_resman("run", "-d", "-f", "-", *flags, input=text, **command_line.env)


def test_a_file_is_submitted_and_flags_override_it(by_admin):
    by_admin.env["RESMAN_QUEUE"] = "other"
    job = Job.objects.get(pk=submit(by_admin, TRAIN, "--memory", "1Gi", "--param", "bs=32", "--grace", "0").stdout)
    assert (job.name, job.queue.name, job.cpu_millis, job.memory_bytes) == ("job", "small", 2000, 2**30)
    assert (job.timeout_seconds, job.stop_grace_seconds, job.workdir, len(job.inputs)) == (14400, 0, True, 2)
    assert job.attributes["command"] == ["sh", "-c", "python train.py --lr $lr"]
    rows = by_admin.json("results", job.pk)
    assert [row["params"] for row in rows] == [{"lr": "0.01", "bs": "32"}, {"lr": "0.10", "bs": "32"}]

    assert "Queue: other" in " ".join(check(by_admin, TRAIN, "-q", "other").stdout.split())
    assert "Queue: other" in " ".join(check(by_admin, "image: python:3").stdout.split())


def test_steps_make_a_pipeline(by_admin):
    pipeline = by_admin.json("describe", int(submit(by_admin, STEPS, "--name", "train").stdout))
    assert (pipeline["name"], [step["needs"] for step in pipeline["steps"]]) == ("train", [[], ["prepare"]])
    assert "takes no ARGS" in check(by_admin, STEPS, "--", "ls", code=2).stderr


def test_a_dry_run_says_what_would_happen_and_stores_nothing(by_admin):
    result = check(by_admin, TRAIN, "--hold")
    assert " ".join(result.stdout.split()).startswith(
        "Job: train Queue: small Image: python:3.12 Command: sh -c 'python train.py --lr $lr' "
        "Resources: 2 CPU, 16 GiB of memory Replicas: 4 Timeout: 14400 s Outputs: out It would wait: "
    )
    assert "Workdir .: 2 files" in result.stderr
    assert check(by_admin, STEPS).stdout.endswith("It would wait for prepare.\n")
    assert "Job:" in by_admin("run", "--dry-run", "-q", "small", "--image", "python:3").stdout
    assert (Job.objects.count(), FileSet.objects.count()) == (0, 0)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("inputs: [train.py]\nworkspace: false", "3: inputs: Inputs are files in a workspace"),
        ("inputs: [train.py:../a]", "3: inputs: '../a' is no path in a workspace"),
        ("steps: [{name: a, inputs: [train.py]}, {name: b, inputs: [train.py]}]", "would pass the limit of 1 "),
    ],
)
def test_a_dry_run_refuses_what_a_submission_does(by_admin, settings, text, fault):
    settings.RESMAN_PENDING_JOBS_PER_USER = 1
    text = f"image: python:3\nqueue: small\n{text}"
    assert fault in check(by_admin, text, code=125).stderr
    assert fault in submit(by_admin, text).stderr


def test_a_dry_run_counts_the_pending_jobs_and_knows_of_a_failed_one(by_admin, settings):
    text = "image: python:3\nqueue: small\n"
    earlier, settings.RESMAN_PENDING_JOBS_PER_USER = int(submit(by_admin, text).stdout), 1
    assert "would pass the limit of 1 " in check(by_admin, text, code=125).stderr
    by_admin("cancel", earlier)
    assert f"\nIt would fail: it needs job {earlier} " in check(by_admin, text, "--after", earlier).stdout


def test_only_a_dry_run_takes_files_that_are_not_sent(by_admin):
    with Client(by_admin.env["RESMAN_URL"], by_admin.env["RESMAN_TOKEN"]) as client:
        body = client.job_body("a", queue="small", image="python:3", inputs=[{"id": UNSENT_INPUT}])
        assert client.check_job(body)["specification"]["image"] == "python:3"
        for route, sent in [("/jobs", body), ("/pipelines", {"name": "p", "steps": [body]})]:
            with pytest.raises(InvalidError, match="You have no input with id"):
                client.request("POST", route, json=sent)


def test_faults_are_named_with_their_lines_or_flags(by_admin):
    def fault(text, *flags):
        return check(by_admin, text, *flags, code=125).stderr.splitlines()[-1]

    assert fault(TRAIN.replace("outputs", "ouputs")) == "train.yaml:6: ouputs: Unknown key. Did you mean outputs?"
    assert fault(TRAIN.replace("small", "tiny")).startswith("train.yaml:2: queue: There is no queue named tiny.")
    assert fault(TRAIN.replace("python:3.12", "ruby")).startswith("train.yaml:1: image: A job may name")
    assert "To allow it, an administrator" in fault(TRAIN.replace("python:3.12", "ruby"))
    assert fault(TRAIN.replace("cpu: 2", "cpu: 5")).startswith("train.yaml:7: resources.cpu: ")
    assert fault(TRAIN, "--cpu", "5").startswith("Error: --cpu: ")
    assert fault(TRAIN + "after: [gone]").startswith("train.yaml:10: after: There is no job named gone")
    assert fault(STEPS.replace("cpu: 3", "cpu: 5")).startswith("train.yaml:8: steps.1.resources.cpu: ")
    assert fault(STEPS.replace("[prepare]", "[prep]")).startswith("train.yaml:7: steps.1.needs.0: ")
    assert fault(STEPS, "--cpu", "5").startswith("Error: --cpu: ")
    refused = submit(by_admin, TRAIN.replace("cpu: 2", "cpu: 5"))
    assert refused.returncode == 125
    assert refused.stderr.splitlines()[-1].startswith("<stdin>:7: resources.cpu: ")
    assert Job.objects.count() == 0


def test_the_python_client_submits_a_file(by_admin):
    Path("train.yaml").write_text(TRAIN)
    Path("steps.yaml").write_text(STEPS)
    with Client(by_admin.env["RESMAN_URL"], by_admin.env["RESMAN_TOKEN"]) as client:
        job = client.submit_file("train.yaml", name="mine", params={"bs": [1, 2, 3]})
        assert (job.name, job.replica_count) == ("mine", 6)
        assert list(client.submit_file("steps.yaml").job_ids) == ["prepare", "train"]
        assert [step["name"] for step in client.file_body("steps.yaml")["steps"]] == ["prepare", "train"]
