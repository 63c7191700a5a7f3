"""A user's own machine, from which the commands and the stock OpenSSH programs reach into jobs."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from resman.accounts import tokens
from resman.client import Client
from tests.support.commands import RESMAN, plain_environment
from tests.support.lab import skip_or_fail
from tests.support.sessions import PATIENCE, Screen


class Laptop:
    def __init__(self, server, user, folder):
        self.token, secret = tokens.issue(user, "laptop")
        self.folder, self.client = folder, Client(server, secret)
        places = {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder / "my config")}
        self.env = plain_environment(RESMAN_URL=server, RESMAN_TOKEN=secret, **places)

    def run(self, *command, stdin=b""):
        words = [*map(str, command)]
        return subprocess.run(words, env=self.env, cwd=self.folder, input=stdin, capture_output=True, timeout=120)

    def resman(self, *arguments, stdin=b""):
        return self.run(*RESMAN, *arguments, stdin=stdin)

    def screen(self, *arguments):
        return Screen([*RESMAN, *map(str, arguments)], self.env)

    @contextmanager
    def started(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([*map(str, command)], env=self.env, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def openssh(self, program):
        """The start of its command line, with what `resman ssh-config` prints and nothing of this machine's."""
        if not shutil.which(program):
            skip_or_fail(f"this test needs {program} on PATH")
        if not (config := self.folder / "printed").exists():
            printed = self.resman("ssh-config")
            assert printed.returncode == 0, printed.stderr
            config.write_bytes(printed.stdout)
        return [program, "-F", config, "-oBatchMode=yes", "-oIdentityAgent=none", "-oIdentityFile=none"]


def await_line(process, pattern):
    """The match in the next line of standard error that has one."""
    heard = []
    for line in process.stderr:
        if found := re.search(pattern, line.decode()):
            return found
        heard.append(line)
    raise AssertionError(f"{pattern} is not in {heard}")


def exchange(port, request):
    """Sends the request, closes that half of the connection, and returns all of the answer."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(request)
        with suppress(OSError):  # it has been reset, which the read tells
            connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as answer:
            return answer.read()
