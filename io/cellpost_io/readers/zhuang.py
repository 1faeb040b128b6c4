"""The binary molecule lists of the Zhuang lab's MATLAB pipeline (`fov_N_blist.bin`)."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellpost_io.counts import Codebook, Counts, Source, bit_strings
from cellpost_io.errors import InputError
from cellpost_io.readers import blocks
from cellpost_io.readers.columns import among, encode
from cellpost_io.readers.files import reading
from cellpost_io.readers.tally import Calls, tally
from cellpost_io.storage import Location

_HEADER = struct.Struct("<BBII")


def open_lists(name: Location, files: Sequence[Location], codebook: Codebook | None) -> Source:
    if codebook is None:
        raise InputError(f"{name} is a binary molecule list, which gives genes as rows of a codebook. Give --codebook.")
    pieces = []
    for file in files:
        record, offset, count = _layout(file)
        for start in range(0, count, blocks.BLOCK):
            size = min(blocks.BLOCK, count - start)
            pieces.append(partial(_read, file, record, offset + start * record.itemsize, size, codebook))
    return Source(str(name), "Zhuang binary list of molecules, with the bits as read", pieces, files)


def _layout(file: Location) -> tuple[np.dtype[Any], int, int]:
    """The type of a record, where the first one starts, and how many there are."""
    with reading(file, struct.error, TypeError, ValueError), file.open() as stored:
        _, unclosed, count, length = _HEADER.unpack(stored.read(_HEADER.size))
        if unclosed:
            raise InputError(
                f"{file} was not closed by the pipeline, so it is incomplete. Decode that field of view again."
            )
        words, size = stored.read(min(length, 1 << 16)).decode("latin-1").split(","), stored.size()
        fields = zip(words[::3], words[1::3], words[2::3], strict=True)
        record = np.dtype(
            [(name, np.dtype(kind).newbyteorder("<"), tuple(map(int, shape.split()))) for name, shape, kind in fields]
        )
    present = set(record.names or ())
    if "barcode_id" not in present or not present & {"cellID", "feature_id"}:
        raise InputError(
            f"{file} lists molecules but not their cells or codewords. Give the lists that were parsed into cells."
        )
    offset = _HEADER.size + length
    if size != offset + count * record.itemsize:
        raise InputError(
            f"{file} should hold {count:,} molecules in {offset + count * record.itemsize:,} bytes but has {size:,}. "
            "It is truncated or damaged; copy it again."
        )
    return record, offset, count


def _read(file: Location, record: np.dtype[Any], offset: int, count: int, codebook: Codebook) -> Iterator[Counts]:
    wanted = {"barcode", "barcode_id", "is_exact", "error_bit", "cellID", "feature_id", "in_feature"}
    parts: dict[str, list[NDArray[Any]]] = {name: [] for name in record.names or () if name in wanted}
    step = 1 << 13  # records are some 200 bytes, of which a few are wanted: pick them out while in cache
    with reading(file), file.open() as stored:
        stored.seek(offset)
        for start in range(0, count, step):
            records = np.frombuffer(stored.read(min(step, count - start) * record.itemsize), record)
            for name, values in parts.items():
                values.append(records[name].reshape(len(records), -1)[:, 0].copy())
    fields = {name: np.concatenate(values) for name, values in parts.items()}
    gene = _genes(fields, codebook, file)
    ids = fields["cellID"] if "cellID" in fields else fields["feature_id"]
    if "in_feature" in fields:  # feature_id is only the nearest cell
        ids = np.where(fields["in_feature"] == 1, ids.astype(np.int64), -1)
    cell, cells = encode(pa.array(ids), file, "cell")
    corrected = readout = None
    if "error_bit" in fields:
        corrected, readout = fields["error_bit"] > 0, _readouts(gene, fields["error_bit"], codebook, file)
    if "is_exact" in fields:
        corrected = fields["is_exact"] == 0
    calls = Calls(cell, cells, gene, pa.array(codebook.genes), flag=corrected, readout=readout)
    yield tally(calls, among(cells, ["-1"]), file)


def _genes(fields: dict[str, NDArray[Any]], codebook: Codebook, file: Location) -> NDArray[np.int32]:
    """Rows of the codebook, checked against the word that each record also holds, first bit lowest."""
    gene = fields["barcode_id"].astype(np.int32) - 1
    wrong = (gene < 0) | (gene >= len(codebook.genes))
    if not wrong.any() and "barcode" in fields and (bits := codebook.words.shape[1]) <= 64:
        packed = codebook.words @ (np.uint64(1) << np.arange(bits, dtype=np.uint64))
        wrong = packed[gene] != fields["barcode"]
    if wrong.any():
        raise InputError(
            f"{file}: the word with barcode_id {gene[wrong.argmax()] + 1} is not that row of {codebook.name}. "
            "Give the codebook that the run was decoded with, in its original order."
        )
    return gene


def _readouts(
    gene: NDArray[np.int32], error_bit: NDArray[Any], codebook: Codebook, file: Location
) -> tuple[NDArray[Any], pa.Array]:
    """Each molecule's word with its corrected bit (counted from 1; 0 for none) turned back."""
    bits = codebook.words.shape[1]
    if error_bit.max() > bits:
        raise InputError(
            f"{file} corrects bit {error_bit.max()}, but {codebook.name} has {bits}. Give the run's own codebook."
        )
    codes, pairs = encode(pa.array(gene * (bits + 1) + error_bit.astype(np.int32)), file, "error_bit")
    row, bit = np.divmod(np.array(pairs.to_pylist(), np.int32), bits + 1)
    read = codebook.words[row] ^ (np.arange(1, bits + 1) == bit[:, None])
    return codes, bit_strings(read)
