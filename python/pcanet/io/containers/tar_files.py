"""The members of a tar file. Indexing with `tarfile` is slower than decoding small images."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple
lazy from compression import zstd

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")

_BLOCK_BYTES = 512
_ZERO_BLOCK = bytes(_BLOCK_BYTES)
_MAX_EXTENSION_BYTES = 1 << 20
_CHECKSUM_FIELD_SUM = 8 * ord(" ")  # The checksum counts its own field as spaces.
_ADLER_MODULUS = 65521
_HARD_LINK, _SYMBOLIC_LINK, _PAX_HEADER, _LONG_NAME, _LONG_LINK = b"12xLK"
_REGULAR_TYPES = b"0\x007S"
_DECOMPRESSORS: dict[bytes, Callable[[Path], object]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
    b"\x28\xb5\x2f": lambda path: zstd.open(path),
}


class TarMember(NamedTuple):
    name: str
    offset: int  # of the content, in the decompressed archive
    size: int
    link_target: str | None  # relative to the root of the archive


def is_compressed_tar(path: Path) -> bool:
    return _find_decompressor(path) is not None


def open_tar(path: Path) -> BinaryIO:
    """Open the decompressed bytes of `path`. The small buffer avoids reading skipped members."""
    decompressor = _find_decompressor(path)
    return decompressor(path) if decompressor else open(path, "rb", 4096)  # type: ignore[return-value]


def _find_decompressor(path: Path) -> Callable[[Path], object] | None:
    with open(path, "rb") as file:
        return _DECOMPRESSORS.get(file.read(3))


def iter_tar_members(file: BinaryIO) -> Iterator[TarMember]:
    """Yield the files and links of a ustar, GNU or pax archive, with `file` at their content."""
    offset, size, overrides = 0, 0, dict[bytes, bytes]()
    while header := file.read(_BLOCK_BYTES):
        offset, size = offset + _BLOCK_BYTES, 0
        if header == _ZERO_BLOCK:  # Another archive may be concatenated to this one.
            continue
        size, member_type = _parse_size(header, overrides, offset), header[156]
        if member_type in (_PAX_HEADER, _LONG_NAME, _LONG_LINK):
            overrides |= _read_extension(file, member_type, size)
        else:
            if member_type in _REGULAR_TYPES:
                yield TarMember(_parse_name(header, overrides), offset, size, None)
            elif member_type in (_HARD_LINK, _SYMBOLIC_LINK):
                yield _parse_link(header, overrides)
            overrides = {}
        if size:
            offset += -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
            file.seek(offset)
    if size and file.seek(0, os.SEEK_END) < offset:
        raise EOFError("it is truncated")


def _parse_size(header: bytes, overrides: dict[bytes, bytes], end_offset: int) -> int:
    """Validate the checksum of `header`, and return the size of the content that follows it."""
    try:
        checksum_field, size_field = header[148:156], header[124:136]
        # The low half of Adler-32 is a sum of the bytes, and is faster than `sum`.
        actual_sum = zlib.adler32(header, _CHECKSUM_FIELD_SUM) & 0xFFFF
        expected_sum = int(checksum_field.strip(b" \0"), 8) + sum(checksum_field)
        if len(header) < _BLOCK_BYTES or actual_sum != expected_sum % _ADLER_MODULUS:
            raise ValueError
        if b"size" in overrides:
            size = int(overrides[b"size"])
        elif size_field[0] == 0x80:  # GNU's binary format, for 8 GB and more
            size = int.from_bytes(size_field[1:])
        else:
            size = int(size_field.strip(b" \0") or b"0", 8)
        if size < 0:
            raise ValueError
    except ValueError:
        raise ValueError(
            f"it has no valid tar header at byte {end_offset - _BLOCK_BYTES}"
        ) from None
    return size


def _read_extension(file: BinaryIO, member_type: int, size: int) -> dict[bytes, bytes]:
    """Return the fields of the next header that an extended header replaces."""
    if size > _MAX_EXTENSION_BYTES:
        raise ValueError(f"it has an extended header of {size:,} bytes")
    content = file.read(size)
    if member_type != _PAX_HEADER:
        return {b"path" if member_type == _LONG_NAME else b"linkpath": content.rstrip(b"\0")}
    if b"path=" not in content and b"size=" not in content:  # Most hold only a time.
        return {}
    fields, start = {}, 0
    while start < len(content):  # Each record is b"<length> <key>=<value>\n".
        key_start = content.index(b" ", start) + 1
        start += max(1, int(content[start:key_start]))
        key, _, value = content[key_start : start - 1].partition(b"=")
        fields[key] = value
    return fields


def _parse_name(header: bytes, overrides: dict[bytes, bytes]) -> str:
    name = overrides.get(b"path")
    if name is None:
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
    return _decode_name(name)


def _parse_link(header: bytes, overrides: dict[bytes, bytes]) -> TarMember:
    name = _parse_name(header, overrides)
    target = _decode_name(overrides.get(b"linkpath", header[157:257].partition(b"\0")[0]))
    if header[156] == _SYMBOLIC_LINK:
        target = os.path.normpath(os.path.join(os.path.dirname(name), target))
    return TarMember(name, -1, 0, target)


def _decode_name(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape").removeprefix("./")
