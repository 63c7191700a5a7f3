"""A parameter sweep: one array job tries each value, two at a time, and the best is picked from the logs."""

import sys

from resman.client import Client

RATES = ["0.01", "0.1", "0.3", "0.9"]
# Each replica gets all the values as arguments, and takes its own. It descends (x - 3)² and prints what is left.
DESCEND = """
shift "$RESMAN_REPLICA_INDEX"
awk -v rate="$1" 'BEGIN { for (step = 0; step < 10; step++) x -= rate * 2 * (x - 3); x -= 3; print x * x }'
"""

with Client() as client:
    job = client.submit(
        "sweep",
        queue="demo",
        image="busybox",
        arguments=["sh", "-c", DESCEND, "sh", *RATES],
        replica_count=len(RATES),
        parallelism=2,
    )
    job = client.wait(job)
    if job.status != "succeeded":
        sys.exit(job.failed_reason)
    losses = {rate: float(b"".join(client.logs(job, replica=index))) for index, rate in enumerate(RATES)}

for rate, loss in losses.items():
    print(f"rate {rate:<4}  loss {loss:g}")
print("best rate:", min(losses, key=losses.__getitem__))
