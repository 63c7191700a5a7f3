"""Inputs in real workspaces, through a worker."""

import pytest

from jobs.execution.launching import AWAITING_STORAGE
from jobs.filesets import inputs
from jobs.filesets.sent_pages import parse_pages
from jobs.models import Blob
from jobs.reruns import rerun
from resman.accounts import tokens
from tests.support.api import Api, ok, serving
from tests.support.commands import run_resman
from tests.support.engine import await_job, output_of, run_script
from tests.support.inputs import digest, entry, make_input, page
from tests.support.records import make_plugin, make_queue, make_runtime_config, make_user
from tests.support.simulated import latest_attempt
from tests.support.trees import make_tree
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

ENTER = 'cd "$RESMAN_WORKSPACE"; '


@pytest.fixture
def queue(transactional_db, quick_timers, tmp_path):
    return make_queue(make_plugin(attributes={"state_dir": str(tmp_path / "state")}))


def test_run_gives_a_job_its_local_files(workspace_queue, worker_service, tmp_path):
    tree, user = make_tree(tmp_path / "tree"), make_user()
    (tmp_path / "empty").mkdir()
    (tmp_path / "a:b").write_text("replaced\n")
    script = (
        "cd tree; stat -c '%n %a' run.sh nothing; stat -c %Y deep; readlink far; cat empty.txt deep/er/* | wc -c;"
        "head -n 1 empty.txt; ls -d ../in/empty"
    )
    config = make_runtime_config(workspace_queue)
    config.attributes["command"] = ["sh", "-c", ENTER + script]
    config.save()
    given = (tree, f"{tmp_path}/empty:in/empty", f"{tmp_path}/a:b:tree/empty.txt")
    expected = (
        f"run.sh 755\nnothing 750\n{int((tree / 'deep').stat().st_mtime)}\n/etc/passwd\n1280009\nreplaced\n"
        "../in/empty\n"
    )

    with serving() as origin:
        arguments = ("--queue", workspace_queue.pk, "--app", config.application_id, *(f"--input={it}" for it in given))
        result = run_resman("run", *arguments, RESMAN_URL=origin, RESMAN_TOKEN=tokens.issue(user, "test")[1])

    assert (result.returncode, result.stdout) == (0, expected), result.stderr


def test_a_retry_finds_what_the_attempt_before_left_and_a_rerun_what_was_sent(queue, worker_service):
    given = [{"id": make_input(user := make_user(), a=b"sent\n").key}]
    script = ENTER + "cat a; grep -q changed a || { echo changed > a; exit 1; }"
    job = await_job(run_script(queue, script, owner=user, inputs=given, retry={"max_attempts": 2}))
    again = await_job(rerun(user, job))

    assert [(each.status, each.attempts.count()) for each in (job, again)] == [("succeeded", 2)] * 2


def test_a_job_waits_for_storage_past_its_start_deadline(folder_storage, queue, worker_service, settings):
    settings.RESMAN_START_DEADLINE_SECONDS = 0
    api = Api(make_user())
    stored = make_input(api.user, a=b"input\n", b=b"input\n")
    job = run_script(queue, ENTER + "cat a b", owner=api.user, inputs=[{"id": stored.key}], hold=True)
    ok(api.put(f"/jobs/{job.pk}/files/b", b"upload\n"))

    with folder_storage.away():
        ok(api.post(f"/jobs/{job.pk}/release"))
        wait_for(job.attempts.filter(message=AWAITING_STORAGE).exists, "the attempt to wait")

    assert await_job(job).status == "succeeded"
    assert (latest_attempt(job).number, output_of(job)) == (1, b"input\nupload\n")


def test_a_job_fails_if_storage_has_lost_its_input_and_sending_it_again_mends_that(
    folder_storage, queue, worker_service
):
    lost = make_input(user := make_user(), a=b"input\n")
    (folder_storage.folder / Blob.objects.earliest("pk").key).unlink()

    job = await_job(run_script(queue, "true", owner=user, inputs=[{"id": lost.key}]))
    assert (job.reason_code, "its input for '.' could not be copied in" in job.failed_reason) == ("start_failed", True)

    again = make_input(user, a=b"input\n")
    job = await_job(run_script(queue, ENTER + "cat a", owner=user, inputs=[{"id": again.key}]))
    assert output_of(job) == b"input\n"


def test_no_input_is_written_through_a_link_of_another(queue, worker_service, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    user, text = make_user(), page(entry("data", type="link", target=str(outside)))
    inputs.store_pages(user.pk, parse_pages(text))
    link = inputs.complete(user.pk, "", [bytes.fromhex(digest(text))])
    given = [{"id": link.key}, {"id": make_input(user, a=b"input").key, "path": "data"}]

    assert await_job(run_script(queue, "true", owner=user, inputs=given)).reason_code == "start_failed"
    assert list(outside.iterdir()) == []
