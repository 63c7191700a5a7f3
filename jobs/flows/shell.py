"""Puts text into a script for a POSIX shell, so that the shell takes it for text.

It follows the script's quotes. From the first thing that it cannot follow, it lets in only words that need none.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

HOLE = "\0"  # where text goes. No script can hold one of its own.
PLAIN_WORD = re.compile(r"[\w.,:/@%+=-]*")

_SHELL = re.compile(r"(?:a|ba|da|k|mk|z|hu)?sh|su|runuser|flock")
_SCRIPT_OPTION = re.compile(r"-[A-Za-z]*c[A-Za-z]*|--command")
_SHELL_OPTION = re.compile(r"[-+][A-Za-z-]+")
_TAKES_A_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")
_INTERPRETER = re.compile(r"(?:python|pypy|node|perl|ruby|php|lua|julia|R|Rscript|pwsh|fish|t?csh)[\d.]*")
_CODE_OPTION = re.compile(r"-[A-Za-z]{0,3}[ceE]|-[pr]|--eval|--print|-[Cc]ommand")

# These read their arguments as code once more.
_EVALUATORS = {"eval", "trap", "alias", "ssh", "watch", "awk"}
# What may stand before a program's name.
_LEAD = re.compile(
    r"if|then|elif|else|while|until|do|!|time|exec|eval|trap|command|builtin|source|\.|env|nohup|nice|timeout|sudo"
    r"|xargs|watch|busybox|-.*|[\d.]+[smhd]?"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_TOKEN = re.compile(
    r"""\\[^\0] | \$\{[^'"`\\${}()\0]*\} | \$\(\([^'"`\\()\0]*\)\) | `[^'"`\\\0]*`
      | \$\(\( | \$[({\['] | \(\( | <<< | << | [<>][&|] | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT = re.compile(r"[^\n]*")
_NOT_FOLLOWED = {"`", "${", "$[", "$(("}
_NOT_FOLLOWED_UNQUOTED = {"$'", "((", "<<"}
_SEPARATORS = {";", "&", "|", "\n", "(", ")", "`", "(("}
_REDIRECTIONS = {"<", ">", "<<", "<<<", "<&", ">&", ">|"}


class NotTextError(ValueError):
    """The message says what the text would be there."""

    def __init__(self, hole: int, message: str) -> None:
        super().__init__(message)
        self.hole = hole


def is_script(before: Sequence[str]) -> bool:
    """Whether the argument that follows these is run by a shell, as after `env bash -eu -c`."""
    has_shell = awaits_script = is_value = False
    for word in before:
        if is_value:
            is_value = False
        elif _SHELL.fullmatch(_program(word)):
            has_shell, awaits_script = True, False
        elif has_shell and _SHELL_OPTION.fullmatch(word):
            awaits_script |= bool(_SCRIPT_OPTION.fullmatch(word))
            is_value = bool(_TAKES_A_VALUE.fullmatch(word))
        elif awaits_script:
            has_shell = awaits_script = False
    return awaits_script and not is_value


def is_other_code(before: Sequence[str]) -> bool:
    """Whether the argument that follows these is code in another language, as after `python -u -c`."""
    if not (before and _CODE_OPTION.fullmatch(before[-1])):
        return False
    program = next((word for word in reversed(before) if not word.startswith("-")), "")
    return bool(_INTERPRETER.fullmatch(_program(program)))


def fill(script: str, texts: Sequence[Sequence[str]]) -> str:
    """Fill each `HOLE` with its list of values. Raises `NotTextError`."""
    filled, reader = script.split(HOLE), _Reader()
    for hole in reader.holes(script):
        filled[hole] += reader.written(hole, texts[hole])
    return "".join(filled)


def _program(word: str) -> str:
    return word.rpartition("/")[2]


@dataclass(slots=True)
class _Command:
    """A simple command, as far as it has been read. Its words are without their quotes."""

    words: list[str] = field(default_factory=list)
    word: str | None = None  # None between words
    quote: str = ""
    is_redirecting: bool = False  # the word is a file's name, and no argument
    open_parentheses: int = 0

    def add(self, text: str) -> None:
        self.word = (self.word or "") + text

    def end_word(self) -> None:
        if self.word is None:
            return
        if self.word == "{":
            self.words = []
        elif not self.is_redirecting:
            self.words.append(self.word)
        self.word, self.is_redirecting = None, False

    @property
    def lacks_program(self) -> bool:
        return not self.is_redirecting and all(_LEAD.fullmatch(it) or _ASSIGNMENT.match(it) for it in self.words)


class _Reader:
    def __init__(self) -> None:
        self._commands = [_Command()]  # one more within each $(
        self._is_sure = True
        self._last = self._next = ""  # around the hole

    def holes(self, script: str) -> Iterator[int]:
        """Pause at each hole that is not in a comment."""
        position = hole = 0
        while position < len(script):
            command = self._commands[-1]
            is_comment = script[position] == "#" and command.word is None and self._is_sure
            match = (_COMMENT if is_comment else _TOKEN).match(script, position)
            token = match[0] if match and command.quote != "'" else script[position]
            if token == HOLE:
                self._next = script[position + 1 : position + 2]
                yield hole
            if not is_comment:
                self._read(token, command)
            position, hole, self._last = position + len(token), hole + token.count(HOLE), token

    def written(self, hole: int, values: Sequence[str]) -> str:
        """The values as they must be written at this point."""
        command, text = self._commands[-1], " ".join(values)
        word, is_nested = command.word or "", is_script(command.words)
        if (command.lacks_program and not word) or (is_nested and re.search(r"(?:^|[;&|(`\n])\s*$", word)):
            raise NotTextError(hole, "would be run as a command")
        if command.quote != "'" and (self._last == "\\" or (self._last == "$" and not command.quote)):
            raise NotTextError(hole, f"follows a {self._last} in a script")
        is_read_again = is_nested or is_other_code(command.words) or _EVALUATORS & set(map(_program, command.words))
        if is_read_again or not self._is_sure:
            if not PLAIN_WORD.fullmatch(text):
                raise NotTextError(hole, "is more than a plain word, at a place in a script where it cannot be quoted")
            return text
        if command.quote:
            return f"{command.quote}{_quoted(text)}{command.quote}"
        is_one_word = command.lacks_program or command.is_redirecting or bool(_ASSIGNMENT.match(word))
        # An empty list gives no word, unless the text after it would then begin one, which a # makes a comment.
        is_one_word = is_one_word or (not values and self._next not in " \t\n;&|)")
        return _quoted(text) if is_one_word else " ".join(map(_quoted, values))

    def _read(self, token: str, command: _Command) -> None:
        if token == command.quote:
            command.quote = ""
        elif command.quote == "'":
            command.add(token)
        elif token == "$(":
            command.add(token)
            self._commands.append(_Command())
        else:
            self._is_sure &= token not in _NOT_FOLLOWED
            if command.quote:
                command.add(token)
            else:
                self._read_unquoted(token, command)

    def _read_unquoted(self, token: str, command: _Command) -> None:
        self._is_sure &= token not in _NOT_FOLLOWED_UNQUOTED
        if token in ("'", '"'):
            command.quote = token
            command.add("")
        elif token in (" ", "\t"):
            command.end_word()
            # The ) after a pattern of `case` would pass for the end of a $(.
            self._is_sure &= len(self._commands) == 1 or command.words[-1:] != ["case"]
        elif token in _REDIRECTIONS:
            command.end_word()
            command.is_redirecting = True
        elif token == ")" and len(self._commands) > 1 and not command.open_parentheses:
            self._commands.pop()
        elif token in _SEPARATORS:
            still_open = command.open_parentheses + token.count("(") - token.count(")")
            self._commands[-1] = _Command(open_parentheses=still_open)
        elif token != "\\\n":
            command.add(token)


def _quoted(text: str) -> str:
    """Always, since even a number is syntax before a >."""
    return "'" + text.replace("'", r"'\''") + "'"
