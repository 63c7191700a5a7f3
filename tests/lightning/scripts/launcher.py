"""Imports `agentlightning` once, which takes seconds, and runs each script that stdin orders in a fork."""

import importlib
import json
import multiprocessing
import os
import runpy
import signal
import sys
from pathlib import Path

LOOPBACK = "127.0.0.1"
DEFAULT_OTLP_PORTS = (4317, 4318)


def refuse_strangers(event, arguments):
    """Several of its dependencies know addresses of their own. Every server of a test is on the loopback."""
    if event == "socket.getaddrinfo":
        address = arguments
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        address = arguments[1]
    else:
        return
    if address[0] != LOOPBACK or address[1] in DEFAULT_OTLP_PORTS:
        raise PermissionError(f"{address[0]}:{address[1]} is no server of this test")


def run(argv, variables, files, timeout):
    for descriptor, path in enumerate(files, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.update(variables)
    signal.alarm(timeout)
    sys.argv = argv
    sys.path[0] = str(Path(argv[0]).parent)
    runpy.run_path(argv[0], run_name="__main__")


def main():
    statuses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.addaudithook(refuse_strangers)
    importlib.import_module("agentlightning")
    for line in sys.stdin:
        script = multiprocessing.get_context("fork").Process(target=run, kwargs=json.loads(line))
        script.start()
        script.join()
        print(script.exitcode, file=statuses, flush=True)


if __name__ == "__main__":
    main()
