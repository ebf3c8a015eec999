"""Showing a user's text."""


def printable(text: object) -> str:
    """Spell out line breaks, terminal escapes and other control characters."""
    if (text := str(text)).isprintable():
        return text
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)
