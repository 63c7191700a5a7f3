"""Reads a secret from a prompt, standard input or a file. A command line would show it to `ps` and to the history."""

import codecs
import os
import select
import sys
import termios
from typing import BinaryIO

import click

from resman.cli.asking import is_at_terminal
from resman.cli.errors import CommandError

MAX_BYTES = 1024**2  # well above what the server takes, so that its message gives the limit
LONGEST_TYPED_LINE = 4095  # Linux drops the rest of a longer one
PASTE_SECONDS = 0.05  # in which the next line of a paste arrives
USE_A_FILE = "Give it in a file, or through a pipe."


def read_hidden(prompt: str, file: BinaryIO | None = None, *, exact: bool = False) -> str:
    """From the file if there is one, and otherwise from standard input, which at a terminal is not echoed."""
    if file is not None and not file.isatty():
        content = file.read(MAX_BYTES + 1)
    elif is_at_terminal():
        content = _typed(prompt)
    else:
        content = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(content) > MAX_BYTES:
        raise CommandError(f"The {prompt.lower()} is too large: it has over {MAX_BYTES:,} bytes.")
    try:
        text = content.decode() if exact else _as_meant(content)
    except UnicodeDecodeError:
        raise CommandError(
            f"The {prompt.lower()} is not UTF-8 text. Encode binary data first, as with base64."
        ) from None
    if not text:
        raise CommandError(f"The {prompt.lower()} is empty.")
    return text


def _as_meant(content: bytes) -> str:
    """Editors and `echo` add a byte order mark or end a line. The line ends of a key of several lines are its own."""
    text = content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    line = text.rstrip("\r\n")
    return text if "\n" in line else line


def _typed(prompt: str) -> bytes:
    """`getpass` would keep the first line of a pasted key, and drop the others without a word."""
    terminal = sys.stdin.fileno()
    usual, silent = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    silent[3] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSADRAIN, silent)
    try:
        click.echo(f"{prompt}: ", nl=False, err=True)
        lines = [os.read(terminal, MAX_BYTES)]
        while lines[-1] and select.select([terminal], [], [], PASTE_SECONDS)[0]:
            lines.append(os.read(terminal, MAX_BYTES))
        # Only outside line mode does a terminal hand over a last line that has no end.
        silent[3] &= ~termios.ICANON
        silent[6][termios.VMIN] = silent[6][termios.VTIME] = 0
        termios.tcsetattr(terminal, termios.TCSANOW, silent)
        lines.append(os.read(terminal, MAX_BYTES))
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)
        click.echo(err=True)
    line = b"".join(lines).rstrip(b"\r\n")
    if b"\n" in line:
        raise CommandError(f"The prompt takes one line, and this had several. {USE_A_FILE}")
    if len(line) >= LONGEST_TYPED_LINE:
        raise CommandError(f"That is longer than a terminal's line. {USE_A_FILE}")
    return line
