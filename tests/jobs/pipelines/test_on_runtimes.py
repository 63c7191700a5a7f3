"""Pipelines through a worker and the command line, in real workspaces."""

import json
import signal
import subprocess

import pytest
from click.testing import CliRunner

from jobs.execution import working_copies
from jobs.models import Job
from resman.accounts import tokens
from resman.cli import main
from resman.client import Client, ConflictError, NotFoundError
from tests.support.api import serving
from tests.support.commands import RESMAN, plain_environment, run_resman
from tests.support.records import allow_any_image, make_plugin, make_queue, make_runtime_config, make_user
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def local_queue(transactional_db, quick_timers, tmp_path):
    return make_queue(make_plugin(attributes={"state_dir": str(tmp_path / "local")}))


@pytest.fixture
def env(transactional_db, tmp_path, monkeypatch):
    """The variables of a user who is in an empty folder."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with serving() as origin:
        token = tokens.issue(make_user(), "test")[1]
        variables = {"RESMAN_URL": origin, "RESMAN_TOKEN": token, "XDG_STATE_HOME": str(tmp_path / "state-home")}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield variables


def shell_on(queue):
    """Makes steps that run a script in a copy of the current folder."""
    config = make_runtime_config(allow_any_image(queue))
    config.attributes["command"] = ["sh", "-ec"]
    config.save()

    def step(name, script, *needs, **keywords):
        place = {"queue": queue.pk, "application": config.application_id, "workdir": "."}
        return {"name": name, "arguments": [script], "needs": needs, **place, **keywords}

    return step


def resman(*arguments, code=0):
    """In this process, which is quicker. A command that follows logs needs one of its own."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_outputs_pass_between_runtimes_and_into_each_replicas_copy(workspace_queue, local_queue, worker_service, env):
    here, there = shell_on(local_queue), shell_on(workspace_queue)
    sweep = "mkdir out; cat data/link > out/a; echo $RESMAN_REPLICA_INDEX >> out/a; touch data/writable"
    steps = [
        here("prepare", "mkdir data; echo n > data/n; ln -s n data/link", outputs=["data"]),
        there("sweep", sweep, "prepare", outputs=["out"], replica_count=2, parallelism=2),
        here("report", "cat out/0/a out/1/a; ls", "sweep"),
    ]
    with Client() as client:
        pipeline = client.wait_pipeline(client.submit_pipeline("nightly", steps), timeout=180)

        assert pipeline.succeeded, pipeline.failed_reason
        assert b"".join(client.logs(pipeline.job_ids["report"])) == b"n\n0\nn\n1\nout\n"


def test_the_commands_take_a_pipeline_from_a_failure_to_its_results(local_queue, worker_service, env, tmp_path):
    step, project = shell_on(local_queue), tmp_path / "project"
    (project / "out").mkdir()
    (project / "out/stale").write_text("of an earlier run")
    fails_once = (
        "[ $RESMAN_REPLICA_INDEX = 0 -o -e tried ] || { mv out tried; exit 7; }; mkdir -p out; cp n out; echo ran"
    )
    steps = [
        step("prepare", "echo 1 > n; echo prepared", outputs=["n"]),
        step("sweep", fails_once, "prepare", outputs=["out"], replica_count=2, parallelism=2),
        step("report", "ls out; cat out/*/n > total", "sweep", outputs=["total"]),
    ]
    pipeline = Client().submit_pipeline("nightly", steps)
    assert [line.split()[1:3] for line in resman("wait", "nightly", code=7).splitlines()[1:]] == [
        *(["prepare", "succeeded"], ["sweep", "failed"], ["report", "failed"])
    ]
    assert "Step sweep: " in resman("pipelines")
    assert "not run" in resman("describe", pipeline.id)
    assert "not run" in resman("describe", "prepare")

    again = run_resman("rerun", "sweep", "--failed", **env)
    assert (again.returncode, again.stdout) == (0, "[sweep 1] ran\n[report] 0\n[report] 1\n"), again.stderr
    assert "Still in" not in again.stderr
    brought = {"n": "1\n", "out/0/n": "1\n", "out/1/n": "1\n", "total": "1\n1\n"}
    assert {path: (project / path).read_text() for path in brought} == brought
    listed = json.loads(resman("outputs", "nightly", "--json"))
    assert {file["path"] for file in listed if file["type"] == "file"} == brought.keys()
    resman("outputs", pipeline.id, "out/0", "--to", tmp_path / "later")
    assert [path.name for path in (tmp_path / "later/out").iterdir()] == ["0"]
    assert run_resman("logs", "nightly", **env).stdout.startswith("[prepare] prepared\n[sweep 1] ran\n")

    chained = ("-q", local_queue.pk, "--app", steps[0]["application"], "--workdir", tmp_path / "later")
    assert run_resman("run", *chained, "--after", "nightly", "--", "cat total", **env).stdout == "1\n1\n"


