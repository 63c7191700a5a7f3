import time


def wait_for(condition, what, timeout=60):
    """Returns the condition's first truthy value. `what` finishes the sentence "Waited 60 s for ..."."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what}; last saw {value!r}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
