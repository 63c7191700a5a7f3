"""Keeps users' text from driving a terminal."""


def printable(text: str) -> str:
    """Spells out escapes, line breaks and changes of direction."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
