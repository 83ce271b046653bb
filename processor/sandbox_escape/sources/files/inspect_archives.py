"""Reads the samples in Inspect's zip archives."""

import io
import sys
from collections.abc import Iterator
from typing import IO, cast

from sandbox_escape.otlp.files import check_record_size
from sandbox_escape.otlp.wire import MalformedError
from sandbox_escape.sources.files.documents import Document, DocumentStream
from sandbox_escape.sources.files.unsupported_formats import (
    UNSUPPORTED_ZIP,
    UnsupportedFormatError,
)

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect compresses archive members with zstd.

ZIP_MAGIC = b"PK\x03\x04"


def read_inspect_samples(archive: IO[bytes]) -> Iterator[tuple[int, Document]]:
    """Yields one sample at a time, each within the record size limit. Its 1-based index serves as the line number."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            members = [
                member
                for member in zip_file.infolist()
                if member.filename.startswith("samples/") and not member.is_dir()
            ]
            if not members and not {"header.json", "_journal/start.json"} & set(zip_file.namelist()):
                raise UnsupportedFormatError(UNSUPPORTED_ZIP)
            for sample_number, member in enumerate(members, 1):
                check_record_size(member.file_size)  # `zipfile` never decompresses more than `file_size` bytes.
                with zip_file.open(member) as sample:
                    yield from (
                        (sample_number, document) for _, document in DocumentStream(cast(io.BufferedIOBase, sample))
                    )
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, UnicodeDecodeError) as error:
        raise MalformedError(f"the archive is corrupt, truncated or encrypted ({error})") from None
