"""Reads a JavaScript regular expression without flags, and writes it for the `regex` package.

Nothing of the source is passed on as it stands, so that package's own syntax cannot be reached.
"""

import re
from dataclasses import dataclass

import regex

MAX_LENGTH = 2_000
MAX_NESTING = 32
MAX_SIZE = 10_000  # parts, with the required repeats written out: compiling does that, and has no time limit
MAX_REPEAT = 2**31 - 1

_TOKEN = re.compile(
    r"""(?P<set>\[\^?(?:\\.|[^\]\\])*\])
      | (?P<open>\((?:\?(?:[:=!]|<[=!]|<(?P<name>(?:[^\W\d]|\$)[\w$]*)>)|(?!\?)))
      | (?P<repeat>(?:[*+?]|\{(?P<least>[0-9]+)(?:,(?P<most>[0-9]*))?\})\??)
      | \\k<(?P<named>[\w$]+)> | \\(?P<numbered>[1-9][0-9]*)
      | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}
      | \\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[A-Za-z]|0[0-7]{0,2}|[^c]) | .""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[A-Za-z]|[0-3][0-7]{0,2}|[4-7][0-7]?|[^c])|."
_SET_MEMBER = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff"
    r"\u3001-\ufefe\uff00-\U0010ffff"
)
_CLASSES = {r"\d": r"\d", r"\D": r"\D", r"\w": r"\w", r"\W": r"\W", r"\s": _SPACE, r"\S": _NOT_SPACE}
_CONTROLS = {r"\t": "\t", r"\n": "\n", r"\v": "\v", r"\f": "\f", r"\r": "\r", r"\b": "\b"}
_UNREPEATABLE = {"^": r"\A", "$": r"\Z", r"\b": r"\b", r"\B": r"\B", "|": "|"}
_FAULTS = {"[": "a [ is not closed", "(": "(? starts no group that JavaScript has", "\\": "it ends in a backslash"}


def compile_pattern(source: str) -> regex.Pattern[str]:
    """Raises `ValueError`."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"A pattern has at most {MAX_LENGTH:,} characters")
    try:
        return regex.compile(_Translator(source).translate(), regex.ASCII | regex.VERSION0, cache_pattern=False)
    except (regex.error, ValueError) as error:
        raise ValueError(f"Invalid regular expression: {getattr(error, 'msg', error)}") from None


@dataclass(slots=True)
class _Group:
    number: int | None = None
    is_repeatable: bool = True
    size: int = 1


class _Translator:
    def __init__(self, source: str) -> None:
        self._tokens = list(_TOKEN.finditer(source))
        self._names = [token["name"] for token in self._tokens if token["name"] or token["open"] == "("]
        self._open = [_Group()]
        self._captures = 0
        self._last_size = 0  # of what a quantifier would repeat

    def translate(self) -> str:
        names = [name for name in self._names if name]
        if len(set(names)) < len(names):
            raise ValueError("two groups have the same name")
        translated = "".join(map(self._token, self._tokens))
        if len(self._open) > 1:
            raise ValueError("a ( is not closed")
        if self._open[0].size > MAX_SIZE:
            raise ValueError(f"with its repeats written out, it has more than {MAX_SIZE:,} parts")
        return translated

    def _token(self, token: re.Match[str]) -> str:
        text = token[0]
        if token["open"]:
            return self._open_group(token)
        if text == ")":
            return self._close_group()
        if token["repeat"]:
            return self._repeat(token)
        is_backslash = text == "\\" and token.end() < len(token.string)  # as in \c1, which is no control code
        if text in _FAULTS and not is_backslash:
            raise ValueError(_FAULTS[text])
        self._last_size = 0 if text in _UNREPEATABLE else 1 + len(text) // 16
        self._open[-1].size += self._last_size or 1
        return _UNREPEATABLE.get(text) or self._atom(token)

    def _atom(self, token: re.Match[str]) -> str:
        text = token[0]
        if token["set"]:
            return _set(text[1:-1])
        if text in _CLASSES:
            return f"[{_CLASSES[text]}]"
        if text == ".":
            return r"[^\n\r\u2028\u2029]"
        if token["named"] and any(self._names):
            if token["named"] not in self._names:
                raise ValueError(f"no group is named {token['named']}")
            return self._reference(self._names.index(token["named"]) + 1)
        if token["numbered"] and int(token["numbered"]) <= len(self._names):
            return self._reference(int(token["numbered"]))
        # With no group to refer to, \k is a k, and \12 is an octal number.
        plain = "".join(map(_character, re.findall(_CHARACTER, text, re.DOTALL)))
        return _escaped(plain.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))

    def _reference(self, number: int) -> str:
        """A group that has not matched counts as empty."""
        is_open = any(group.number == number for group in self._open)
        return "(?:)" if is_open else rf"(?({number})\g<{number}>|)"

    def _open_group(self, token: re.Match[str]) -> str:
        if len(self._open) > MAX_NESTING:
            raise ValueError(f"its groups are nested more than {MAX_NESTING} deep")
        self._last_size = 0
        if token["name"] or token[0] == "(":
            self._captures += 1
            self._open.append(_Group(self._captures))
            return "("
        self._open.append(_Group(is_repeatable=not token[0].startswith("(?<")))
        return token[0]

    def _close_group(self) -> str:
        if len(self._open) == 1:
            raise ValueError("a ) closes nothing")
        group = self._open.pop()
        self._open[-1].size += group.size
        self._last_size = group.size if group.is_repeatable else 0
        return ")"

    def _repeat(self, token: re.Match[str]) -> str:
        if not self._last_size:
            raise ValueError(f"{token[0]} has nothing to repeat")
        least = int(token["least"] or token[0].startswith("+"))
        if token["most"] and not least <= int(token["most"]) <= MAX_REPEAT:
            raise ValueError(f"the numbers of {token[0]} are out of order or too large")
        self._open[-1].size += self._last_size * least
        self._last_size = 0
        return token[0]


def _set(body: str) -> str:
    is_negated = body.startswith("^")
    members = "".join(_member(first, last) for first, last in _SET_MEMBER.findall(body.removeprefix("^")))
    if not members:
        return r"[\x00-\U0010ffff]" if is_negated else "(?:(?!))"
    return f"[{'^' * is_negated}{members}]"


def _member(first: str, last: str) -> str:
    if not last:
        return _CLASSES.get(first) or _escaped(_character(first))
    if first in _CLASSES or last in _CLASSES:
        return "".join(_member(each, "") for each in (first, "-", last))
    if _character(first) > _character(last):
        raise ValueError(f"the range {first}-{last} is out of order")
    return f"{_member(first, '')}-{_member(last, '')}"


def _character(text: str) -> str:
    if len(text) == 1 or text in _CONTROLS:
        return _CONTROLS.get(text, text)
    if text[1] in "01234567":
        return chr(int(text[1:], 8))
    if len(text) == 2:
        return text[1]
    return chr(ord(text[2]) % 32 if text[1] == "c" else int(text[2:], 16))


def _escaped(text: str) -> str:
    return "".join(rf"\U{ord(character):08x}" for character in text)
