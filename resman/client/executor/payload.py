"""What is sent to a job so that it can make calls, and how its answer is read."""

import pickle
import platform
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from resman.client.executor.errors import RemoteError, RemoteTracebackError

Call = tuple[tuple[Any, ...], dict[str, Any]]  # arguments and keywords

CALLS_FOLDER, RESULTS_FOLDER = "_resman_calls", "_resman_results"
RAISED, WRONG_PYTHON = 1, 86  # exit codes
LOCAL_PYTHON = f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"
# Any Python can run this, however old. Pickled code crashes one of another version, so that is checked first.
_START = """\
import os, platform, sys
found = "%s %d.%d" % ((platform.python_implementation(),) + sys.version_info[:2])
if found != {python!r}:
    sys.stderr.write(found + "\\n")
    sys.exit({wrong_python})
folder = os.path.join(os.environ["RESMAN_WORKSPACE"], {calls!r})
sys.path.insert(0, folder)
import resman_remote
sys.exit(resman_remote.main(folder, {results!r}, {stamp!r}, {starts_in_workspace!r}))
"""


def new_stamp() -> str:
    """A result must begin with its job's, so none is unpickled from another job that has come to have that id."""
    return secrets.token_hex(16)


def start_script(stamp: str, *, starts_in_workspace: bool) -> str:
    places = {"calls": CALLS_FOLDER, "results": RESULTS_FOLDER, "starts_in_workspace": starts_in_workspace}
    return _START.format(python=LOCAL_PYTHON, wrong_python=WRONG_PYTHON, stamp=stamp, **places)


def write_calls(folder: Path, function: Callable[..., Any], chunks: Sequence[Sequence[Call]]) -> None:
    """With the code that makes them, so that the image needs only Python. Each chunk is one replica's."""
    import cloudpickle  # these two would slow the start of every command

    from resman.client.executor.pickling import Sources, dumps

    shutil.copy(Path(__file__).with_name("remote.py"), folder / "resman_remote.py")
    package = Path(cloudpickle.__file__).parent
    shutil.copytree(package, folder / "cloudpickle", ignore=shutil.ignore_patterns("__pycache__"))
    sources: Sources = {}
    (folder / "function.pickle").write_bytes(dumps(function, sources))
    (folder / "call-files").mkdir()
    for replica, calls in enumerate(chunks):
        (folder / "call-files" / str(replica)).write_bytes(dumps(calls, sources))
    (folder / "sources.pickle").write_bytes(pickle.dumps(sources))


def read_outcomes(data: bytes, stamp: str, place: str) -> list[tuple[Any, BaseException | None]]:
    """The value or the exception of each call. `place` names the replica. Raises `RemoteError`."""
    if not data.startswith(stamp.encode()):
        raise RemoteError(f"What {place} stored is not the result of this call, so it was not unpickled.")
    return [_outcome(pickled, trace, place) for pickled, trace in pickle.loads(memoryview(data)[len(stamp) :])]


def _outcome(pickled: bytes | None, trace: str, place: str) -> tuple[Any, BaseException | None]:
    if not trace:
        try:
            return pickle.loads(pickled or b""), None
        except Exception as cause:
            failure = RemoteError(f"The value that {place} returned cannot be unpickled here: {cause!r}")
            failure.__cause__ = cause
            return None, failure
    try:
        error = pickle.loads(pickled or b"")
    except Exception:
        error = None
    if not isinstance(error, BaseException):
        error = RemoteError(f"The call raised an exception that cannot be brought back:\n{trace.rstrip()}")
    error.__cause__ = RemoteTracebackError(f"in {place}\n{trace.rstrip()}")
    return None, error


def is_python_name(text: str) -> bool:
    """Whether it is what `_START` prints for a Python of another version."""
    return re.fullmatch(r"\w+ [0-9]+\.[0-9]+", text) is not None
