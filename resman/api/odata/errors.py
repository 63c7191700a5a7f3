QUOTED_LENGTH = 60


class FilterError(ValueError):
    """The filter or ordering is wrong. `position` is the index of the character at fault; the message counts from 1."""

    def __init__(self, message: str, position: int | None = None) -> None:
        self.message = message if position is None else f"{message} (at character {position + 1})"
        self.position = position
        super().__init__(self.message)


def quote(text: str) -> str:
    """The user's own words, cut to a length that suits a message."""
    return f'"{text}"' if len(text) <= QUOTED_LENGTH else f'"{text[:QUOTED_LENGTH]}..."'
