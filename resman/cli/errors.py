"""Every expected error is one line on standard error."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from resman.printable import printable

SIGNALLED = 128  # as in a shell, plus the signal's number

# Only a module that is loaded can have raised its error, so none is imported for this.
_EXPECTED = {
    "resman.client.errors": "ResmanError",
    "resman.local.errors": "LocalError",
    "django.core.exceptions": "ImproperlyConfigured",
}


class CommandError(click.ClickException):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


@contextmanager
def in_one_line(exit_code: int = 1) -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise CommandError(" ".join(error.format_message().split()) + hint, error.exit_code) from error
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        raise click.exceptions.Exit(SIGNALLED + signal.SIGPIPE) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(SIGNALLED + signal.SIGINT) from None
    except UnicodeEncodeError as error:
        raise CommandError(f"{error.object[error.start : error.end]!a} is not {error.encoding}.", exit_code) from error
    except Exception as error:
        if any(isinstance(error, getattr(sys.modules.get(module), name, ())) for module, name in _EXPECTED.items()):
            if faults := getattr(error, "faults", None):  # a file's, each of which begins with its place
                click.echo("\n".join(map(printable, faults)), err=True)
                raise click.exceptions.Exit(exit_code) from error
            raise CommandError(str(error), exit_code) from error
        if isinstance(error, OSError):
            place = f"{error.filename}: " if error.filename else ""
            raise CommandError(f"{place}{error.strerror or error}", exit_code) from error
        raise
