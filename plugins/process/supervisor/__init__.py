"""The small program that outlives the worker and looks after one attempt.

It starts once per attempt, so it imports only light parts of the standard library (no json, pathlib or subprocess).
It is loaded as a top-level package, which skips `plugins.process` and is why its own imports are relative.
"""
