"""Runs in a job's container, where it is sent with cloudpickle. It may import nothing else but the standard library."""

import linecache
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

import cloudpickle

Outcome = tuple[bytes | None, str]  # the pickled value or exception, and a traceback if it is an exception


def main(folder: str, results: str, stamp: str, starts_in_workspace: bool) -> int:
    """Make this replica's calls, and write their outcomes. Return the exit code."""
    workspace, replica = Path(os.environ["RESMAN_WORKSPACE"]), os.environ["RESMAN_REPLICA_INDEX"]
    sys.path[:] = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100 - the image's own folder stays on it
    sys.path.insert(1 if starts_in_workspace else len(sys.path), str(workspace))
    if starts_in_workspace:
        os.chdir(workspace)
    sys.argv[1:] = []
    target = workspace / results / replica
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)  # an earlier attempt's
    _note_sources(pickle.loads(Path(folder, "sources.pickle").read_bytes()))
    process = os.getpid()
    outcomes = _call_all(Path(folder), replica)
    if os.getpid() == process:  # and not a child that the function forked
        unfinished = target.with_suffix(".part")
        with unfinished.open("wb") as file:
            file.write(stamp.encode())
            pickle.dump(outcomes, file)
        unfinished.replace(target)
    return int(any(trace for _, trace in outcomes))


def _note_sources(sources: dict[str, dict[int, str]]) -> None:
    """For tracebacks, the lines of the caller's files that are not here."""
    for name, lines in sources.items():
        if lines and not linecache.getlines(name):
            linecache.cache[name] = 0, None, [lines.get(number + 1, "\n") for number in range(max(lines))], name


def _call_all(folder: Path, replica: str) -> list[Outcome]:
    """If the calls cannot be loaded, there is one outcome for them all."""
    try:
        function = pickle.loads((folder / "function.pickle").read_bytes())
        calls = pickle.loads((folder / "call-files" / replica).read_bytes())
    except BaseException as error:
        if isinstance(error, ImportError):
            error.add_note("The function or its arguments need that module. Put it in the image, or give a workdir.")
        return [_failure(error)]
    return [_call(function, args, kwargs) for args, kwargs in calls]


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    try:
        value = function(*args, **kwargs)
    except BaseException as error:
        return _failure(error)
    try:
        return cloudpickle.dumps(value), ""
    except Exception as error:
        error.add_note("The function returned, but its value cannot be pickled.")
        return _failure(error)


def _failure(error: BaseException) -> Outcome:
    inner = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, inner))
    print(trace, end="", file=sys.stderr)
    try:
        return cloudpickle.dumps(error), trace
    except Exception:
        return None, trace
