import pytest
from django.utils import timezone

from jobs.models import Job, Schedule
from tests.support.engine import await_job, output_of, running_worker
from tests.support.records import make_queue, make_user
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_worker_runs_the_folder_as_it_was_last_stored(as_user, docker_plugin, docker_lab, quick_timers, tmp_path):
    def output_of_next_time():
        earlier = list(Job.objects.values_list("pk", flat=True))
        Schedule.objects.update(next_run_at=timezone.now())
        return output_of(await_job(wait_for(Job.objects.exclude(pk__in=earlier).first, "the schedule to fire")))

    make_queue(docker_plugin, name="default", attributes={"allowed_images": ["*"]})
    resman, file, note = as_user(make_user()), tmp_path / "job.yaml", tmp_path / "note"
    file.write_text(f"name: report\nimage: {docker_lab.image}\ncommand: cat note\nworkdir: .\n")
    note.write_text("first")
    assert "Bad hour" in resman("schedule", "create", "a", "-f", file, "--cron", "0 25 * * *", code=1).stderr
    resman("schedule", "create", "nightly", "-f", file, "--cron", "0 2 29 2 *", "--tz", "Europe/Berlin")
    note.write_text("second")
    with running_worker():
        assert output_of_next_time() == b"first"
        resman("schedule", "update", "nightly", "-f", file)
        assert output_of_next_time() == b"second"
    resman("schedule", "pause", "nightly")
    [row] = resman.table("schedule")
    assert (row["ZONE"], row["NEXT"], row["OUTCOME"]) == ("Europe/Berlin", "paused", "succeeded")
    job_id = resman("schedule", "run-now", "nightly").stdout.strip()
    assert f"Job {job_id} of an earlier run" in resman("schedule", "run-now", "nightly", code=1).stderr
    assert not resman.json("schedule", "resume", "nightly")["paused"]
    assert len(resman.json("schedule", "describe", "nightly")["runs"]) == 3
    resman("schedule", "delete", "nightly")
    assert resman.json("schedule", "list") == []
    assert [len(resman.json("jobs", "--schedule", name)) for name in ("nightly", "other")] == [3, 0]
