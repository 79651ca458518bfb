"""Atomic writing, and the checksum that ends every saved file.

HDF5's own checksums miss parts of a file, and its parser can crash or hang on damage there. So the whole
file is checked before HDF5 sees it, against a last line that HDF5 ignores.
"""

import io
import os
import re
import shutil
import signal
import threading
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from jagsbridge.errors import DataError, either

FORMAT_VERSION = 1
MARKER = "jagsbridge_format"

_SEAL = re.compile(rb"\njagsbridge (\d{4}) crc32 ([0-9a-f]{8})\n")
_SEAL_BYTES = 32
# The checksum's eight digits and the last newline, which it does not cover.
_CHECKSUM_BYTES = 9
_CHUNK_BYTES = 2**20
# HDF5 reads back its own small records, though never the large arrays of draws.
_LARGEST_RECORD = 2 * 2**20


class _DeferredErrorFile(io.FileIO):
    """A file that keeps a failure to write in `failure`, and acts as if the write had worked.

    HDF5 crashes the process if it sees the disk fill up.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "x+")
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start = self.tell()
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        if self.failure and len(whole) <= _LARGEST_RECORD:
            self._unwritten.append((start, bytes(whole)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        view = memoryview(buffer).cast("B")
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for place, data in self._unwritten:
            low, high = max(start, place), min(start + len(view), place + len(data))
            if low < high:
                view[low - start : high - start] = data[low - place : high - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error.with_traceback(None)
            return size or 0


@contextmanager
def _interrupts_postponed() -> Iterator[None]:
    """Hold Ctrl-C back until the end. Inside one of HDF5's calls to the file, it would crash the process."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts = []
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            handler(signal.SIGINT, None)


@contextmanager
def sealing(path: str | os.PathLike[str]) -> Iterator[io.FileIO]:
    """A temporary file to write to, which is then sealed and takes the place of `path` in one step."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: there is no folder {target.parent}. Create it first."
        )
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file, such as fit.nc.")
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with _interrupts_postponed(), _DeferredErrorFile(temporary) as draft:
            try:
                yield draft
            finally:
                if draft.failure:
                    raise OSError(draft.failure.errno, draft.failure.strerror, str(path))
        with temporary.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(b"\njagsbridge %04d crc32 " % FORMAT_VERSION)
            file.write(b"%08x\n" % _checksum(file, file.tell()))
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no earlier file
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can flush a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def verified(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The open file, once it is known to be ours, whole and of a format that we read."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise DataError(f"Cannot open the saved fit {path}: {error.strerror}. Check the path.") from error
    with file:
        _verify(file, path)
        file.seek(0)
        yield file


def _verify(file: BinaryIO, path: object) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _SEAL_BYTES))
    seal = _SEAL.fullmatch(file.read())
    file.seek(0)
    start = file.read(2**16)  # enough to hold the root group's attributes
    if not seal and not (start.startswith(b"\x89HDF") and MARKER.encode() in start):
        raise DataError(
            f"{path} is not a fit saved by jagsbridge{'' if size else ': it is empty'}. "
            + either(
                "Open other programs' netCDF files with arviz.from_netcdf, and data files with read_data.",
                "Name a file that --output wrote.",
            )
        )
    if not seal or int(seal[2], 16) != _checksum(file, size - _CHECKSUM_BYTES):
        cause = "its checksum does not match" if seal else "it was cut short, or changed by another program"
        raise DataError(f"The saved fit {path} is damaged: {cause}. Restore a copy, or fit and save again.")
    if int(seal[1]) > FORMAT_VERSION:
        raise DataError(
            f"{path} is in format {int(seal[1])}, from a newer jagsbridge; this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade jagsbridge to open it."
        )


def _checksum(file: BinaryIO, length: int) -> int:
    """The CRC-32 of the file's first `length` bytes."""
    file.seek(0)
    checksum = 0
    for start in range(0, length, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, length - start)), checksum)
    return checksum
