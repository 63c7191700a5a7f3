"""A copy of a definition that is safe to store in the clear and to show."""

import re
from collections.abc import Mapping
from typing import Any

from jobs.flows.syntax import LITERAL, PAIRS, SPREAD, VARIABLES
from jobs.secret_names import SECRET_NAME

HIDDEN = "***"

_CREDENTIALS = {"username", "password", "email", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "accessToken", "headers", "body"}
_NAMED_BY_USER = {"env", "variables"}
_JSON_SOURCES = {SPREAD, PAIRS, "resources", "expose"}  # what a literal gives these may have credentials inside
_URLS = {"url", "endpoint"}
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


def hide_credentials(data: Mapping[str, Any]) -> dict[str, Any]:
    """Hide logins, keys, tokens, what health checks send, the logins and queries of URLs, variables with names such
    as `API_KEY`, and each of `global.variables` that any of those uses."""
    hider = _Hider()
    shown = {key: value if key == "meta" else hider.visit(key, value) for key, value in data.items()}
    variables = shown.get("global", {}).get("variables", {})
    variables |= dict.fromkeys(hider.variables.intersection(variables), HIDDEN)
    return shown


class _Hider:
    def __init__(self) -> None:
        self.variables: set[str] = set()

    def visit(self, key: str, value: Any) -> Any:
        if key in _CREDENTIALS:
            return self._hide(value)
        if isinstance(value, list):
            return [self.visit(key, item) for item in value]
        if isinstance(value, dict) and key != "results":
            visit = self._variable if key in _NAMED_BY_USER else self.visit
            return {name: visit(name, item) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        if key in _JSON_SOURCES or key in _URLS:
            self._note_variables(value)
        if key in _URLS and "?" in value:
            value = f"{value.partition('?')[0]}?{HIDDEN}"
        return self._without_logins(value)

    def _variable(self, name: str, value: str) -> Any:
        is_secret = name in (SPREAD, PAIRS) or SECRET_NAME.search(name)
        return self._hide(value) if is_secret else self._without_logins(value)

    def _without_logins(self, text: str) -> str:
        return _URL_LOGIN.sub(lambda login: f"{self._hide(login[0])}@", text)

    def _hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hide(item) for item in value]
        if not isinstance(value, str):
            return value
        self._note_variables(value)
        return value if LITERAL.fullmatch(value) else HIDDEN

    def _note_variables(self, text: str) -> None:
        paths = (path.replace("globals.", "global.", 1) for path in LITERAL.findall(text))
        self.variables.update(path.removeprefix(VARIABLES) for path in paths if path.startswith(VARIABLES))
