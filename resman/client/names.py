"""Which job or pipeline a name means. Every run of a job file has the same one, and so may a colleague's."""

from functools import cached_property
from itertools import islice
from typing import Any

from resman.client.calls import Calls
from resman.client.errors import ConflictError, ForbiddenError, NotFoundError
from resman.client.filters import all_of, equals

# Lists of pipelines cannot be filtered by it.
_LIVE = {"job": "finished_at eq null", "pipeline": None}


class NameCalls(Calls):
    def _meant(self, noun: str, name: str, *, unique: bool, live: bool) -> dict[str, Any]:
        """Of several, the caller's newest, or else anyone's.

        With `unique`, several are an error, unless it is wanted `live` and just one of the caller's is.
        """
        path, named = f"/{noun}s", equals("name", name)
        newest = list(islice(self._pages(path, named, newest_first=True, size=2), 2))
        if not newest:
            raise NotFoundError(f"There is no {noun} named {name}.")
        if len(newest) == 1:
            return newest[0]
        own = all_of(named, self._username and equals("owner", self._username))
        if not unique:
            is_own = self._username in {None, newest[0]["owner"]}
            return newest[0] if is_own else next(self._pages(path, own, newest_first=True, size=1), newest[0])
        if live:
            candidates = self._pages(path, all_of(own, _LIVE[noun]), newest_first=True)
            found = list(islice((each for each in candidates if not each["finished_at"]), 2))
            if len(found) == 1:
                return found[0]
            newest = found or newest
        ids = f"{newest[0]['id']} and {newest[1]['id']}"
        raise ConflictError(f"Several {noun}s are named {name}; the newest are {ids}. Give an id.")

    @cached_property
    def _username(self) -> str | None:
        """None for a job's token, which sees only its own family."""
        try:
            return self.request("GET", "/me")["username"]
        except ForbiddenError:
            return None
