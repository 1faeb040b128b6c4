"""The one exception that separates a user's mistake from a fault."""

from typing import Any


class InputError(ValueError):
    """Bad input or usage. The message names the file, the cause and the remedy; the command exits with 2."""


def some(names: Any, most: int = 5) -> str:
    """The first few of a list or array of names, for a message.

    >>> some(["Actb", "1-Mar", "nan"], 2)
    "'Actb', '1-Mar' and 1 more"
    """
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
