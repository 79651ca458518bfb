"""Atomic writing, and the checksum that ends every saved file.

HDF5's own checksums miss parts of a file, and its parser can crash or hang on damage there. So the whole
file is checked before HDF5 sees it, against a last line that HDF5 ignores.
"""

import glob
import os
import re
import shutil
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from jagsbridge.errors import DataError

FORMAT_VERSION = 1

_SEAL = re.compile(rb"\njagsbridge \d{4} crc32 ([0-9a-f]{8})\n")
_SEAL_BYTES = 32
# The checksum's eight digits and the last newline, which it does not cover.
_CHECKSUM_BYTES = 9
_CHUNK_BYTES = 2**20


def write_sealed(path: str | os.PathLike[str], content: memoryview) -> None:
    """Write the content and its seal to a draft, which then takes the place of `path` in one step."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: there is no folder {target.parent}. Create it first."
        )
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file, such as fit.nc.")
    # Named for the target, but short enough for any file system.
    prefix = f"{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}"
    # A save that was killed left its draft.
    for stale in target.parent.glob(f"{glob.escape(prefix)}*.partial"):
        stale.unlink(missing_ok=True)
    draft = target.with_name(f"{prefix}{uuid.uuid4().hex[:8]}.partial")
    version = b"\njagsbridge %04d crc32 " % FORMAT_VERSION
    try:
        with draft.open("xb") as file:
            file.writelines([content, version, b"%08x\n" % zlib.crc32(version, zlib.crc32(content))])
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no earlier file
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def check_seal(file: BinaryIO, path: object) -> None:
    """Refuse a file whose seal does not match. One that another program has added to has lost its seal."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _SEAL_BYTES))
    if seal := _SEAL.fullmatch(file.read()):
        file.seek(0)
        checksum = 0
        while left := size - _CHECKSUM_BYTES - file.tell():
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, left)), checksum)
        if checksum != int(seal[1], 16):
            raise damaged(path, "its checksum does not match")


def damaged(path: object, cause: object) -> DataError:
    return DataError(f"The saved fit {path} is damaged: {cause}. Restore a copy, or fit and save again.")
