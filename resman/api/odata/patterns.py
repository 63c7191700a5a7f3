"""The regular expressions of `matchesPattern`: the part of ECMAScript's that PostgreSQL matches in linear time.

A pattern is rewritten piece by piece, so the database sees no syntax that was not understood here.
"""

import re

from resman.api.odata.limits import MAX_PATTERN_SIZE

CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r" \t\n\r\f\v"}
CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
PIECE = re.compile(
    r"""(?P<set>\[(?:\\.|[^\\\]])*+\])
    | (?P<repeat>[*+?] | \{(?P<least>[0-9]{1,9})(?:,(?P<most>[0-9]{0,9}))?\})\??
    | \(\?: | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
SET_MEMBER = re.compile(r"(\\.|.)(?:-(\\.|.))?", re.DOTALL)
TOO_LARGE = f"it is longer than {MAX_PATTERN_SIZE} characters, with counted repeats written out"


def translate(pattern: str) -> str:
    """PostgreSQL's spelling of the pattern. Raises ValueError."""
    size, depth = len(pattern), 0
    pieces: list[str] = []
    previous = None  # what a repeat would apply to
    for found in PIECE.finditer(pattern):
        piece = found[0]
        if found["repeat"]:
            size += _extra_copies(found, previous)
            piece, previous = found["repeat"], None
        elif piece in ("(", "(?:"):
            piece, previous, depth = "(?:", None, depth + 1
        elif piece == ")":
            if not depth:
                raise ValueError("a ) closes nothing")
            previous, depth = "group", depth - 1
        elif piece in ("^", "$", "|"):
            if depth and piece != "|":  # anchors inside loops make the automaton explode
                raise ValueError(f"{piece} is not supported inside a group")
            previous = None
        else:
            piece, previous = _set(piece) if found["set"] else _single(piece), "character"
        if size > MAX_PATTERN_SIZE:
            raise ValueError(TOO_LARGE)
        pieces.append(piece)
    if depth:
        raise ValueError("a ( is not closed")
    return "".join(pieces)


def _extra_copies(repeat: re.Match[str], previous: str | None) -> int:
    if previous is None:
        raise ValueError(f"{repeat['repeat']} has nothing to repeat; look-arounds and flags are not supported")
    if repeat["least"] is None:
        return 0
    if previous == "group":
        raise ValueError("a count in braces is not supported after a group")
    least, most = int(repeat["least"]), int(repeat["most"] or repeat["least"])
    if most < least:
        raise ValueError(f"the numbers in {repeat['repeat']} are out of order")
    return most


def _single(piece: str) -> str:
    if piece == ".":
        return r"[^\n\r]"
    if piece in ("[", "{", "\\"):
        raise ValueError(f"a {piece} is not complete; for the character itself write \\{piece}")
    if members := CLASSES.get(piece[1:].lower()):
        return f"[^{members}]" if piece[1].isupper() else f"[{members}]"
    return _code(_character(piece))


def _set(piece: str) -> str:
    negation = "^" if piece.startswith("[^") else ""
    members = []
    for first, last in SET_MEMBER.findall(piece[1 + len(negation) : -1]):
        if not last:
            members.append(CLASSES.get(first[1:]) or _code(_character(first)))
        elif _character(first) <= _character(last):
            members.append(f"{_code(_character(first))}-{_code(_character(last))}")
        else:
            raise ValueError(f"the range {first}-{last} is out of order")
    if not members:
        raise ValueError("a set in brackets is empty")
    return f"[{negation}{''.join(members)}]"


def _character(piece: str) -> str:
    escaped = piece[1:]
    if escaped.isalnum() and escaped not in CONTROLS:
        raise ValueError(f"{piece} is not supported here")
    return CONTROLS.get(escaped, piece[-1])


def _code(character: str) -> str:
    return f"\\U{ord(character):08x}"
