import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from pcanet.io import BadImageError, read_image
from pcanet.io.decode import read_band_count


def assert_decodes_to(path, expected, atol=0):
    image = read_image(path)
    assert (image.shape, image.dtype) == (expected.shape, expected.dtype)
    assert_allclose(image, expected, atol=atol)
    n_bands = (*expected.shape, 1)[2]
    assert n_bands not in (1, 3) or read_band_count(path) == n_bands


@pytest.fixture
def pixels_16_bit(rng):
    return rng.integers(0, 65536, (9, 12, 5), np.uint16)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bit_grayscale_values_are_preserved(tmp_path, pixels_16_bit, name):
    Image.fromarray(pixels_16_bit[..., 0]).save(tmp_path / name)
    assert_decodes_to(tmp_path / name, pixels_16_bit[..., 0])


def test_16_bit_rgb_png_values_are_preserved(tmp_path, pixels_16_bit):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels_16_bit[..., :3].copy()))
    assert_decodes_to(tmp_path / "a.png", pixels_16_bit[..., :3])


@pytest.mark.parametrize("n_bands", [3, 4, 5])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_is_decoded_channels_last(tmp_path, pixels_16_bit, n_bands, planar, compression):
    image = pixels_16_bit[..., :n_bands]
    tifffile.imwrite(
        tmp_path / "a.tif",
        image if planar == "contig" else np.moveaxis(image, 2, 0),
        photometric="rgb" if n_bands < 5 else "minisblack",
        extrasamples=["unspecified"] if n_bands == 4 else None,
        planarconfig=planar,
        compression=compression,
        metadata=None,
    )
    assert_decodes_to(tmp_path / "a.tif", image)


@pytest.mark.parametrize("axis", [0, 2])
def test_tiff_without_axis_metadata_is_decoded_channels_last(tmp_path, pixels_16_bit, axis):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(pixels_16_bit, 2, axis))
    assert_decodes_to(tmp_path / "a.tif", pixels_16_bit)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.gif", "a.bmp"])
def test_palette_is_expanded_to_rgb(tmp_path, name):
    palette, indices = np.uint8([[200, 10, 0], [0, 90, 255]]), np.eye(4, dtype=np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / name)
    assert_decodes_to(tmp_path / name, palette[indices])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    image = Image.fromarray(np.uint8(np.add.outer(np.arange(16) * 9, np.arange(24) * 4)))
    image.getexif()[274] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    assert_decodes_to(tmp_path / name, np.asarray(ImageOps.exif_transpose(image)), atol=5)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_is_converted_to_rgb(tmp_path, name):
    Image.new("CMYK", (8, 8), (0, 255, 255, 55)).save(tmp_path / name)
    assert_decodes_to(tmp_path / name, np.full((8, 8, 3), [200, 0, 0], np.uint8), atol=3)


def test_transparent_pixels_are_white(tmp_path):
    Image.fromarray(np.uint8([[[10, 20, 30, 255], [0, 0, 0, 0]]])).save(tmp_path / "a.png")
    assert_array_equal(read_image(tmp_path / "a.png"), [[[10, 20, 30], [255, 255, 255]]])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.7])
