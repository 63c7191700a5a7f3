"""Pickles functions so that their tracebacks in a job have file names and lines of source."""

import io
import linecache
import marshal
from types import CodeType
from typing import Any

import cloudpickle

Sources = dict[str, dict[int, str]]  # by file and by number, the lines of the code that was pickled, and no others


def dumps(value: object, sources: Sources) -> bytes:
    """Adds to `sources`."""
    _Pickler(file := io.BytesIO(), sources).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, sources: Sources) -> None:
        super().__init__(file)
        self._sources = sources

    def reducer_override(self, obj: object) -> Any:
        """cloudpickle drops the name of a code's file. marshal keeps it, and both sides have one version of Python."""
        if not isinstance(obj, CodeType):
            return super().reducer_override(obj)
        last = max((line for _, line, _, _ in obj.co_positions() if line), default=0)
        lines = linecache.getlines(obj.co_filename)[obj.co_firstlineno - 1 : last]
        self._sources.setdefault(obj.co_filename, {}).update(enumerate(lines, obj.co_firstlineno))
        return marshal.loads, (marshal.dumps(obj),)
