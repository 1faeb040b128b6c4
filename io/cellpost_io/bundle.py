"""Checkpoints: nested plain values, arrays and Arrow tables in one checksummed file, without pickle."""

import io
import json
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from cellpost_io.storage import Location

Bundle = dict[str, Any]


def to_ipc(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def save(location: Location, bundle: Bundle) -> None:
    arrays: dict[str, Any] = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name, is_table = str(len(arrays)), isinstance(value, pa.Table)
        arrays[name] = np.frombuffer(to_ipc(value), np.uint8) if is_table else value
        return {"$table" if is_table else "$array": name}

    outline = np.frombuffer(json.dumps(bundle, default=refer).encode(), np.uint8)
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, outline=outline, **arrays)
    location.write(content.getbuffer())


def load(location: Location) -> Bundle | None:
    """The stored bundle, or None if it is absent or damaged and so has to be made again."""

    def resolve(value: dict[str, Any]) -> Any:
        if "$table" in value:
            return pa.ipc.open_stream(pa.py_buffer(arrays[value["$table"]])).read_all()
        return arrays[value["$array"]] if "$array" in value else value

    try:
        with np.lib.npyio.NpzFile(io.BytesIO(location.read())) as arrays:
            bundle: Bundle = json.loads(arrays["outline"].tobytes(), object_hook=resolve)
            return bundle
    except (FileNotFoundError, zipfile.BadZipFile):
        return None


def checkpoint(location: Location, make: Callable[[], Bundle]) -> Bundle:
    """Make a bundle once: a repeated task or a resumed run finds it stored."""
    bundle = load(location)
    if bundle is None:
        save(location, bundle := make())
    return bundle
