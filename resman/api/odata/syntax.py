"""Text to tree: odata-query's parser, fed with our own tokens.

The library's lexer keeps no positions, splits names that begin with a keyword, loses label keys with dots or dashes,
and refuses `not(`. Its parser puts a token's value into the tree untouched, so our leaves carry their positions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from odata_query import ast
from odata_query.exceptions import ParsingException
from odata_query.grammar import ODataParser

from resman.api.odata.errors import FilterError, quote
from resman.api.odata.limits import MAX_LENGTH
from resman.api.odata.literals import LITERALS, STRING, unquote
from resman.api.odata.terms import Term

NAME = "ODATA_IDENTIFIER"
INFIX = {name: name.upper() for name in ("and", "or", "eq", "ne", "lt", "le", "gt", "ge", "in")}
INFIX |= {"add": "ADD", "sub": "SUB", "mul": "MUL", "div": "DIV", "divby": "DIV", "mod": "MOD"}
OPERAND_ENDS = {NAME, ")", *(token_type for token_type, _, _ in LITERALS)}

SPACE = re.compile(r"\s*")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
LAMBDA = re.compile(r"/((?i:any|all))(?=\s*\()", re.ASCII)
WORD = re.compile(r"[^\W\d][\w.]*")
SEGMENT = re.compile(rf"/([\w.-]+)|\[\s*({STRING})\s*\]")
HINTS = {
    "'": "this text has no closing quote; a quote inside text is written twice",
    '"': "text goes in single quotes",
    "[": "a key in brackets is written like labels['key']",
    **dict.fromkeys("=!<>", "compare with eq, ne, lt, le, gt or ge"),
    **dict.fromkeys("&|", "join conditions with and, or"),
}


@dataclass(frozen=True, slots=True)
class Literal:
    term: Term
    position: int


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    position: int


@dataclass(frozen=True, slots=True)
class Name:
    """A field's whole path, a function or a lambda's variable."""

    segments: tuple[str, ...]
    position: int

    # The parser judges only calls that have no namespace, and does so without a position. We judge them all.
    namespace = ("resman",)

    def full_name(self) -> str:
        return "/".join(self.segments)


@dataclass(frozen=True, slots=True)
class Token:
    type: str
    value: Any
    index: int
    end: int
    lineno = 1


def parse(text: str) -> Any:
    """A tree of `odata_query.ast` nodes whose leaves are `Literal`, `Name` and `Operator`."""
    try:
        # A parser keeps state as it reads, so threads cannot share one.
        return ODataParser().parse(_mark_single_lists(tokenize(text)))
    except ParsingException as error:
        raise unexpected(text, error.token) from None


def unexpected(text: str, token: Any) -> FilterError:
    if token is None:
        return FilterError("the text ends too soon: a value or a closing parenthesis is missing", len(text))
    return FilterError(f"unexpected {quote(text[token.index : token.end])}", token.index)


def start_of(node: Any) -> int:
    while not isinstance(node, Literal | Name | Operator):
        match node:
            case ast.UnaryOp(op=first) | ast.Call(func=first) | ast.CollectionLambda(owner=first):
                node = first
            case ast.List(val=items):
                node = items[0]
            case _:
                node = node.left
    return node.position


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise FilterError(f"the text is longer than {MAX_LENGTH} characters", MAX_LENGTH)
    if found := UNSTORABLE.search(text):
        raise FilterError(f"the character U+{ord(found[0]):04X} is not allowed", found.start())
    tokens: list[Token] = []
    position = _skip_space(text, 0)
    while position < len(text):
        tokens += _read(text, position, after_operand=bool(tokens) and tokens[-1].type in OPERAND_ENDS)
        position = _skip_space(text, tokens[-1].end)
    return tokens


def _skip_space(text: str, position: int) -> int:
    found = SPACE.match(text, position)
    return found.end() if found else position


def _read(text: str, start: int, after_operand: bool) -> list[Token]:
    for token_type, spelling, read in LITERALS:
        if found := spelling.match(text, start):
            try:
                return [Token(token_type, Literal(read(found[0]), start), start, found.end())]
            except ValueError as error:
                raise FilterError(f"{quote(found[0])} is not valid: {error}", start) from None
    if found := WORD.match(text, start):
        word = found[0].lower()
        if word == "not" or (after_operand and word in INFIX):
            return [Token(INFIX.get(word, "NOT"), Operator(word, start), start, found.end())]
        return _read_path(text, found)
    character = text[start]
    if character in "(),:-":
        return [Token("UMINUS" if character == "-" else character, Operator(character, start), start, start + 1)]
    hint = f": {HINTS[character]}" if character in HINTS else ""
    raise FilterError(f"unexpected character {character!r}{hint}", start)


def _read_path(text: str, first: re.Match[str]) -> list[Token]:
    segments, (start, end) = [first[0]], first.span()
    while not LAMBDA.match(text, end) and (found := SEGMENT.match(text, end)):
        segments.append(found[1] or unquote(found[2]))
        end = found.end()
    tokens = [Token(NAME, Name(tuple(segments), start), start, end)]
    if found := LAMBDA.match(text, end):
        operator = Operator(found[1].lower(), end + 1)
        tokens += [Token("/", None, end, end + 1), Token(operator.name.upper(), operator, end + 1, found.end())]
    return tokens


def _mark_single_lists(tokens: list[Token]) -> Iterator[Token]:
    """OData spells a list of one `in (x)`, and the parser spells it `in (x,)`."""
    lacks_comma: list[bool] = []  # for each open parenthesis
    previous = None
    for token in tokens:
        if token.type == "(":
            lacks_comma.append(previous == "IN")
        elif token.type == "," and lacks_comma:
            lacks_comma[-1] = False
        elif token.type == ")" and lacks_comma:
            if previous == ",":
                raise FilterError("a value is missing after the comma", token.index)
            if lacks_comma.pop():
                yield Token(",", None, token.index, token.end)
        yield token
        previous = token.type
