"""A running `resman demo`, and the examples of the manual to try on it."""

import os
import pty
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

from tests.support.commands import RESMAN, plain_environment

EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def examples_in(page):
    """Each is a script and a part of its output. Python counts only where the page shows its output."""
    return [
        (code if language == "sh" else f"python - <<'END'\n{code}END", " ".join(shown.split()))
        for language, code, shown in EXAMPLE.findall(page)
        if language == "sh" or shown
    ]


def shell_in(folder, exports, **variables):
    """A function that runs a script after the `exports`, and returns its output."""

    def run(script):
        command = ["sh", "-ec", "\n".join([*exports, script])]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        result = subprocess.run(command, cwd=folder, env=plain_environment(**variables), timeout=240, **options)
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return " ".join(result.stdout.split())

    return run


@contextmanager
def demo_shell(folder, *, with_token=True, **variables):
    """Yields a function that runs a script in a terminal that is set up as the demo says, and returns its output.

    `with_token` also pastes the line that the demo prints for curl and other programs.
    """
    config = tempfile.TemporaryDirectory()  # so that the commands find this demo, and no other
    ours, theirs = pty.openpty()  # the demo stays up only at a terminal
    environment = plain_environment(XDG_CONFIG_HOME=config.name, **variables)
    demo = subprocess.Popen([*RESMAN, "demo"], env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)

    with config, os.fdopen(ours) as terminal:
        try:
            wanted = "export " if with_token else "export PATH="
            exports = [line for line in _lines_until(terminal, "Ctrl-C") if line.startswith(wanted)]
            yield shell_in(folder, exports, XDG_CONFIG_HOME=config.name)
        finally:
            demo.send_signal(signal.SIGINT)
            demo.wait(120)


def _lines_until(terminal, words):
    lines = [""]
    try:
        while words not in lines[-1]:
            lines.append(next(terminal).strip())
    except (OSError, StopIteration):
        pytest.fail("\n".join(["The demo ended:", *lines]))
    return lines
