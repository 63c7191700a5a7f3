"""How long a runner waits before it looks at its attempt again."""

LOOK_AGAIN_SECONDS = 10.0  # at an attempt that is on its way, in case no event tells of it
FIRST_LOOK_SECONDS = 0.5  # a short job has ended by then, which saves looking and committing twice
FIRST_REPLICA_SECONDS = 0.5  # between looks at whether a job's first replica runs, at the least
LATE_START_SECONDS = 3.0  # a start that got no answer may yet arrive
LATE_REPORT_SECONDS = 30.0  # for a host to tell of a container that was stopped as it started
PULL_LOOK_SECONDS = 1.0  # no event tells that a runtime has begun a pull
LONG_WAIT_SECONDS = 1.0
