"""Schedules for the tests that walk every model."""


def add_schedule_rows(job, name, **fields):
    """A paused schedule of jobs like this one, and its run."""
    body = {"name": name, "queue_id": job.queue_id, "application_id": job.application_id, **fields}
    timing = {"cron": "0 2 * * *", "timezone": "UTC"}
    schedule = job.owner.schedules.create(name=name, job=body, queue_ids=[job.queue_id], **timing)
    return schedule, schedule.runs.create(outcome="submitted", job_id=job.pk, message=name)