def test_a_rerun_runs_the_edited_folder_and_keeps_what_had_succeeded(local_queue, worker_service, env, tmp_path):
    step, project = shell_on(local_queue), tmp_path / "project"
    (project / "code").write_text("[ $RESMAN_REPLICA_INDEX = 0 ]; echo old > out/by")
    (project / "removed").touch()
    steps = [
        step("sweep", "mkdir -p out; . ./code", outputs=["out"], replica_count=2, parallelism=2),
        step("report", "cat out/*/by; ls", "sweep"),
    ]
    client = Client()
    client.wait_pipeline(client.submit_pipeline("nightly", steps), timeout=120)
    (project / "code").write_text("echo new > out/by")
    (project / "removed").unlink()

    stale = run_resman("rerun", "nightly", "--failed", **env)
    assert (stale.returncode, "as they were sent" in stale.stderr) == (1, True), stale.stderr
    edited = run_resman("rerun", "nightly", "--failed", "--workdir", ".", **env)
    assert (edited.returncode, edited.stdout.split()[1::2]) == (0, ["old", "new", "code", "out"]), edited.stderr


def test_a_chained_job_finds_no_output_of_an_earlier_run(local_queue, worker_service, env, tmp_path):
    step, client = shell_on(local_queue), Client()
    (tmp_path / "project/out").mkdir()
    (tmp_path / "project/out/stale").touch()
    first, second = step("first", "touch out/new", outputs=["out"]), step("second", "ls out", after="first")
    del first["needs"], second["needs"]
    client.submit(**first)
    chained = client.wait(client.submit(**second), timeout=120)
    again = client.wait(client.rerun(chained, workdir="."), timeout=120)

    assert [b"".join(client.logs(job)) for job in (chained, again)] == [b"new\n"] * 2


def test_an_idle_copy_gives_up_the_outputs_and_a_rerun_gets_them_back(local_queue, worker_service, env, monkeypatch):
    monkeypatch.setattr(working_copies, "IDLE_BYTES", 0)
    step, client = shell_on(local_queue), Client()
    script = "cat n; [ $RESMAN_REPLICA_INDEX = 1 -o -e tried ] || { touch tried; exit 1; }"
    steps = [
        step("prepare", "echo 1 > n", outputs=["n"]),
        step("sweep", script, "prepare", replica_count=2, parallelism=1),
    ]
    pipeline = client.wait_pipeline(client.submit_pipeline("nightly", steps), timeout=120)

    def first_copy():
        return [file.path for file in client.files(pipeline.job_ids["sweep"], "replicas/0")]

    wait_for(lambda: first_copy() == ["replicas/0/tried"], "the first copy to be trimmed")
    assert client.wait_pipeline(client.rerun_pipeline(pipeline, failed_only=True), timeout=120).succeeded


def test_a_clash_fails_the_step_before_it_runs(local_queue, worker_service, env):
    step = shell_on(local_queue)
    steps = [step(name, f"echo {name} > model", outputs=["model"]) for name in "ab"]
    with Client() as client:
        pipeline = client.submit_pipeline("clash", [*steps, step("join", "echo ran", "a", "b")])
        failure = client.wait_pipeline(pipeline, timeout=120).first_failure

    assert (failure.name, failure.reason_code, failure.started_at) == ("join", "start_failed", None)
    assert "differ at 'model'" in failure.failed_reason


def test_a_signal_cancels_every_step(local_queue, worker_service, env):
    step = shell_on(local_queue)
    pipeline = Client().submit_pipeline("slow", [step("a", "exec sleep 600", hold=True), step("b", "true", "a")])
    assert resman("cancel", "slow") == f"{pipeline.id}\n"

    command = [*RESMAN, "rerun", "slow"]
    with subprocess.Popen(command, env=plain_environment(**env), stderr=subprocess.PIPE, text=True) as following:
        try:
            again = int(next(line for line in following.stderr if "is submitted" in line).split()[2])
            resman("release", again)
            wait_for(Job.objects.filter(pipeline=again, status="running").exists, "the first step to run")
        finally:
            following.send_signal(signal.SIGINT)
        following.communicate(timeout=60)

    assert following.returncode == 130
    assert [job.reason_code for job in Job.objects.filter(pipeline=again)] == ["cancelled"] * 2


def test_a_name_means_the_newest_job_or_pipeline_and_must_be_unique_to_change_one(local_queue, env):
    step, client = shell_on(local_queue), Client()
    keywords = {key: value for key, value in step("train", "true", workdir=False).items() if key != "needs"}
    first = client.submit_pipeline("train", [step("train", "true"), step("score", "true", "train")])
    assert client.job_or_pipeline("train", unique=True) == client.job_or_pipeline(first.id) == first
    assert client.job_or_pipeline("score").id == first.job_ids["score"]

    job = client.submit(**keywords, after="train")
    assert (client.job_or_pipeline("train").id, job.after) == (job.id, [first.job_ids["score"]])
    with pytest.raises(ConflictError, match="both named train"):
        client.job_or_pipeline("train", unique=True)
    assert client.submit_pipeline("train", [step("a", "true")]) == client.job_or_pipeline("train")
    with pytest.raises(NotFoundError, match="There is no job"):
        client.job_or_pipeline(10**9)
    with pytest.raises(TypeError, match=r"Step a: .*ouputs"):
        client.submit_pipeline("typo", [step("a", "true", ouputs=[])])
