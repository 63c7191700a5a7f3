"""A parameter sweep: one job tries each value, two at a time, and the best is picked from the results."""

import sys

from resman.client import Client

# Each replica gets its own $rate. It descends (x - 3)², and reports what is left.
DESCEND = """
loss=$(awk -v rate="$rate" 'BEGIN { for (step = 0; step < 10; step++) x -= rate * 2 * (x - 3); x -= 3; print x * x }')
printf '{"loss": %s}' "$loss" > "$RESMAN_RESULT_FILE"
"""

with Client() as client:
    job = client.submit(
        "sweep",
        queue="demo",
        image="busybox",
        arguments=["sh", "-c", DESCEND],
        params={"rate": [0.01, 0.1, 0.3, 0.9]},
        parallelism=2,
    )
    job = client.wait(job)
    if not job.succeeded:
        sys.exit(job.failed_reason)
    rows = client.results(job, sort="loss")

for row in rows:
    print(row.params, row.result)
print("best rate:", rows[0].params["rate"])
