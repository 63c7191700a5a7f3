"""What the runtimes share about the file in which a container leaves its result."""

from plugins.errors import PluginError

MAX_BYTES = 64 * 1024
NOT_A_FILE = "is not a regular file"


class UnreadableResultError(PluginError):
    """Do without: there is a result file, but it cannot be had whole. The message goes on from "The result file"."""


def check_size(size: int, most: int = MAX_BYTES) -> None:
    if size > most:
        raise UnreadableResultError(f"is larger than {most:,} bytes. Keep large data in the job's outputs")
