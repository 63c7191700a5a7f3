"""Names the causes that YAML's parser does not: a tab or a no-break space for a space, and a comment in JSON."""

import json
import re

NO_BREAK_SPACE = (
    "This line has a no-break space, as text that was copied from a web page often does. "
    "Type an ordinary space, or put quotes around text that is meant to have it"
)
TAB = "This line has a tab where YAML takes only spaces"
JSON_COMMENT = "JSON has no comments. Remove this one, or write the file as YAML, where comments begin with #"

_NO_BREAK = "[\xa0\u2007\u202f]"
_AS_INDENT = re.compile(rf"^[ -]*{_NO_BREAK}")
_AROUND_KEY = re.compile(rf"{_AS_INDENT.pattern}|{_NO_BREAK}:|: *{_NO_BREAK}")
_IN_LINE = re.compile(rf'{_AS_INDENT.pattern}|(^[ -]*|[{{,] *)"?\w[\w./-]*"?({_NO_BREAK}:|: *{_NO_BREAK})')
_AFTER_KEY = re.compile(rf"[\w./-]+:{_NO_BREAK}")
_TRAILING_COMMA = re.compile(r",(?=\s*[]}])")


def line_of_json_comment(text: str) -> int | None:
    """Only if all before it is JSON, since `//` and `/*` are ordinary text in YAML."""
    try:
        json.loads(_TRAILING_COMMA.sub("", text), parse_int=str)
    except json.JSONDecodeError as error:
        return error.lineno if error.doc.startswith(("//", "/*"), error.pos) else None
    return None


def line_of_no_break_space(text: str, failed_on: int) -> int | None:
    """The parser notices one on its own line, or on the next that is not blank or a comment."""
    lines = enumerate(text.split("\n", failed_on)[:failed_on], 1)
    filled = [(number, line) for number, line in lines if line.strip(" \t")[:1] not in {"", "#"}]
    return next((number for number, line in filled[-2:] if _IN_LINE.search(line)), None)


def key_has_no_break_space(unquoted: str) -> bool:
    return _AROUND_KEY.search(f"{unquoted}:") is not None


def value_has_no_break_space(unquoted: str, *, may_be_mapping: bool) -> bool:
    """Within a sentence it is only text."""
    return bool(_AS_INDENT.match(unquoted) or (may_be_mapping and _AFTER_KEY.match(unquoted)))
