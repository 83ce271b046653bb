"""Makes text from a span safe to display."""


def escape_unprintable(text: str) -> str:
    """Escapes control and invisible characters, which could control a terminal or reorder the text of a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
