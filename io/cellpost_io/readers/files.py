"""What a file is, by its first bytes, and what to say when it cannot be read."""

from __future__ import annotations

import errno
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

import pyarrow as pa

from cellpost_io.errors import InputError
from cellpost_io.storage import Location

COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_KINDS = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff\xff\xff\xff": "ipc", b"\x89HDF": "hdf5", b"PK\x03\x04": "zip"}
_KINDS |= {b"%%MatrixMarket": "mtx", b"\x01\x00": "zhuang", b"\x01\x01": "zhuang"}
_FROM_R = "In R, save the counts with DropletUtils::write10xCounts or write.csv."
_FOREIGN: dict[tuple[bytes, ...], str] = {
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook. Save the sheet as 'CSV UTF-8'.",
    (b"X\n\x00\x00", b"RDX2", b"RDX3"): f"an R data file. {_FROM_R}",
    (b"\x1f\x8b",): f"gzip data. If it is a table, end its name with .gz; if it is an R data file: {_FROM_R}",
    (b"BZh9", b"\x28\xb5\x2f\xfd"): "compressed data. End its name with .bz2 or .zst, as fits, or unpack it.",
    (b"\xfd7zXZ",): "xz data. Unpack it, or compress it with gzip, bzip2 or zstd.",
    (b"BAM\x01", b"CRAM\x03"): "aligned reads. Count them first, with Cell Ranger, STARsolo or featureCounts.",
    (b"\x89PNG", b"II*\x00", b"II+\x00", b"MM\x00*", b"\xff\xd8\xff"): "an image. Give a table of decoded counts.",
    (b"\x93NUMPY", b"\x80\x04", b"\x80\x05"): "saved Python data. Load it and pass it to cellpost's Python API.",
    (b"MATLAB 5", b"MATLAB 7"): "a MATLAB file. Write the table as CSV, with writetable.",
    (b"%PDF", b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a document or web page. Give the data file itself.",
    (b"{",): "JSON. Give a table: Parquet, Arrow, CSV or TSV.",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the file itself with `git lfs pull`.",
}
_WINDOW = 1 << 16
_REMOTE_FAULTS = ("AWS Error", "google::cloud", "Azure Error")


@contextmanager
def reading(source: object, *also: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a file into an InputError. Faults of the disk or network pass through."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{source} does not exist. Check the path.") from error
    except PermissionError as error:
        raise InputError(f"{source} may not be read by this user. Change its permissions.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from error
    except (pa.ArrowException, OSError, EOFError, BadZipFile, zlib.error, *also) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EIO) or any(s in str(error) for s in _REMOTE_FAULTS):
            error.add_note(f"while reading {source}")
            raise
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"{source} cannot be read: {cause}. It is truncated, damaged or not what its name says; "
            "copy or write it again."
        ) from error


def is_compressed(file: Location) -> bool:
    """Whether the file as a whole is compressed. `x.parquet.gz` often means only that its pages are."""
    if not file.name.endswith(COMPRESSED):
        return False
    with file.open() as stored:
        return bool(stored.read(4) != b"PAR1")


def kind_of(file: Location) -> str:
    """One of parquet, ipc, hdf5, zip, mtx, zhuang and text. Any other file is told what it looks like."""
    with reading(file), file.stream() if is_compressed(file) else file.open() as stream:
        head = stream.read(512)
    if not head:
        raise InputError(f"{file} is empty. Copy or write it again.")
    for start, kind in _KINDS.items():
        if head.startswith(start):
            if kind == "zip" and file.name.lower().endswith((".xlsx", ".xlsm", ".ods")):
                raise InputError(f"{file} looks like an Excel workbook. Save the sheet as 'CSV UTF-8'.")
            return kind
    for starts, advice in _FOREIGN.items():
        if head.startswith(starts):
            raise InputError(f"{file} looks like {advice}")
    if head[257:262] == b"ustar":
        raise InputError(f"{file} is a tar archive. Unpack it and give the folder or file that it holds.")
    if head.startswith(b"@") and b"\n+" in head:
        raise InputError(f"{file} looks like FASTQ reads. Align and count them first, with Cell Ranger or STARsolo.")
    if b"\0" in head:
        raise InputError(f"{file} is damaged, or in an unknown binary format. Give Parquet, Arrow, CSV or TSV.")
    return "text"


@contextmanager
def seekable(file: Location) -> Iterator[pa.NativeFile]:
    """The content with random access; a compressed file is unpacked to a temporary one."""
    if not is_compressed(file):
        with file.open() as stored:
            yield stored
        return
    with file.stream() as stream, tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(stream, unpacked, 1 << 20)
        unpacked.seek(0)
        yield pa.PythonFile(unpacked, "r")


def visible_files(folder: Location, *, recursive: bool = False) -> dict[Location, int]:
    """The sizes of a folder's files, without those whose names, or whose folders' names, start with `.` or `_`."""
    return {
        file: info.size
        for file, info in folder.files(recursive=recursive).items()
        if not any(part.startswith((".", "_")) for part in file.address[len(folder.address) :].split("/"))
    }


def line_runs(stream: pa.NativeFile, size: int, total: int = 1 << 62) -> Iterator[pa.Buffer]:
    """The next `total` bytes, as runs of whole lines of about `size` bytes, in memory that Arrow's pool reuses."""
    rest = b""
    while True:
        buffer = pa.allocate_buffer(len(rest) + min(size, total) + 1)
        view, end = memoryview(buffer).cast("B"), len(rest)
        view[:end] = rest
        while end < len(view) - 1 and (count := stream.readinto(view[end:-1])):
            total, end = total - count, end + count
        if not total or end < len(view) - 1:
            if end:
                view[end] = ord("\n")
                yield buffer[: end + (view[end - 1] != ord("\n"))]
            return
        if cut := _after_last_line(view[:end]):
            yield buffer[:cut]
        rest = bytes(view[cut:end])


def _after_last_line(view: memoryview) -> int:
    for stop in range(len(view), 0, -_WINDOW):
        window = bytes(view[max(0, stop - _WINDOW) : stop])
        if length := window.rfind(b"\n") + 1 or window.rfind(b"\r") + 1:
            return stop - len(window) + length
    return 0
