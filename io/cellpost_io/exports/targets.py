"""Where an export may be written."""

from collections.abc import Iterable

from cellpost_io.errors import InputError
from cellpost_io.result import MANIFEST, WORK, Result
from cellpost_io.storage import Location

_STORED = ("expression", "model", WORK, MANIFEST)


def check_target(file: Location, result: Result, *, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Refuse, before any work, to harm the result, its input, or without `overwrite` any other file."""
    inside = f"{result.location.address.rstrip('/')}/"
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file.")
    if file.address.startswith(inside) and (file.exists() or file.address[len(inside) :].split("/")[0] in _STORED):
        raise InputError(f"{file} is inside the result, where nothing is replaced. Choose another output.")
    if not file.exists():
        return
    named = [result.manifest["input"]["name"], result.manifest["parameters"].get("codebook")]
    if file.address in [*named, *map(str, inputs)] or file.parent.address in named:
        raise InputError(f"{file} is an input, or in its folder, and would be replaced. Choose another output.")
    if not overwrite:
        raise InputError(f"{file} already exists. Choose another output, or add --overwrite.")
