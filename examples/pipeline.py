"""A pipeline: one step makes data, two read it side by side, and a last one joins their results.

All four are submitted at once. If one fails, those that need it fail without running.
"""

import sys
from typing import Any

from resman.client import Client


def step(name: str, script: str, **options: Any) -> dict[str, Any]:
    """With `workdir=True` it starts in a folder that has only the outputs that it needs."""
    shared = {"queue": "demo", "image": "busybox", "workdir": True, "auto_clean": True}
    return {"name": name, "arguments": ["sh", "-ec", script], **shared, **options}


steps = [
    step("make", "seq 100 > numbers", outputs=["numbers"]),
    step("add", "awk '{ sum += $1 } END { print sum }' numbers > sum", needs=["make"], outputs=["sum"]),
    step("count", "wc -l < numbers > count", needs=["make"], outputs=["count"]),
    step("report", 'echo "$(cat count) numbers add up to $(cat sum)"', needs=["add", "count"]),
]

with Client() as client:
    pipeline = client.wait_pipeline(client.submit_pipeline("numbers", steps))
    if not pipeline.succeeded:
        sys.exit(pipeline.failed_reason)
    print(b"".join(client.logs(pipeline.job_ids["report"])).decode(), end="")
