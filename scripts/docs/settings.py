"""The reference of settings, from the comments that declare them.

A comment whose lines begin with `#:` declares the `RESMAN_` variable that the code below it names. If that code is a
call of `resman.environment`, the call gives the default. In `resman/settings.py`, `# --- Title` begins a section.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from scripts.docs import ROOT, markdown

VARIABLE = re.compile(r"RESMAN_[A-Z0-9_]+")
# The settings come first, since they give the page its order. The others' declarations go in one section each.
SOURCES = {
    "resman/settings.py": "",
    "plugins/**/*.py": "Plugins",
    "jobs/**/*.py": "Jobs",
    "resman/**/*.py": "The command line and the Python client",
}
BYTE_UNITS = {"TiB": 1024**4, "GiB": 1024**3, "MiB": 1024**2}

INTRODUCTION = """
# Settings

resman is configured with environment variables, and this page lists all of them. Give the web processes and the workers
the same values, and restart them after a change. For example:

```sh
export RESMAN_DATABASE_URL=postgresql://resman:PASSWORD@db.example.org/resman
export RESMAN_REDIS_URL=redis://redis.example.org/0
export RESMAN_SECRET_KEY=A_LONG_RANDOM_STRING
export RESMAN_JOB_RETENTION_DAYS=90
resman worker
```

Only the first three are required, and [`resman up`](../operations/install.md) sets those for you. Write a switch as `1`
or `0`, separate the items of a list with commas, and give a size as a whole number of bytes. An empty variable has its
default.

The variables that resman sets inside a job's containers are listed with [the catalogue](catalogue.md#environment).
"""


@dataclass(frozen=True)
class Mention:
    """A place where the code names a variable. It is the declaration if it has a meaning."""

    name: str
    path: Path
    section: str
    default: str
    meaning: str


def page() -> str:
    sections = defaultdict(list)
    for each in mentions():
        if each.meaning:
            sections[each.section].append((f"`{each.name}`", each.default, each.meaning))
    tables = (
        f"## {title}\n\n{markdown.table(('Variable', 'Default', 'Meaning'), rows)}" for title, rows in sections.items()
    )
    return markdown.document([INTRODUCTION, *tables])


def mentions() -> list[Mention]:
    sections: dict[Path, str] = {}
    for pattern, section in SOURCES.items():
        for path in sorted(ROOT.glob(pattern)):
            sections.setdefault(path, section)
    return [each for path, section in sections.items() for each in mentions_in(path, section)]


def mentions_in(path: Path, section: str) -> Iterator[Mention]:
    if "RESMAN_" not in (source := path.read_text(encoding="utf-8")):
        return
    nodes, lines = list(ast.walk(ast.parse(source))), [line.strip() for line in source.splitlines()]
    calls = {node.args[0]: node for node in nodes if isinstance(node, ast.Call) and node.args}
    names = [(node, str(node.value)) for node in nodes if isinstance(node, ast.Constant)]
    for node, name in sorted(names, key=lambda pair: pair[0].lineno):
        if VARIABLE.fullmatch(name):
            call = calls.get(node)
            above = lines[: (call or node).lineno - 1][::-1]
            comment = [line.removeprefix("#:").strip() for line in takewhile(lambda it: it.startswith("#:"), above)]
            title = next((line.removeprefix("# --- ") for line in above if line.startswith("# --- ")), section)
            default = _default(name, call) if call and comment else ""
            yield Mention(name, path, title, default, " ".join(reversed(comment)))


def _default(name: str, call: ast.Call) -> str:
    reader = ast.unparse(call.func)
    given = [*call.args[1:], *(each.value for each in call.keywords if each.arg == "default")]
    if not given:
        return {"environment.required": "Required", "environment.flag": "`0`"}.get(reader, "")
    written = ast.unparse(given[0])
    if any(isinstance(node, ast.Name) for node in ast.walk(given[0])):
        raise ValueError(f"Write the default of {name} as a literal, and not as {written}.")
    value = eval(written, {"__builtins__": {}})  # a literal, or arithmetic such as 16 * 1024**2
    if value == "":
        return ""
    if "BYTES" in name and value:
        return next((f"{value // size} {unit}" for unit, size in BYTE_UNITS.items() if not value % size), f"`{value}`")
    return f"`{int(value) if isinstance(value, bool) else value}`"
