"""The largest inputs that are accepted."""

from cellpost_io.errors import InputError

LIMITS = {
    "bits": 256,
    "codewords": 65_536,
    "genes": 250_000,
    "count": 2**24,  # float32 holds every whole number up to here
    "rank": 256,
}


def check_limit(kind: str, value: float, source: object) -> None:
    """Refuse a value past the limit for its kind, naming where it came from."""
    if value > LIMITS[kind]:
        raise InputError(
            f"{source}: {kind} {value:,.0f} is past the limit of {LIMITS[kind]:,}. "
            "Check that this is the intended input, or reduce it."
        )
