"""`resman run --param` and `resman results`."""

import csv
import io
import os
import subprocess
import sys

from jobs.models import Job
from jobs.state.admission import admit_waiting_jobs
from resman.client import Client
from tests.support.results import finish_with
from tests.support.simulated import simulated_queue


def run_alone(command_line, *arguments):
    """`resman run` takes over the signals of its process."""
    env = os.environ | command_line.env
    return subprocess.run([sys.executable, "-m", "resman", *arguments], env=env, capture_output=True, text=True)


def test_a_sweep_from_flags_and_a_file_to_a_table_json_and_csv(by_admin, tmp_path):
    queue = simulated_queue(attributes={"allowed_images": ["*"]})
    (rows := tmp_path / "rows.csv").write_text("model\n=vit\n")
    run = ("run", "-d", "--queue", queue.name, "--image", "busybox", "--param", "lr=-1e-3,0.10", "--param", "lr=")
    job = Job.objects.get(pk=run_alone(by_admin, *run, "--params-from", rows, "--", "true").stdout)
    admit_waiting_jobs()
    finish_with(job, 0, {"loss": -0.000012345678, "val": {"ok": True}, "status": "@x", "+key": [1]})
    finish_with(job, 1, {"loss": 3})

    assert by_admin.json("results", job.pk, "--sort", "-loss", "-n", 1) == [
        {"replica": 1, "params": {"model": "=vit", "lr": "0.10"}, "status": "succeeded", "result": {"loss": 3}}
    ]
    table = by_admin.table("results", job.pk, "--sort", "loss", "--desc")
    assert [(row["lr"], row["loss"]) for row in table] == [("0.10", "3"), ("-1e-3", "-1.23457e-05"), ("-", "-")]
    assert list(csv.reader(io.StringIO(by_admin("results", job.pk, "--csv").stdout))) == [
        ["replica", "model", "lr", "status", "loss", "val.ok", "result.status", "'+key"],
        ["0", "'=vit", "-1e-3", "succeeded", "-1.2345678e-05", "true", "'@x", "[1]"],
        ["1", "'=vit", "0.10", "succeeded", "3", "", "", ""],
        ["2", "'=vit", "", "scheduled", "", "", "", ""],
    ]
    assert "NAME=VALUE" in by_admin(*run, "--param", "bs", code=2).stderr
    assert "--param: resman sets RESMAN_X" in run_alone(by_admin, *run, "--param", "RESMAN_X=1").stderr


def test_a_pipeline_stands_for_its_one_sweep(by_admin):
    queue = simulated_queue(attributes={"allowed_images": ["*"]})
    plain = {"queue": queue.name, "image": "busybox", "arguments": ["true"]}
    with Client(by_admin.env["RESMAN_URL"], by_admin.env["RESMAN_TOKEN"]) as client:
        client.submit_pipeline("one", [plain | {"name": "a"}, plain | {"name": "b", "params": {"n": [7]}}])
        none = client.submit_pipeline("none", [plain | {"name": "a"}, plain | {"name": "b"}])
    assert [row["params"] for row in by_admin.json("results", "one")] == [{"n": "7"}]
    assert f"{none.job_ids['b']} (b)" in by_admin("results", "none", code=1).stderr
