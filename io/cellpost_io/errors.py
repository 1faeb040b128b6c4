"""The one exception that separates a user's mistake from a fault."""


class InputError(ValueError):
    """Bad input or usage. The message names the file, the cause and the remedy; the command exits with 2."""
