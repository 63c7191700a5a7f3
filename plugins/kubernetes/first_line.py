"""A first line of resman's own in a container's log. Nothing else shows that the kubelet has not rotated it.

It takes a shell, and an image is known to have one only if the command starts with it.
"""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from plugins.kubernetes.client import Json
from plugins.values import ContainerState, Workload

TEXT = "resman-log-begins-5f0c9e7a"
LINE = f"{TEXT}\n".encode()
MOST_BYTES_BEFORE = 64 * 1024  # allows for what an image's entrypoint prints, or the shell's own warnings
ENTRYPOINT_SILENCE = timedelta(seconds=2)
SHELL = re.compile(r"(?:.*/)?(?:a|ba|da|k|z)?sh")


def printing_it(workload: Workload) -> Workload:
    """The shell prints the line, and then becomes the command as it was given."""
    words = workload.command or workload.arguments
    if not (words and SHELL.fullmatch(words[0])):
        return workload
    if not (workload.command or workload.needs_whole_output or words[1:2] == ("-c",)):
        return workload  # to the image's entrypoint, the word may mean something else
    words = (words[0], "-c", f'echo {TEXT}; exec "$0" "$@"', *words)
    return replace(workload, command=words) if workload.command else replace(workload, arguments=words)


def was_due(ending: ContainerState, log_begins_at: datetime | None) -> bool:
    """Whether the container had printed it. An entrypoint that fails first says so at once, unless it is stopped."""
    silent_until = log_begins_at or (None if ending.interruption else ending.finished_at)
    was_silent = silent_until and ending.started_at and silent_until > ending.started_at + ENTRYPOINT_SILENCE
    return ending.exit_code == 0 or bool(was_silent)


def is_printed_by(pod: Json) -> bool:
    containers = pod["spec"]["containers"]
    return any(TEXT in word for each in containers for word in (*each.get("command", ()), *each.get("args", ())))
