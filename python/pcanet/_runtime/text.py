"""Makes users' text, such as file names and labels, safe to display."""


def escape_unprintable(text: str) -> str:
    """Replace control characters and undecodable bytes by their Python escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