def test_truncated_file_error_contains_file_name(tmp_path, rng, name, fraction):
    path = tmp_path / name
    Image.fromarray(rng.integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(BadImageError, match=name):
        read_image(path)


def test_the_pixel_limit_is_checked_in_the_header(tmp_path):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 50000, 50000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    tifffile.imwrite(tmp_path / "a.tif", shape=(20000, 20000), dtype="u1")
    for name in ("a.png", "a.tif"):
        with pytest.raises(BadImageError, match="175,000,000 pixels"):
            read_image(tmp_path / name)


@pytest.fixture
def pixels_12_bit(pixels_16_bit):
    return np.ascontiguousarray(pixels_16_bit[..., :3] >> 4)


def encode_png_chunk(chunk_type, content):
    checksum = struct.pack(">I", zlib.crc32(chunk_type + content))
    return struct.pack(">I", len(content)) + chunk_type + content + checksum


def write_png(path, size, color_type, scanlines, *chunks, interlaced=False):
    """Write a 16-bit PNG file from `scanlines`, which are in storage order."""
    header = struct.pack(">IIBBBBB", size[1], size[0], 16, color_type, 0, 0, interlaced)
    stream = zlib.compress(
        b"".join(b"\0" + scanline.astype(">u2").tobytes() for scanline in scanlines)
    )
    all_chunks = (
        encode_png_chunk(b"IHDR", header),
        *chunks,
        encode_png_chunk(b"IDAT", stream),
        encode_png_chunk(b"IEND", b""),
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(all_chunks))


def test_interlaced_16_bit_png_is_decoded(tmp_path, pixels_12_bit, caplog):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    scanlines = [
        scanline
        for y, x, dy, dx in [*passes, (1, 0, 2, 1)]
        for scanline in pixels_12_bit[y::dy, x::dx]
    ]
    write_png(tmp_path / "a.png", pixels_12_bit.shape, 2, scanlines, interlaced=True)
    assert_decodes_to(tmp_path / "a.png", pixels_12_bit)
    assert not caplog.records


@pytest.mark.parametrize("n_bands", [1, 3])
def test_transparent_color_of_16_bit_png_is_white(tmp_path, pixels_16_bit, n_bands):
    image = pixels_16_bit[..., :n_bands].copy()
    transparency_chunk = encode_png_chunk(b"tRNS", image[2, 3].astype(">u2").tobytes())
    write_png(tmp_path / "a.png", image.shape, n_bands - 1, image, transparency_chunk)
    image[2, 3] = 65535
    assert_decodes_to(tmp_path / "a.png", image.squeeze())


@pytest.mark.parametrize("max_value", [4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_values_are_preserved(tmp_path, pixels_12_bit, magic, max_value):
    image = pixels_12_bit if magic in ("P3", "P6") else pixels_12_bit[..., 0]
    is_text = magic in ("P2", "P3")
    body = " ".join(map(str, image.ravel())).encode() if is_text else image.astype(">u2").tobytes()
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n# a note\n12 9\n{max_value}\n".encode() + body)
    assert_decodes_to(tmp_path / "a.pnm", image)


@pytest.mark.parametrize("n_bands", [1, 2, 3, 4, 6])
@pytest.mark.parametrize(("dtype", "bits"), [("u2", 12), ("u2", 15), ("u2", 16), ("i2", 16)])
def test_jpeg_2000_values_and_bands_are_preserved(tmp_path, rng, n_bands, dtype, bits):
    image = rng.integers(-2000 if dtype == "i2" else 0, 4000, (32, 40, n_bands)).astype(dtype)
    options = {"level": 0, "codecformat": "jp2", "bitspersample": bits, "planar": False}
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(image.squeeze(), **options))
    assert_decodes_to(tmp_path / "a.jp2", image.squeeze())


def test_12_bit_avif_and_jpeg_are_decoded(tmp_path):
    ramp = np.uint16(np.add.outer(np.arange(32) * 60, np.arange(40) * 50))
    image = np.dstack([ramp, ramp[::-1], ramp // 2])
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(image, 100, bitspersample=12))
    assert_decodes_to(tmp_path / "a.avif", image, atol=4)
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(ramp, 100, bitspersample=12))
    assert_decodes_to(tmp_path / "a.jpg", ramp, atol=4)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jp2", "a.webp"])
def test_declared_alpha_band_is_composited_on_white(tmp_path, rng, name):
    image = rng.integers(0, 256, (9, 12, 4), np.uint8)
    Image.fromarray(image).save(tmp_path / name, lossless=True)
    opacity = image[..., 3:] / 255
    assert_decodes_to(
        tmp_path / name, np.uint8((image[..., :3] * opacity + 255 * (1 - opacity)).round()), 1
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_malformed_exif_is_ignored(tmp_path, name):
    Image.new("RGB", (8, 6), (90, 90, 90)).save(tmp_path / name, exif=b"Exif\0\0junk" * 3)
    assert_decodes_to(tmp_path / name, np.full((6, 8, 3), 90, np.uint8), atol=2)


def test_large_xmp_chunk_preserves_pixels_and_orientation(tmp_path, pixels_16_bit):
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_itxt("XML:com.adobe.xmp", " " * 3_000_000, zip=True)
    exif[274] = 3
    Image.fromarray(pixels_16_bit[..., 0]).save(tmp_path / "a.png", pnginfo=text, exif=exif)
    assert_decodes_to(tmp_path / "a.png", pixels_16_bit[::-1, ::-1, 0])
