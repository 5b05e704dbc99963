"""The members of a zip file, which are read without a shared handle or an index in memory."""

import bz2
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO
lazy from compression import zstd

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED_FLAG = 1
_DECOMPRESSORS: dict[int, Callable[[], Any]] = {
    zipfile.ZIP_DEFLATED: lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    zipfile.ZIP_BZIP2: bz2.BZ2Decompressor,
    zipfile.ZIP_ZSTANDARD: lambda: zstd.ZstdDecompressor(),
}


def list_zip_members(path: Path) -> list[zipfile.ZipInfo]:
    """Return the members in the order of a sorted directory listing."""
    try:  # Most programs write UTF-8 names, whether or not they set the flag that declares it.
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(path)
    with archive:
        members = archive.infolist()
    for member in members:
        member.filename = member.filename.replace("\\", "/").removeprefix("./")
    return sorted(members, key=lambda member: member.filename.replace("/", "\0"))


def check_zip_member(member: zipfile.ZipInfo) -> None:
    """Raise if `read_zip_member` does not support the encoding of `member`."""
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise ValueError(f"{member.filename} is encrypted; extract the archive first")
    if member.compress_type not in (zipfile.ZIP_STORED, *_DECOMPRESSORS):
        raise ValueError(
            f"{member.filename} has the compression method {member.compress_type}; extract the "
            "archive first, or write it with Deflate"
        )


def read_zip_member(
    file: BinaryIO, offset: int, size: int, stored_size: int, method: int, checksum: int
) -> bytes:
    """Read the member whose header is at `offset`. At most `size` + 1 bytes are decompressed."""
    file.seek(offset)
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise ValueError("its zip header is damaged")
    file.seek(offset + _LOCAL_HEADER.size + name_length + extra_length)
    content = file.read(stored_size)
    if method != zipfile.ZIP_STORED:
        content = _DECOMPRESSORS[method]().decompress(content, size + 1)
    if len(content) != size or zlib.crc32(content) != checksum:
        raise ValueError("its size or its checksum differs from that in the zip directory")
    return content
