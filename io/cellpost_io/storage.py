"""Files and folders on a disk or in an object store."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import pyarrow as pa
from pyarrow import fs

from cellpost_io.errors import InputError

PathLike: TypeAlias = "str | os.PathLike[str] | Location"
SCRATCH_PREFIX = ".cellpost-"
_SCHEMES = ("s3", "gs", "abfs", "abfss")
_OPTIONS = ("anonymous", "endpoint_override", "region", "scheme")


@dataclass(frozen=True)
class Location:
    """An absolute path or URI. It is only text, so no credential travels with a task that holds one."""

    address: str
    options: str = ""

    @classmethod
    def of(cls, path: PathLike) -> Location:
        """Parse a local path, or an ``s3://``, ``gs://`` or ``abfs://`` URI."""
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        if not text:
            raise InputError("A path is empty. Name a file or a folder; the current one is '.'.")
        if "://" not in text:
            local = Path(text).expanduser()
            # A link to a file keeps its own name and neighbours, which say what the file is.
            return cls((local.parent.resolve() / local.name if local.is_file() else local.resolve()).as_posix())
        address, _, options = text.removeprefix("file://").partition("?")
        if "://" not in address:
            return cls.of(address)
        scheme, rest = address.split("://", 1)
        if scheme not in _SCHEMES:
            raise InputError(f"{scheme}:// addresses are not supported. Use a local path, s3://, gs:// or abfs://.")
        user = rest.rpartition("@")[0]
        if ":" in user or "@" in options or any(key not in _OPTIONS for key, _ in parse_qsl(options, True)):
            raise InputError(
                f"An {scheme}:// address holds a credential or an unknown option. Put credentials in the "
                f"environment; the options are {', '.join(_OPTIONS)}."
            )
        return cls(address.rstrip("/"), options)

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.address.rstrip('/')}/{name}", self.options)

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.address.rpartition("/")[0] or "/", self.options)

    @property
    def is_local(self) -> bool:
        return "://" not in self.address

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._resolved()[0]

    @property
    def path(self) -> str:
        """The path that `filesystem` knows this location by."""
        return self._resolved()[1]

    def _resolved(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.address
        scheme, _, bucket, *key = self.address.split("/")
        settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_"))))
        filesystem, root = _bucket(f"{scheme}//{bucket}", self.options, settings)
        return filesystem, "/".join([root.rstrip("/"), *key])

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def files(self, *, recursive: bool = False) -> dict[Location, fs.FileInfo]:
        """The files in this folder, by name; none if the folder is absent."""
        root = self.path
        found = self.filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=recursive))
        found = sorted((info for info in found if info.is_file), key=lambda info: info.path)
        return {self / info.path[len(root) :].lstrip("/"): info for info in found}

    def open(self) -> pa.NativeFile:
        """The stored bytes, with random access."""
        return self.filesystem.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        """The content in order, decompressed as the name's ending says."""
        return self.filesystem.open_input_stream(self.path)

    def read(self) -> pa.Buffer:
        with self.open() as file:
            return file.read_buffer()

    def write(self, content: bytes | memoryview | pa.Buffer) -> None:
        """Store a file so that it appears whole or not at all."""
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)
            return
        with self.writing() as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A local path to write a large file to. It gets this location's name only if the block succeeds."""
        folder = Path(self.parent.address if self.is_local else tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        scratch = folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}-{self.name}"
        try:
            yield scratch
            if self.is_local:
                scratch.replace(self.address)
            else:
                fs.copy_files(str(scratch), self.path, destination_filesystem=self.filesystem)
        except OSError as error:
            error.add_note(f"while writing {self}")
            raise
        finally:
            scratch.unlink(missing_ok=True)

    def delete(self) -> None:
        """Remove this file, or this folder with all that it holds, if it exists."""
        with suppress(FileNotFoundError):
            (self.filesystem.delete_dir if self.is_folder() else self.filesystem.delete_file)(self.path)


@cache
def _bucket(root: str, options: str, environment: tuple[tuple[str, str], ...]) -> tuple[fs.FileSystem, str]:
    """Connect once for each bucket and set of credentials."""
    given: dict[str, Any] = dict(parse_qsl(options))
    settings = dict(environment)
    anonymous = given.pop("anonymous", "false").lower() == "true"
    scheme, bucket = root.split("://")
    if scheme == "gs":
        given.pop("region", None)
        return fs.GcsFileSystem(anonymous=anonymous, **given), bucket
    if scheme == "s3":
        endpoint = (
            given.get("endpoint_override") or settings.get("AWS_ENDPOINT_URL_S3") or settings.get("AWS_ENDPOINT_URL")
        )
        region = given.get("region") or settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION")
        region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
        given |= {"endpoint_override": endpoint, "region": region}
        return fs.S3FileSystem(anonymous=anonymous, allow_delayed_open=True, **given), bucket
    container, _, host = bucket.partition("@")
    account = host.partition(".")[0] or settings.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise InputError(f"{root} names no account. Write abfs://CONTAINER@ACCOUNT or set AZURE_STORAGE_ACCOUNT_NAME.")
    keys = {
        "account_key": settings.get("AZURE_STORAGE_ACCOUNT_KEY"),
        "sas_token": settings.get("AZURE_STORAGE_SAS_TOKEN"),
    }
    if endpoint := given.get("endpoint_override"):
        for service in ("blob", "dfs"):
            keys |= {f"{service}_storage_authority": endpoint, f"{service}_storage_scheme": given.get("scheme")}
    return fs.AzureFileSystem(account, **keys), container
