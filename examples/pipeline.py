"""A pipeline: one job makes data, two read it side by side, and a last one joins their results.

All four are submitted at once. If one fails, those that depend on it fail without running.
"""

import sys
from typing import Any

from resman.client import Client, Job

with Client() as client:

    def step(name: str, script: str, *after: Job, **options: Any) -> Job:
        return client.submit(
            name,
            queue="demo",
            image="busybox",
            arguments=["sh", "-ec", f'cd "$RESMAN_WORKSPACE"; {script}'],
            depends_on=[{"job_id": job.id} for job in after],
            **options,
        )

    # Children share their parent's workspace. The hold keeps the parent from ending before it has them.
    make = step("make", "seq 100 > numbers", workspace=True, hold=True)
    add = step("add", "awk '{ sum += $1 } END { print sum }' numbers > sum", make, parent_job_id=make.id)
    count = step("count", "wc -l < numbers > count", make, parent_job_id=make.id)
    report = step("report", 'echo "$(cat count) numbers add up to $(cat sum)"', add, count, parent_job_id=make.id)
    client.release(make)

    report = client.wait(report)
    if report.status != "succeeded":
        sys.exit(report.failed_reason)
    print(b"".join(client.logs(report)).decode(), end="")
    client.clean(make)
